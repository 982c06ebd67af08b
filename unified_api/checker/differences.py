"""Gradients of any order by the tape, and the central differences to hold them against.

A function is made a scalar by random weights on its outputs. For the next order its gradient is made a scalar in
the same way, so the gradient of order k, along a direction, is a mixed difference of order k of the function itself.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from unified_api.autodiff.gradient_tape import GradientTape
from unified_api.checker.program import in_64_bits
from unified_api.core import dtypes
from unified_api.core.handle import NDArray
from unified_api.ops.tensor import Tensor
from unified_api.tape import GradientRegistry

Arrays: TypeAlias = Sequence[NDArray]

# A step is the root of one of these that balances rounding and truncation. The larger ones serve functions with
# a part that cannot run in float64.
_NOISE_LEVELS = (1e-18, 1e-13, 1e-8)
_NOISE_OF_16_BITS = 3e-5
_CLEAR = 1e-3
# For a function that changes fast, the first step is divided by ten until the slopes to either side change by less
# than this part of themselves.
_SETTLED = 1e-4
_SHORTEST_STEP = 1e-14
# To see how rough a function is, it is evaluated at these relative shifts, and held against a polynomial.
_SURVEY = 0.2 * np.cos(np.linspace(0, np.pi, 21))
_SURVEY_DEGREE = 10
_ROUNDING = 8 * float(np.finfo(np.float64).eps)


def tape_gradients(
    run: Callable[[], Sequence[Tensor]],
    watched: Sequence[Tensor],
    sources: Callable[[GradientTape], Sequence[Tensor]],
    weights: Callable[[int], Arrays],
    order: int,
    registry: GradientRegistry | None,
) -> list[list[Tensor | None]]:
    """The gradients of each order up to this one. `sources` and `weights` are not called until `run` has been."""
    lower: list[list[Tensor | None]] = []
    with GradientTape(persistent=True, registry=registry) as tape:
        tape.watch(watched)
        if order > 1:
            lower = tape_gradients(run, watched, sources, weights, order - 1, registry)
        outputs: Sequence[Tensor | None] = lower[-1] if lower else run()
    wanted = list(sources(tape))
    pairs = [(y, w) for y, w in zip(outputs, weights(order - 1), strict=True) if y is not None]
    if not pairs:
        return [*lower, [None] * len(wanted)]
    return [*lower, tape.gradient([y for y, _ in pairs], wanted, [w for _, w in pairs], "none")]


def wide(array: NDArray) -> NDArray:
    return np.asarray(array, in_64_bits(array.dtype))


def random_like(rng: np.random.Generator, array: NDArray) -> NDArray:
    """Of magnitude near one and random sign, and exact in the array's dtype; zero where that is not finite."""

    def draw() -> NDArray:
        values = rng.random(array.shape) * 2 - 1
        return np.asarray(values + np.copysign(0.5, values))

    values = draw() + 1j * draw() if dtypes.is_complex(array.dtype) else draw()
    return np.where(np.isfinite(array), values, 0).astype(array.dtype)


def magnitudes(array: NDArray) -> tuple[NDArray, float]:
    """The size of each element, with the typical size in place of zero; and that typical size."""
    sizes = np.nan_to_num(np.abs(wide(array)), nan=0, posinf=0)
    typical = float(sizes.sum() / max(np.count_nonzero(sizes), 1)) or 1.0
    return np.where(sizes > 0, sizes, typical), typical


def direction_for(rng: np.random.Generator, point: NDArray) -> NDArray:
    """In proportion to each element, so that a step stays inside the domain of a root or a logarithm."""
    return np.asarray(random_like(rng, point) * magnitudes(point)[0]).astype(point.dtype)


def _inner(a: NDArray, b: NDArray) -> float:
    return float(np.vdot(a, b).real)


