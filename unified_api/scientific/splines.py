"""Where `scipy.interpolate` turns to compiled code: evaluating, and solving for a B-spline. The rest is followed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import InvalidArgumentError, UnimplementedError, bad_value
from unified_api.following.boundary import call_followed
from unified_api.following.calls import followed_original
from unified_api.following.hooks import attribute
from unified_api.ops.convert import cast, promote
from unified_api.ops.elementwise import clip, floor
from unified_api.ops.indexing.indexing import take
from unified_api.ops.logic import isnan, where
from unified_api.ops.manipulation import broadcast_arrays, broadcast_to, concat, moveaxis, reshape, stack
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.reductions import cumulative_sum
from unified_api.ops.sorting import searchsorted
from unified_api.ops.sparse import SparseMatrix, sparse_solve
from unified_api.ops.steering import require
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import are_concrete, mapped, tensors_in, value_of
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.solvers.closures import wide

_END_CONDITIONS = {"natural": [(2, 0.0)], "clamped": [(1, 0.0)], "not-a-knot": []}


def _parts(call: SciPyCall, names: str) -> list[Any] | None:
    """These attributes of the object whose method is called. None if neither they nor the arguments hold a tensor."""
    parts = [attribute(call["self"], name) for name in names.split()]
    return parts if tensors_in([*parts, *call.values()]) else None


def _scipys_own(call: SciPyCall) -> Any:
    return call_followed(followed_original(call.original), (), dict(call))


def _made(like: Any, *arguments: Any) -> Any:
    given = [numpy_value(x.handle) if isinstance(x, Tensor) else x for x in arguments]
    return call_followed(like.construct_fast, given, {})


def _along(vector: Any, like: Tensor) -> Any:
    """A vector, shaped to go with the first axis of `like`."""
    return reshape(vector, (-1,) + (1,) * (like.ndim - 1))


def _evaluated(call: SciPyCall, first: Tensor, last: Tensor, evaluate: Any) -> Tensor:
    """`evaluate` of a vector of points, with SciPy's ways to extrapolate, and its order of the axes."""
    spline, given = call["self"], wide(call["x"])
    x, extrapolate = reshape(given, (-1,)), spline.extrapolate if call["extrapolate"] is None else call["extrapolate"]
    if call["nu"] < 0:
        raise bad_value("the order of the derivative cannot be negative.")
    if extrapolate == "periodic":
        x = first + (x - first) % (last - first)
    y = evaluate(x)
    if not extrapolate:
        y = y * _along(where((x - first) * (last - x) >= 0, 1, math.nan), y)
    y, axes = reshape(y, given.shape + y.shape[1:]), range(given.ndim)
    return moveaxis(y, tuple(axes), tuple([at + spline.axis for at in axes])) if spline.axis else y


def _piece_of(breaks: Tensor, x: Tensor, first: int, last: int) -> Tensor:
    return clip(searchsorted(breaks, x, side="right") - 1, first, last)


def _horner(coefficients: Tensor, s: Tensor, order: int) -> Tensor:
    """The highest power comes first. `s` goes with the coefficients' second axis."""
    y, s = 0 * coefficients[0], _along(s, coefficients[0])
    for power, coefficient in zip(range(len(coefficients) - 1, order - 1, -1), coefficients, strict=False):
        y = y * s + math.perm(power, order) * coefficient
    return y


def piecewise_polynomial(call: SciPyCall) -> Any:
    from scipy.interpolate import PPoly

    parts = _parts(call, "c x") if isinstance(call["self"], PPoly) else None
    if parts is None:
        return _scipys_own(call)
    c, breaks = map(wide, parts)
    direction = where(breaks[-1] < breaks[0], -1, 1)

    def evaluate(x: Tensor) -> Tensor:
        piece = _piece_of(direction * breaks, direction * x, 0, breaks.size - 2)
        return _horner(take(c, piece, 1), x - take(breaks, piece, 0), call["nu"])

    return _evaluated(call, breaks[0], breaks[-1], evaluate)


def polynomial_antiderivative(call: SciPyCall) -> Any:
    spline, parts = call["self"], _parts(call, "c x")
    if parts is None or call["nu"] <= 0:
        return _scipys_own(call)
    c, breaks = map(wide, parts)
    for _ in range(call["nu"]):
        c = c / _along(wide(np.arange(len(c), 0, -1)), c)
        areas = _horner(concat([c, 0 * c[:1]]), breaks[1:] - breaks[:-1], 0)
        c = concat([c, cumulative_sum(areas, 0, include_initial=True)[None, :-1]])
    return _made(spline, c, breaks, spline.extrapolate != "periodic" and spline.extrapolate, spline.axis)


