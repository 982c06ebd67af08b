"""The fixed rules of `scipy.integrate`. Its adaptive integrators are in `solvers`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.core.errors import bad_value
from unified_api.ops import reductions
from unified_api.ops.convert import as_floating, promote
from unified_api.ops.manipulation import moveaxis
from unified_api.ops.tensor import Tensor
from unified_api.scientific.calculus import trapezoid
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, value_of

scipy = Namespace("scipy.integrate", __name__)
scipy(trapezoid)


def _intervals(y: Any, x: Any, dx: Any, axis: int) -> tuple[Tensor, Any]:
    """`y` with the axis last, and the widths between its points."""
    lines = moveaxis(as_floating(y), axis, -1)
    if x is None:
        return lines, dx * np.ones(max(lines.shape[-1] - 1, 0), lines.dtype)
    x = as_floating(x)
    return lines, reductions.diff(x if x.ndim == 1 else moveaxis(x, axis, -1))


@scipy
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Tensor:
    if initial not in (None, 0):
        raise bad_value(f"initial must be None or 0; got {initial}.")
    lines, widths = _intervals(y, x, dx, axis)
    areas = widths * (lines[..., 1:] + lines[..., :-1]) / 2
    return moveaxis(reductions.cumulative_sum(areas, -1, include_initial=initial is not None), -1, axis)


@scipy
def simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    """A parabola through each pair of intervals. One left over is under the parabola through the last three points."""
    f, h = _intervals(y, x, dx, axis)
    count = f.shape[-1] - 1
    if count < 2:
        return trapezoid(y, x, dx, axis)
    end = count - count % 2
    a, b = h[..., 0:end:2], h[..., 1:end:2]
    left, middle, right = f[..., 0:end:2], f[..., 1:end:2], f[..., 2 : end + 1 : 2]
    total = reductions.sum(
        (a + b) / 6 * ((2 - b / a) * left + (a + b) ** 2 / (a * b) * middle + (2 - a / b) * right), -1
    )
    if end == count:
        return total
    a, b = h[..., -2], h[..., -1]
    last = (2 * b + 3 * a) / (a + b) * f[..., -1] + (b + 3 * a) / a * f[..., -2] - b**2 / (a * (a + b)) * f[..., -3]
    return total + b / 6 * last  # type: ignore[no-any-return]


@scipy.always
def fixed_quad(func: Callable[..., Any], a: Any, b: Any, args: Any = (), n: int = 5) -> tuple[Tensor, None]:
    from scipy.special import roots_legendre

    a, b = promote(a, b, floating=True)
    if are_concrete(a, b) and np.isinf([value_of(a), value_of(b)]).any():
        raise bad_value("the limits must be finite; change the variable of integration so that they are.")
    (nodes, weights), half = roots_legendre(n), (b - a) / 2
    return half * reductions.sum(as_floating(func(a + half * (nodes + 1), *args)) * weights, -1), None
