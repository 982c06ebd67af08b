"""Rules of functions of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from unified_api.core import dtypes
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import UnimplementedError
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import STOP_GRADIENT, op_of
from unified_api.ops import reductions
from unified_api.ops.convert import apply
from unified_api.ops.creation import full, zeros_like
from unified_api.ops.elementwise import abs, maximum
from unified_api.ops.linalg.decompositions import epsilon
from unified_api.ops.linalg.linalg import hermitian_transpose, solve
from unified_api.ops.linalg.matrix_functions import at_each, hermitian_part, logm
from unified_api.ops.logic import where
from unified_api.ops.manipulation import stack, swapaxes, unstack
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape.mask_needs import Need
from unified_api.tape.masking import PER_MATRIX, Applied, Masking, Risk, Ties, elementwise, per_matrix
from unified_api.tape.nested import taped
from unified_api.tape.registry import ForwardOperation, GradientRegistry, Gradients, WithMasks, rule
from unified_api.tape.rules.linalg import by_block
from unified_api.tape.rules.shared import Backward

_h = hermitian_transpose
_SYLVESTER = op_of("SylvesterSolve")


@rule("MatrixSquareRoot", PER_MATRIX)
def square_root(op: ForwardOperation) -> Backward:
    (root,) = op.outputs
    return lambda g: apply(_SYLVESTER, _h(root), g)


@rule("MatrixLogarithm", PER_MATRIX)
def logarithm(op: ForwardOperation) -> Backward:
    (x,) = op.inputs
    return lambda g: by_block(logm, x, g, apply(op_of("MatrixMagnitude"), x))


@rule("SylvesterSolve", PER_MATRIX)
def sylvester_solve(op: ForwardOperation) -> Backward:
    a, (x,) = op.inputs[0], op.outputs

    def backward(g: Tensor) -> tuple[Tensor, Tensor]:
        for_c = apply(_SYLVESTER, _h(a), g)
        return -(for_c @ _h(x) + _h(x) @ for_c), for_c

    return backward


@rule("PolarFactor", PER_MATRIX)
def polar_factor(op: ForwardOperation) -> Backward:
    (x,), (u,) = op.inputs, op.outputs

    def backward(g: Tensor) -> Tensor:
        stretch, within = hermitian_part(_h(u) @ x), _h(u) @ g
        turn = apply(_SYLVESTER, stretch, (within - _h(within)) / 2)
        result: Tensor = u @ (turn - _h(turn))
        return result if x.shape[-2] == x.shape[-1] else result + _h(solve(stretch, _h(g - u @ within)))

    return backward


class _DividedDifferences:
    """Those of a function of one number, over the eigenvalues.

    Where the points are close, a quotient would cancel, so it is taken as the mean of a derivative between them. Close
    means that a rougher rule for that mean, which looks at the points themselves and so sees any kink, agrees.
    """

    def __init__(self, function: Graph, closure: Sequence[Tensor], registry: GradientRegistry | None) -> None:
        self.function, self.closure, self.registry = function, closure, registry

    def derivative(self, order: int, points: Tensor) -> Tensor:
        if not order:
            return at_each(self.function, points, self.closure)

        def model(_: AbstractContext, inputs: Sequence[Handle]) -> list[Handle]:
            return [self.derivative(order - 1, box(inputs[0])).handle]

        def slope(seed: complex) -> Tensor:
            (y,), pullback = taped(model, [points.handle], [True], self.registry)
            (found,) = pullback(current_context(), [full(points.shape, seed, dtype=y.dtype).handle])
            return zeros_like(points) if found is None else box(found)

        return slope(1) + 1j * slope(1j) if dtypes.is_complex(self.function.output_specs[0].dtype) else slope(1)

    def first(self, values: Tensor) -> Tensor:
        a, b = values[..., :, None], values[..., None, :]
        middle, gap = a / 2 + b / 2, a - b
        reach = gap * math.sqrt(0.15)
        low, centre, high = unstack(self.derivative(1, stack([middle - reach, middle, middle + reach])))
        ends, heights = self.derivative(1, values), self.derivative(0, values)
        gauss = (5 * (low + high) + 8 * centre) / 18
        simpson = (ends[..., :, None] + 4 * centre + ends[..., None, :]) / 6
        is_close = _agree(gauss, simpson) | _touch(gap, maximum(abs(a), abs(b)))
        return where(is_close, gauss, (heights[..., :, None] - heights[..., None, :]) / where(is_close, 1, gap))

    def second(self, values: Tensor) -> Tensor:
        a, b, c = _on_each_axis(values)
        first = self.first(values)
        # Of the three ways to divide, that by the widest gap.
        rise, gap = first[..., :, :, None] - first[..., None, :, :], (a - c) + zeros_like(b)
        for other_rise, other_gap in [[swapaxes(x, -2, axis) for x in (rise, gap)] for axis in (-3, -1)]:
            is_wider = abs(other_gap) > abs(gap)
            rise, gap = where(is_wider, other_rise, rise), where(is_wider, other_gap, gap)
        halfway = self.derivative(2, values[..., :, None] / 2 + values[..., None, :] / 2)
        edges = halfway[..., :, :, None] + halfway[..., :, None, :] + halfway[..., None, :, :]
        corners = sum(_on_each_axis(self.derivative(2, values)))
        mean = (3 * corners + 8 * edges + 27 * self.derivative(2, a / 3 + b / 3 + c / 3)) / 60
        is_close = _agree(mean, edges / 3) | _touch(gap, abs(b))
        return where(is_close, mean / 2, rise / where(is_close, 1, gap))


def _on_each_axis(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return x[..., :, None, None], x[..., None, :, None], x[..., None, None, :]


def _agree(fine: Tensor, rough: Tensor) -> Tensor:
    return abs(fine - rough) < math.sqrt(epsilon(fine.dtype)) * abs(fine)


def _touch(gap: Tensor, size: Tensor) -> Tensor:
    return abs(gap) <= math.sqrt(epsilon(gap.dtype)) * size


class _Derivatives:
    """Those of a function of a Hermitian matrix, along directions, by the formulas of Daleckii and Krein."""

    def __init__(self, op: ForwardOperation) -> None:
        self.function, self.registry = op.attrs["function"], op.registry
        _, self.x, self.values, self.vectors, *rest = op.inputs
        self.directions, self.closure = rest[: op.attrs["order"]], rest[op.attrs["order"] :]

    def value(self, directions: Sequence[Tensor], closure: Sequence[Tensor]) -> Tensor:
        """To a tape, the matrix is a constant here."""
        differences = _DividedDifferences(self.function, closure, self.registry)
        values, vectors = apply(STOP_GRADIENT, self.values), apply(STOP_GRADIENT, self.vectors)
        steps = [_h(vectors) @ direction @ vectors for direction in directions]
        if not steps:
            return (vectors * differences.derivative(0, values)[..., None, :]) @ _h(vectors)
        if len(steps) == 1:
            return vectors @ (differences.first(values) * steps[0]) @ _h(vectors)
        paths = sum(p[..., :, :, None] * q[..., None, :, :] for p, q in (steps, steps[::-1]))
        return vectors @ reductions.sum(differences.second(values) * paths, -2) @ _h(vectors)

    def along(self, *directions: Tensor) -> Tensor:
        """The value, as an op that has this rule."""
        if len(directions) > 2:
            raise _no_third_derivative()
        value = apply(STOP_GRADIENT, self.value(directions, self.closure))
        op = op_of("MatrixFunction", function=self.function, order=len(directions))
        return apply(op, value, self.x, self.values, self.vectors, *directions, *self.closure)

    def for_closure(self, need: Need, g: Tensor, mask: Handle | None) -> Gradients:
        def model(_: AbstractContext, handles: Sequence[Handle]) -> list[Handle]:
            value = self.value(self.directions, boxes(handles))
            if self.directions:
                return [apply(op_of("LastDerivative", is_next=True), value, self.x).handle]
            # This is zero, but tells an outer tape how the closure's gradient follows the matrix.
            offset = apply(op_of("LastDerivative", is_next=True), self.x - apply(STOP_GRADIENT, self.x), self.x)
            return [(value + self.value([hermitian_part(offset)], boxes(handles))).handle]

        _, pullback = taped(model, [x.handle for x in self.closure], need, self.registry)
        return pullback.with_masks([g.handle], [mask])[0]


def _matrices_but_closure(op: Applied) -> Sequence[Ties | None]:
    count = 4 + op.op.attrs["order"]
    return [*per_matrix(op)[:count], *[None] * (len(op.input_specs) - count)]


@rule("MatrixFunction", Masking(_matrices_but_closure, Risk.POLES))
def matrix_function(op: ForwardOperation) -> Backward:
    """The op is a derivative along `order` directions, and the gradient enters as one more of them."""
    derivatives = _Derivatives(op)
    directions, end = derivatives.directions, 4 + op.attrs["order"]

    def backward(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        (g,) = boxes(gradients)
        found: list[Handle | None] = [None] * len(need)
        if need[1]:
            found[1] = hermitian_part(derivatives.along(_h(g), *directions)).handle
        for at in range(len(directions)):
            if need[4 + at]:
                found[4 + at] = _h(derivatives.along(_h(g), *directions[:at], *directions[at + 1 :])).handle
        if any(need[end:]):
            found[end:] = derivatives.for_closure(need[end:], g, masks[0])
        return found, [None] * len(need)

    return WithMasks(backward)


def _no_third_derivative() -> Exception:
    return UnimplementedError("matrix_function has no third derivative; sqrtm, logm, expm and polar have every order.")


@rule("LastDerivative", Masking(lambda op: [elementwise(op)[0], None]))
def last_derivative(op: ForwardOperation) -> Backward:
    x, is_next = op.inputs[1], op.attrs.get("is_next")

    def for_x(g: Tensor) -> None:
        if not is_next:
            raise _no_third_derivative()

    return lambda g: apply(op_of("LastDerivative"), g, x), for_x