def integral(call: SciPyCall) -> Any:
    spline = call["self"]
    is_b_spline = hasattr(spline, "k")
    parts = _parts(call, "t c" if is_b_spline else "x c")
    if parts is None:
        return _scipys_own(call)
    degree, breaks = spline.k if is_b_spline else 0, wide(parts[0])
    first, last, ends = breaks[degree], breaks[-degree - 1], stack([wide(call["a"]), wide(call["b"])])
    extrapolate = spline.extrapolate if call["extrapolate"] is None else call["extrapolate"]
    antiderivative = call_followed(spline.antiderivative, (), {})

    def between(ends: Tensor) -> Any:
        # Outside its base interval, a B-spline that does not extrapolate counts as zero, and a polynomial as NaN.
        low, high = [
            call_followed(antiderivative, [numpy_value(x.handle), 0, is_b_spline or bool(extrapolate)], {})
            for x in ends
        ]
        return high - low

    if extrapolate == "periodic":
        turns = floor((ends - first) / (last - first))
        return between(ends - turns * (last - first)) + (turns[1] - turns[0]) * between(stack([first, last]))
    return between(clip(ends, first, last) if is_b_spline and not extrapolate else ends)


def _basis(t: Tensor, degree: int, x: Tensor, order: int = 0) -> tuple[Tensor, Tensor]:
    """For each point, the numbers of the B-splines that are not zero there, and their derivatives of this order."""
    piece = _piece_of(t, x, degree, t.size - degree - 2)[:, None]
    values, x = (0 * x + int(order <= degree))[:, None], x[:, None]
    # De Boor's recurrence raises the degree; its last steps differentiate instead.
    for j in range(1, degree + 1):
        left, right = take(t, piece + np.arange(1 - j, 1), 0), take(t, piece + np.arange(1, j + 1), 0)
        share = where(right > left, values / (right - left), 0)
        lower, upper = (share * (right - x), share * (x - left)) if j <= degree - order else (-j * share, j * share)
        values = concat([lower[:, :1], lower[:, 1:] + upper[:, :-1], upper[:, -1:]], axis=1)
    return piece + np.arange(-degree, 1), values


