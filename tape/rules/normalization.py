"""Rules of normalisation. They keep the input and the scale, and compute the statistics again."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from unified_api.core.handle import literal
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, widened
from unified_api.ops.powers import sqrt, square
from unified_api.ops.reductions import mean
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.masking import (
    Masking,
    Risk,
    along,
    elementwise,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward, unchanged


class _Standardizing:
    """The map from `x` to its normalised self, before the scale and the bias, in at least 32 bits."""

    def __init__(self, x: Tensor, epsilon: Tensor, attrs: Mapping[str, Any]) -> None:
        self.x, self.epsilon, self.attrs = x, epsilon, attrs

    def mean(self, values: Tensor) -> Tensor:
        return mean(values, axis=self.attrs["axis"], keepdims=True)

    def value(self) -> Tensor:
        x = widened(self.x)
        one, zero = box(literal(1, x.dtype)), box(literal(0, x.dtype))
        return apply(op_of("Normalize", **self.attrs), x, one, zero, self.epsilon)

    def jacobian_times(self, vector: Tensor) -> Tensor:
        """The Jacobian is symmetric."""
        x = widened(self.x)
        return apply(op_of("NormalizeGrad", **self.attrs), widened(vector), x, box(literal(1, x.dtype)), self.epsilon)

    def variance(self) -> Tensor:
        x = widened(self.x)
        return self.mean(square(x - self.mean(x) if self.attrs["center"] else x)) + self.epsilon


@rule("Normalize", Masking(lambda op: [along()(op)[0], *elementwise(op)[1:]], Risk.ROWS, factors=(1,)))
def normalize(op: ForwardOperation) -> Backward:
    x, scale, _, epsilon = op.inputs
    standard, backward = _Standardizing(x, epsilon, op.attrs), op_of("NormalizeGrad", **op.attrs)
    return (
        lambda g: apply(backward, g, x, scale, epsilon),
        lambda g: g * standard.value(),
        unchanged,
        lambda g: g * standard.value() * scale / (-2 * standard.variance()),
    )


@rule("NormalizeGrad", Masking(along(), Risk.ROWS))
def normalize_grad(op: ForwardOperation) -> Backward:
    g, x, scale, epsilon = op.inputs
    standard = _Standardizing(x, epsilon, op.attrs)

    def for_x(u: Tensor) -> Tensor:
        h, n = widened(g) * scale, standard.value()
        jh, ju = standard.jacobian_times(h), standard.jacobian_times(u)
        total = n * standard.mean(u * jh) + ju * standard.mean(h * n) + jh * standard.mean(u * n)
        return -total / sqrt(standard.variance())

    def for_epsilon(u: Tensor) -> Tensor:
        h, n, variance = widened(g) * scale, standard.value(), standard.variance()
        return u * (n * standard.mean(h * n) / sqrt(variance) - standard.jacobian_times(h) / 2) / variance

    return lambda u: scale * standard.jacobian_times(u), for_x, lambda u: g * standard.jacobian_times(u), for_epsilon
