"""What a rule declares about very large and very small values. ranges.py acts on it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar


class Growth(enum.IntEnum):
    """How far from 1 an op can take a value of ordinary size."""

    NONE = 0
    POWER = 1
    EXPONENTIAL = 2


@dataclass(frozen=True)
class Scaling:
    """How an op makes extreme values, passes them on, and divides by them."""

    # A function of which inputs are tracked, if it depends on that.
    growth: Growth | Callable[[Sequence[bool]], Growth] = Growth.NONE
    # An input that has grown at least this much makes the result as extreme. By default a power's growth ends at
    # the op, and an exponential's counts as a power's from there on; or else it would spread through a whole network.
    passes: Growth | None = None
    # The input that a `Dividing` rule divides by. A function of the attributes, if it depends on those.
    divisor: int | Callable[[Mapping[str, Any]], int | None] | None = None
    # Whether the slope is 0 or infinite at an infinite input, as those of `tanh` and `exp` are.
    flattens: bool = False

    PASSES: ClassVar[Scaling]
    POWER: ClassVar[Scaling]
    EXPONENTIAL: ClassVar[Scaling]
    FLATTENS: ClassVar[Scaling]
    # The slope is one over the input, or over something of its size.
    DIVIDES: ClassVar[Scaling]

    def growth_of(self, tracked: Sequence[bool]) -> Growth:
        return self.growth if isinstance(self.growth, Growth) else self.growth(tracked)

    def divisor_of(self, attrs: Mapping[str, Any], tracked: Sequence[bool]) -> int | None:
        position = self.divisor(attrs) if callable(self.divisor) else self.divisor
        return position if position is not None and tracked[position] else None

    def passed_on(self, growth: int) -> int:
        if self.passes is None:
            return max(growth - 1, 0)
        return growth if growth >= self.passes else 0


Scaling.PASSES = Scaling(passes=Growth.POWER)
Scaling.POWER = Scaling(Growth.POWER, Growth.POWER)
Scaling.EXPONENTIAL = Scaling(Growth.EXPONENTIAL, Growth.POWER, flattens=True)
Scaling.FLATTENS = Scaling(flattens=True)
Scaling.DIVIDES = Scaling(divisor=0)