def _combined(c: Tensor, bases: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """For each point, the sum of the coefficients that the tensor product of these bases reaches."""
    count = len(bases)
    shapes = [
        (-1, *[len(places.T) if at == axis else 1 for at in range(count)]) for axis, (places, _) in enumerate(bases)
    ]
    near = c[tuple([reshape(places, shape) for (places, _), shape in zip(bases, shapes, strict=True)])]
    for (_, values), shape in zip(bases, shapes, strict=True):
        near = near * reshape(values, shape + (1,) * (c.ndim - count))
    return near.sum(tuple(range(1, count + 1)))


def b_spline(call: SciPyCall) -> Any:
    parts, degree = _parts(call, "t c"), call["self"].k
    if parts is None:
        return _scipys_own(call)
    t, c = map(wide, parts)
    return _evaluated(call, t[degree], t[-degree - 1], lambda x: _combined(c, [_basis(t, degree, x, call["nu"])]))


def splev(call: SciPyCall) -> Any:
    """It also serves `UnivariateSpline` and its kin."""
    if not tensors_in(call.values()) or not isinstance(call["tck"], tuple | list) or np.ndim(call["tck"][1][0]):
        return _scipys_own(call)
    (t, c, degree), given, outside = call["tck"], wide(call["x"]), call["ext"]
    if not 0 <= call["der"] <= degree or outside not in range(4):
        raise bad_value(f"der must be from 0 to {degree}, and ext from 0 to 3; got {call['der']} and {outside}.")
    t, x = wide(t), reshape(given, (-1,))
    nearest = clip(x, t[degree], t[-degree - 1])
    if outside == 2:
        require((x == nearest).all(), InvalidArgumentError, "splev: found an x outside the domain, with ext=2.")
    # With ext=3, FITPACK extends the values by a constant, but not the derivatives.
    y = _combined(wide(c), [_basis(t, degree, nearest if outside == 3 and not call["der"] else x, call["der"])])
    return reshape(where(x == nearest, y, 0) if outside == 1 else y, given.shape)


def _default_knots(x: Tensor, degree: int, is_not_a_knot: bool) -> Tensor:
    inner = x[1:-1]
    if is_not_a_knot:
        sites, left_out = x if degree % 2 else (x[1:] + x[:-1]) / 2, (degree + 1) // 2
        inner = sites[left_out : sites.size - left_out]
    return concat([broadcast_to(x[0], (degree + 1,)), inner, broadcast_to(x[-1], (degree + 1,))])


def make_interp_spline(call: SciPyCall) -> Any:
    degree, conditions = call["k"], call["bc_type"]
    if not tensors_in(call.values()) or degree == 0:
        return _scipys_own(call)
    x, given = wide(call["x"]), wide(call["y"])
    # SciPy checks the arguments and chooses the knots, for which traced values do not matter.
    plain = mapped(lambda v: value_of(v) if are_concrete(v) else np.zeros(v.shape, v.dtype), {**call, "y": given})
    model = call.original(**{**plain, "x": value_of(x) if tensors_in([call["x"]]) else call["x"]})
    is_periodic, y = conditions == "periodic", moveaxis(given, model.axis, 0)
    ends = (
        [None, None]
        if conditions is None or is_periodic
        else [conditions] * 2
        if isinstance(conditions, str)
        else conditions
    )
    ends = [_END_CONDITIONS[end] if isinstance(end, str) else end or [] for end in ends]
    t = wide(model.t if call["t"] is None else call["t"])
    if call["t"] is None and tensors_in([call["x"]]):
        t = _default_knots(x, degree, not any(ends))
        if is_periodic or not np.allclose(value_of(t), model.t, 1e-12, 0):
            raise UnimplementedError(
                "This spline has no derivative by x, since its knots move with it. Pass t as well."
            )
    # Each equation is a sum of B-splines at points.
    equations = [(np.arange(x.size), *_basis(t, degree, x))]
    sides = [concat([y[:-1], y[:1]]) if is_periodic else y]
    for point, end in zip((x[:1], x[-1:]), ends, strict=True):
        for order, value in end:
            equations.append((np.array([sum(map(len, sides))]), *_basis(t, degree, point, int(order))))
            sides.append(broadcast_to(wide(value), (1, *y.shape[1:])))
    for order in range(1, degree if is_periodic else 0):
        places, values = _basis(t, degree, stack([x[0], x[-1]]), order)
        equations.append((np.full(2, sum(map(len, sides))), places, values * np.array([[1], [-1]])))
        sides.append(0 * y[:1])
    right = concat(promote(*sides))
    rows = np.repeat(np.concatenate([rows for rows, _, _ in equations]), degree + 1)
    places, values = [reshape(concat([equation[at] for equation in equations]), (-1,)) for at in (1, 2)]
    matrix = SparseMatrix(
        cast(values, right.dtype), cast(wide(rows), dtypes.int32), cast(places, dtypes.int32), (len(right),) * 2
    )
    c = reshape(sparse_solve(matrix, reshape(right, (len(right), -1))), right.shape)
    return _made(model, t if tensors_in([call["x"], call["t"]]) else model.t, c, degree, model.extrapolate, model.axis)


def on_a_grid(call: SciPyCall) -> Any:
    """`RegularGridInterpolator`."""
    table, parts = call["self"], _parts(call, "grid values fill_value")
    method, spline = call["method"] or table.method, vars(table).get("_spline")
    is_spline = spline is not None and method == table.method
    if parts is None or not (is_spline or (method in ("linear", "nearest") and call["nu"] is None)):
        return _scipys_own(call)
    grid, values, fill, xi = list(map(wide, parts[0])), wide(parts[1]), parts[2], call["xi"]
    count = len(grid)
    if isinstance(xi, tuple) and len(xi) != 1:
        points = stack(broadcast_arrays(*map(wide, xi)), axis=-1)
    else:
        points = wide(xi[0] if isinstance(xi, tuple) else xi)
        points = reshape(points, (-1, count)) if points.ndim == 1 else points
    if points.shape[-1:] != (count,):
        raise bad_value(f"each point must have {count} coordinates; got points of shape {points.shape}.")
    columns = list(reshape(points, (-1, count)).T)
    is_outside = stack([(x < axis[0]) | (x > axis[-1]) for x, axis in zip(columns, grid, strict=True)]).any(0)
    is_nan = isnan(stack(columns)).any(0)
    if table.bounds_error:
        require(~(is_outside | is_nan).any(), InvalidArgumentError, "One of the requested xi is out of bounds.")
    if is_spline:
        orders = [0] * count if call["nu"] is None else call["nu"]
        arguments = zip(map(wide, attribute(spline, "t")), map(int, spline.k), columns, map(int, orders), strict=True)
        y = _combined(wide(attribute(spline, "c")), [_basis(*each) for each in arguments])
    else:
        y = _combined(values, [_neighbours(axis, x, method) for axis, x in zip(grid, columns, strict=True)])
    if not table.bounds_error:
        y = y if fill is None else where(_along(is_outside, y), wide(fill), y)
        y = y * _along(where(is_nan, math.nan, 1), y)
    return reshape(y, points.shape[:-1] + values.shape[count:])


def _neighbours(axis: Tensor, x: Tensor, method: str) -> tuple[Tensor, Tensor]:
    """The basis of linear interpolation, or of the nearest point."""
    if axis.size == 1:
        return cast(0 * x, dtypes.int32)[:, None], 0 * x[:, None] + 1
    places, shares = _basis(concat([axis[:1], axis, axis[-1:]]), 1, x)
    return (places, shares) if method == "linear" else (places[:, :1] + (shares[:, 1:] > 0.5), 0 * shares[:, :1] + 1)