class Differences:
    """Central differences of `function` at `point`, for the gradient of the order `len(weights)`.

    `is_wide` says that all of it runs in float64. A narrower part would be flat at a very short step.
    """

    def __init__(
        self,
        function: Callable[[Arrays], Arrays],
        point: Arrays,
        weights: Sequence[Arrays],
        *,
        has_16_bits: bool,
        is_wide: bool,
    ) -> None:
        self.is_wide = is_wide and not has_16_bits
        self._function = function
        self._point = [wide(x) for x in point]
        self._weights, *self._directions = [[wide(w) for w in level] for level in weights]
        levels = (*_NOISE_LEVELS, *[_NOISE_OF_16_BITS] * has_16_bits)
        self.steps = [level ** (1 / (len(weights) + 2)) for level in levels]

    def lower_order(self, position: int, shift: NDArray, step: float) -> tuple[float, float]:
        """The scalar whose gradient is checked, with one input shifted; and its rounding error."""
        total = noise = 0.0
        for signs in itertools.product((1, -1), repeat=len(self._directions)):
            point = list(self._point)
            point[position] = point[position] + shift
            for sign, direction in zip(signs, self._directions, strict=True):
                point = [x + sign * step * u for x, u in zip(point, direction, strict=True)]
            try:
                outputs = self._function([np.asarray(x) for x in point])
            except Exception:
                return math.nan, math.nan  # the step has left the function's domain, and it says so by raising
            for weight, output in zip(self._weights, outputs, strict=True):
                counted = np.where(weight != 0, wide(output), 0)
                total += math.prod(signs) * _inner(weight, counted)
                noise += _ROUNDING * float(np.abs(counted).sum())
        scale = (2 * step) ** len(self._directions)
        return total / scale, noise / scale

    def probe(self, position: int, gradient: NDArray) -> Probe:
        return Probe(self, position, self._point[position], wide(gradient))


