"""`scipy.integrate`. The integrators run the user's function on tensors, so a tape records all that it reads."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unified_api.compiling.control_flow import scan, while_loop
from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import FailedPreconditionError, bad_value
from unified_api.core.op import STOP_GRADIENT
from unified_api.ops import reductions
from unified_api.ops.convert import apply, as_floating, asarray, cast, promote
from unified_api.ops.creation import zeros_like
from unified_api.ops.elementwise import abs, clip, maximum
from unified_api.ops.logic import isfinite, where
from unified_api.ops.manipulation import concat, moveaxis, reshape, stack, unstack
from unified_api.ops.tensor import Tensor
from unified_api.scientific.calculus import trapezoid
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


@scipy.always
def fixed_quad(func: Callable[..., Any], a: Any, b: Any, args: Any = (), n: int = 5) -> tuple[Tensor, None]:
    from scipy.special import roots_legendre

    a, b = promote(a, b, floating=True)
    if are_concrete(a, b) and np.isinf([value_of(a), value_of(b)]).any():
        raise bad_value("the limits must be finite; change the variable of integration so that they are.")
    (nodes, weights), half = roots_legendre(n), (b - a) / 2
    return half * reductions.sum(as_floating(func(a + half * (nodes + 1), *args)) * weights, -1), None


State = tuple[Tensor, ...]


class _Integration:
    """Goes from one time to the next in steps that are shares of the way, so that the times get gradients too."""

    def __init__(self, func: Callable[..., Any], y0: Any, times: Any, rtol: Any, atol: Any, most_steps: int) -> None:
        start, self.times = as_floating(y0), as_floating(times)
        if start.ndim > 1 or self.times.ndim != 1 or not len(self.times):
            raise bad_value(f"y0 and the times must be vectors; got shapes {start.shape} and {self.times.shape}.")
        self.start = reshape(promote(start, self.times)[0], (-1,))
        dtype = dtypes.real_of(self.start.dtype)
        self.func, self.times, self.most_steps = func, cast(self.times, dtype), most_steps
        self.rtol = maximum(asarray(rtol, dtype=dtype), 8 * float(np.finfo(dtype).eps))
        self.atol = asarray(atol, dtype=dtype)
        # The time and the value after each step, unless they are traced.
        self.steps = [(self.times[0], self.start)]

    def _slope(self, t: Tensor, y: Tensor) -> Tensor:
        found = asarray(self.func(t, y), dtype=y.dtype)
        if found.size != y.size:
            raise bad_value(f"the function must return {y.size} numbers, as y0 has; got shape {found.shape}.")
        return reshape(found, y.shape)

    def _step(self, y: Tensor, k: Tensor, t: Tensor, h: Tensor) -> State:
        """The next value and slope, and the error as a multiple of what is tolerated."""
        slopes = [k]
        for time, weights in zip(_TIMES, _STAGES, strict=True):
            after = y + h * (np.array(weights) @ stack(slopes))
            slopes.append(self._slope(t + time * h, after))
        y, ahead, errors = [apply(STOP_GRADIENT, x) for x in (y, after, h * (np.array(_ERROR) @ stack(slopes)))]
        ratios = abs(errors) / (self.atol + self.rtol * maximum(abs(y), abs(ahead)))
        return after, slopes[-1], reductions.max(ratios)

    def _attempt(self, start: Tensor, span: Tensor, state: State) -> State:
        """The state is the value, its slope, the size of the next step, and the share of the way that is done."""
        (y, k, size, done), length = state, abs(apply(STOP_GRADIENT, span))
        is_last = size >= (1 - done) * length
        share = where(is_last, 1 - done, size / length)
        after, slope, error = self._step(y, k, start + done * span, share * span)
        is_good = error <= 1
        proposed = share * length * where(isfinite(error), clip(0.9 * error**-0.2, 0.2, 5), 0.2)
        size = where(is_last & is_good, maximum(size, proposed), proposed)
        accepted, refused = (after, slope, size, where(is_last, 1, done + share)), (y, k, size, done)
        if not are_concrete(is_good):
            return tuple([where(is_good, new, old) for new, old in zip(accepted, refused, strict=True)])
        if is_good:
            self.steps.append((start + accepted[3] * span, after))
        return accepted if is_good else refused

    def _cross(self, state: State, ends: tuple[Tensor, Tensor]) -> tuple[State, Tensor]:
        attempt = functools.partial(self._attempt, ends[0], ends[1] - ends[0])
        state, count = (*state, zeros_like(state[2])), 0
        if current_context().is_tracing:
            state = while_loop(lambda state: state[3] < 1, attempt, state, max_iterations=self.most_steps)
        while are_concrete(state[3]) and state[3] < 1:
            if count == self.most_steps:
                raise FailedPreconditionError(
                    f"The integration did not get from t = {ends[0]} to {ends[1]} in {count} steps. The method is "
                    "explicit, so a stiff problem needs many: ask for more times, or raise odeint's mxstep."
                )
            state, count = attempt(state), count + 1
        return state[:3], state[0]

    def values(self) -> Tensor:
        """A row for each time."""
        y, times = self.start, self.times
        state: State = (y, self._slope(times[0], y), abs(apply(STOP_GRADIENT, times[-1] - times[0])) / 100)
        if current_context().is_tracing:
            return concat([y[None], scan(self._cross, state, (times[:-1], times[1:]))[1]])
        rows = [y]
        for ends in itertools.pairwise(unstack(times)):
            state, row = self._cross(state, ends)
            rows.append(row)
        return stack(rows)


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

    def slope(time: Tensor, y: Tensor) -> Any:
        return func(time, y, *args) if tfirst else func(y, time, *args)

    return _Integration(slope, y0, t, rtol, atol, mxstep).values()


@scipy.always
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: Any,
    t_eval: Any = None,
    args: Any = (),
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
) -> Any:
    """As `odeint`. The method is SciPy's default one, but its steps fall elsewhere."""
    is_tracing = current_context().is_tracing
    if t_eval is None and is_tracing:
        raise bad_value("in a trace the number of steps is not known, so pass t_eval.")
    times = as_floating(t_span) if t_eval is None else concat([as_floating(t_span)[:1], t_eval])
    most_steps = _MOST_STEPS if is_tracing else 100_000
    integration = _Integration(lambda t, y: fun(t, y, *args), y0, times, rtol, atol, most_steps)
    t, y = integration.times[1:], integration.values()[1:]
    if t_eval is None:
        t, y = map(stack, zip(*integration.steps, strict=True))
    return _Solution(t, y.T)


class _Solution(NamedTuple):
    t: Tensor
    y: Tensor
    success: bool = True
    status: int = 0
    message: str = "The solver reached the end of the interval."
