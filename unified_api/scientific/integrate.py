"""`scipy.integrate`. The integrators run the user's function on tensors, so a tape records all that it reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.compiling.control_flow import scan, while_loop
from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, bad_value
from unified_api.core.op import STOP_GRADIENT
from unified_api.ops import reductions
from unified_api.ops.convert import apply, as_floating, asarray, promote
from unified_api.ops.creation import zeros_like
from unified_api.ops.elementwise import abs, clip, maximum
from unified_api.ops.logic import isfinite, where
from unified_api.ops.manipulation import concat, moveaxis, reshape, stack, unstack
from unified_api.ops.tensor import Tensor
from unified_api.scientific.arrays import trapezoid
from unified_api.scientific.catalogue import Namespace
from unified_api.scientific.operands import are_concrete, value_of

scipy = Namespace("scipy.integrate", __name__)
scipy(trapezoid)

# Dormand and Prince's pair of orders 5 and 4. The last stage is the next step's first.
_TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_STAGES = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# SciPy's defaults for `odeint`: the tolerances, and the most steps between two times.
_TOLERANCE, _MOST_STEPS = 1.49012e-8, 500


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


class _Stepper:
    """Goes from one time to the next in steps that are shares of the way, so that the times get gradients too."""

    def __init__(self, slope: Callable[[Tensor, Tensor], Tensor], rtol: Any, atol: Any, most_steps: int) -> None:
        self.slope, self.rtol, self.atol, self.most_steps = slope, rtol, atol, most_steps

    def _step(self, y: Tensor, k: Tensor, t: Tensor, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next value and slope, and the error as a multiple of what is tolerated."""
        slopes = [k]
        for time, weights in zip(_TIMES, _STAGES, strict=True):
            after = y + h * (np.array(weights) @ stack(slopes))
            slopes.append(self.slope(after, t + time * h))
        y, ahead, errors = [apply(STOP_GRADIENT, x) for x in (y, after, h * (np.array(_ERROR) @ stack(slopes)))]
        ratios = abs(errors) / (self.atol + self.rtol * maximum(abs(y), abs(ahead)))
        return after, slopes[-1], reductions.max(ratios)

    def cross(self, state: tuple[Tensor, ...], ends: tuple[Tensor, Tensor]) -> tuple[tuple[Tensor, ...], Tensor]:
        start, span = ends[0], ends[1] - ends[0]
        length = abs(apply(STOP_GRADIENT, span))

        def attempt(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            y, k, size, done = state
            is_last = size >= (1 - done) * length
            share = where(is_last, 1 - done, size / length)
            after, slope, error = self._step(y, k, start + done * span, share * span)
            factor = where(isfinite(error), clip(0.9 * error**-0.2, 0.2, 5), 0.2)
            proposed = share * length * factor
            size = where(is_last & (error <= 1), maximum(size, proposed), proposed)
            accepted = (after, slope, size, where(is_last, 1, done + share))
            if are_concrete(error):
                return accepted if error <= 1 else (y, k, size, done)
            return tuple([where(error <= 1, new, old) for new, old in zip(accepted, (y, k, size, done), strict=True)])

        state = (*state, zeros_like(length))
        if current_context().is_tracing:
            state = while_loop(lambda state: state[3] < 1, attempt, state, max_iterations=self.most_steps)
        else:
            for count in itertools.count():
                if state[3] >= 1:
                    break
                if count == self.most_steps:
                    raise FailedPreconditionError(
                        f"odeint did not get from t = {value_of(ends[0])} to {value_of(ends[1])} in {count} steps. Its "
                        "method is explicit, so a stiff problem needs many: raise mxstep, or ask for more times."
                    )
                state = attempt(state)
        return state[:3], state[0]


@scipy.always
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    rtol: Any = _TOLERANCE,
    atol: Any = _TOLERANCE,
    mxstep: int = _MOST_STEPS,
    tfirst: bool = False,
) -> Tensor:
    """By an explicit Runge-Kutta method, which agrees with SciPy's to the tolerances. The steps are differentiated."""
    y, times = promote(y0, t, floating=True)
    if y.ndim > 1 or times.ndim != 1 or not len(times) or dtypes.is_complex(y.dtype):
        raise bad_value(f"y0 and t must be real vectors; got {y.dtype} of shapes {y.shape} and {times.shape}.")
    y = reshape(y, (-1,))

    def slope(at: Tensor, time: Tensor) -> Tensor:
        found = asarray(func(*((time, at) if tfirst else (at, time)), *args), dtype=y.dtype)
        if found.size != y.size:
            raise bad_value(f"func must return {y.size} numbers, as y0 has; got shape {found.shape}.")
        return reshape(found, y.shape)

    stepper = _Stepper(
        slope,
        maximum(asarray(rtol, dtype=y.dtype), 8 * float(np.finfo(y.dtype).eps)),
        asarray(atol, dtype=y.dtype),
        mxstep,
    )
    state: tuple[Tensor, ...] = (y, slope(y, times[0]), abs(apply(STOP_GRADIENT, times[-1] - times[0])) / 100)
    if current_context().is_tracing:
        return concat([y[None], scan(stepper.cross, state, (times[:-1], times[1:]))[1]])
    rows = [y]
    for ends in itertools.pairwise(unstack(times)):
        state, row = stepper.cross(state, ends)
        rows.append(row)
    return stack(rows)