class Probe:
    """Holds gradients for one input against differences along three directions."""

    def __init__(self, differences: Differences, position: int, point: NDArray, gradient: NDArray) -> None:
        rng = np.random.default_rng([1, position])
        self._differences, self._position = differences, position
        relative = wide(direction_for(rng, point))
        # Along this one the errors of a rule that is off by a factor add up, where random signs might cancel.
        aligned = np.where((np.conj(relative) * gradient).real < 0, -1, 1) * relative * rng.uniform(1, 2, point.shape)
        self._directions = [relative, aligned, random_like(rng, point) * magnitudes(point)[1]]
        self._at = functools.cache(self._evaluate)
        self._gradient = gradient
        # The point itself is rounded, which counts where a function is steep.
        terms = np.nan_to_num(np.abs(point), nan=0, posinf=0) * np.nan_to_num(np.abs(gradient), nan=0, posinf=0)
        self._noise_of_the_point = _ROUNDING / 8 * float(np.linalg.norm(terms.ravel()))

    def _evaluate(self, direction: int, multiple: int, step: float) -> tuple[float, float]:
        shift = multiple * step * self._directions[direction]
        value, noise = self._differences.lower_order(self._position, shift, step)
        return value, noise + self._noise_of_the_point

    def _steps(self) -> Iterator[float]:
        """The usual steps, and then shorter ones for as long as the function, not the gradient, calls for them."""
        yield from self._differences.steps
        step = self._differences.steps[0]
        while self._differences.is_wide and step > _SHORTEST_STEP and not self._is_settled(step):
            step /= 10
            yield step

    def _is_settled(self, step: float) -> bool:
        """Whether the function is straight to each side at this step, as far as rounding lets one tell."""
        for at, side in itertools.product(range(len(self._directions)), (1, -1)):
            long, short = (self._at(at, side, h)[0] - self._at(at, 0, h)[0] for h in (step, step / 10))
            noise = 10 * self._at(at, 0, step / 10)[1]
            if not abs(long - 10 * short) <= _SETTLED * abs(long) + noise and math.isfinite(short):
                return False
        return True

    def _slopes(self, step: float) -> list[tuple[int, float, float]]:
        """Each direction that stays in the function's domain, with its slope and that slope's rounding error."""
        found = []
        for at in range(len(self._directions)):
            (ahead, noise), (behind, _) = self._at(at, 1, step), self._at(at, -1, step)
            if math.isfinite(ahead - behind):
                found.append((at, (ahead - behind) / (2 * step), noise / step))
        return found

    def _scale(self, at: int, slope: float, gradient: NDArray) -> float:
        terms = np.nan_to_num(self._directions[at] * np.conj(gradient), nan=0, posinf=0, neginf=0)
        if not terms.any():
            # At a stationary point the slope is all truncation error, which shrinks with the step.
            longest = [abs(found) for which, found, _ in self._slopes(self._differences.steps[-1]) if which == at]
            return max([abs(slope), *longest, 1e-300])
        return max(float(np.linalg.norm(terms.ravel())), abs(float(terms.sum().real)), abs(slope), 1e-300)

    def error(self, enough: float, gradient: NDArray | None = None) -> float:
        """The relative error at the best step; NaN if the function is not finite on both sides."""
        gradient = self._gradient if gradient is None else wide(gradient)
        # A step at which rounding drowns the slope agrees with anything, so it counts only if all are like that.
        clear: list[float] = []
        drowned: list[float] = []
        with np.errstate(all="ignore"):
            for step in self._steps():
                errors, is_clear = [], False
                for at, slope, noise in self._slopes(step):
                    scale = self._scale(at, slope, gradient)
                    errors.append(max(abs(_inner(self._directions[at], gradient) - slope) - noise, 0) / scale)
                    is_clear = is_clear or noise < _CLEAR * scale
                if errors:
                    (clear if is_clear else drowned).append(max(errors) if np.isfinite(gradient).all() else math.inf)
                if clear and clear[-1] <= enough:
                    break
        return min(clear or drowned, default=math.nan)

    def roughness(self) -> float:
        """How far the function strays from a smooth curve nearby, relative to its slope.

        A solver's result jumps by about its tolerance wherever it takes one step more.
        """
        found, step = 0.0, self._differences.steps[-1]
        with np.errstate(all="ignore"):
            for at, direction in enumerate(self._directions):
                values = np.array(
                    [self._differences.lower_order(self._position, t * direction, step)[0] for t in _SURVEY]
                )
                shifts, values = _SURVEY[np.isfinite(values)], values[np.isfinite(values)]
                if len(values) > _SURVEY_DEGREE + 2:
                    curve = np.polynomial.Chebyshev.fit(shifts, values, _SURVEY_DEGREE)
                    found = max(found, np.abs(curve(shifts) - values).max() / self._scale(at, 0, self._gradient))
        return found

    def is_below(self, size: float) -> bool:
        """Whether the gradient, and the differences at some step, are both this small along every direction."""
        if not all(abs(_inner(direction, self._gradient)) <= size for direction in self._directions):
            return False
        slopes = [[abs(slope) for _, slope, _ in self._slopes(step)] for step in self._differences.steps]
        return any(found and max(found) <= size for found in slopes)

    def is_at_a_kink(self, error: float) -> bool:
        """Whether the slopes to the left and to the right differ by enough to account for this error."""
        bends = []
        with np.errstate(all="ignore"):
            for step in self._steps():
                jumps = []
                for at, slope, noise in self._slopes(step):
                    if step not in self._differences.steps and noise > _CLEAR * self._scale(at, slope, self._gradient):
                        jumps.append(math.nan)  # rounding would hide a kink
                    far, near, middle, ahead, beyond = (self._at(at, k, step)[0] for k in range(-2, 3))
                    # The second difference of a smooth function grows with the square of the step, and cancels.
                    jump = abs(far + beyond - 4 * (near + ahead) + 6 * middle) / (2 * step)
                    # Across a jump in the value itself, the slope changes with the step.
                    jump += abs((self._at(at, 1, 2 * step)[0] - self._at(at, -1, 2 * step)[0]) / (4 * step) - slope)
                    jumps.append(max(jump - 8 * noise, 0) / self._scale(at, slope, self._gradient))
                if jumps and np.isfinite(jumps).all():
                    bends.append(max(jumps))
        return not min(bends, default=math.inf) < 0.1 * min(error, 1)
