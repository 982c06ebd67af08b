"""Derivatives of the incomplete gamma and beta functions by their shapes, of any order. SciPy and XLA have none."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, apply, promote
from unified_api.ops.tensor import Tensor


def shape_derivative(orders: tuple[int, ...], *arguments: ArrayLike) -> Tensor:
    """Of `gammainc(a, x)` for one order, and of `betainc(a, b, x)` for two. Some order must be positive."""
    return apply(op_of("ShapeDerivative", orders=orders), *promote(*arguments, floating=True))


def density_ratio(
    orders: Sequence[int], shapes: Sequence[Any], logs: Sequence[Any], polygamma: Callable[..., Any]
) -> Any:
    """The density's derivative by its shapes, over the density; for arrays or for tensors.

    `logs` are `log(x)`, and for the beta distribution also `log(1 - x)`. This is the recursion from cumulants to
    moments, where the cumulants are the derivatives of the density's logarithm.
    """

    @functools.cache
    def cumulant(*counts: int) -> Any:
        total = sum(counts)
        found = polygamma(total - 1, shapes[0] + shapes[1]) if len(shapes) == 2 else 0
        if total not in counts:
            return found
        at = counts.index(total)
        found = found - polygamma(total - 1, shapes[at])
        return found + logs[at] if total == 1 else found

    @functools.cache
    def moment(*counts: int) -> Any:
        if not any(counts):
            return 1
        step = [int(at == counts.index(max(counts))) for at in range(len(counts))]
        rest = [count - one for count, one in zip(counts, step, strict=True)]
        return sum(
            math.prod(map(math.comb, rest, part))
            * cumulant(*[k + one for k, one in zip(part, step, strict=True)])
            * moment(*[n - k for n, k in zip(rest, part, strict=True)])
            for part in itertools.product(*[range(n + 1) for n in rest])
        )

    return moment(*orders)
