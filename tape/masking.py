"""What a rule declares about masks: above all, which axes its op keeps apart. masks.py acts on it."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

from unified_api.core.op import Op
from unified_api.core.spec import Spec


class Applied(Protocol):
    """An op with its specs, as a record or a signature has them."""

    @property
    def op(self) -> Op: ...
    @property
    def input_specs(self) -> tuple[Spec, ...]: ...
    @property
    def output_specs(self) -> tuple[Spec, ...]: ...


# For each axis of an input's gradient, as the rule returns it: the output axis that it goes with, or None if the op
# mixes it. Elements at different positions of a tied axis have nothing to do with one another.
Ties: TypeAlias = tuple[int | None, ...]
Axes: TypeAlias = Callable[[Applied], Sequence[Ties | None]]


class Risk(enum.IntEnum):
    """How a rule can make NaN of a zero gradient."""

    NONE = 0
    # By an operand that is not finite, and whole rows then are: products, softmax, normalisation.
    ROWS = 1
    # By an operand that is not finite, element by element.
    ELEMENTS = 2
    # Even from finite values, as the root of zero does.
    POLES = 3


class Discards(enum.IntEnum):
    """What an op itself leaves out of its result."""

    NOTHING = 0
    # By their size, as `relu` and `max` do. These never drop a NaN, so a matrix product before them needs no mask.
    NUMBERS = 1
    ANYTHING = 2


class Routing(enum.IntEnum):
    """Whether an op only moves elements about, in a way that does not depend on their values.

    Run on a mask, such an op then says where the masked elements go.
    """

    NONE = 0
    # An element of the result is a sum of elements of the input.
    ADDS = 1
    # It is one element of an input, and no element is used twice.
    COPIES = 2
    # It is the element at the same place, but for its sign, dtype or broadcasting.
    KEEPS = 3
    # It does more than move them: it is a matrix product.
    PRODUCT = 4


@dataclass(frozen=True, eq=False)
class Masking:
    """How an op passes on the mask of the elements that count."""

    # The ties of each input. Without them, the rule's own ops are followed instead; see mask_following.py.
    axes: Axes | None
    # A function of the op, and of which inputs' gradients are needed, if it depends on those.
    risk: Risk | Callable[[Applied, Sequence[Any]], Risk] = Risk.NONE
    discards: Discards = Discards.NOTHING
    # `reach(op, mask, position)`: an input's mask, or None unless that is finer than the ties say.
    # `mask` is None if all of the result counts.
    reach: Callable[[Any, Any, int], Any] | None = None
    # The rule only copies and adds up elements of the gradient, so running it on the mask gives the reach.
    moves: bool = False
    # For each input, the operand that the rule multiplies by the gradient and sums over rows, as a position among
    # the inputs and then the outputs. Its discarded rows are blanked first, since afterwards is too late.
    factors: tuple[int | None, ...] = ()

    # Nothing is declared.
    OPAQUE: ClassVar[Masking]
    # No mask passes, and the rule needs none.
    STOPS: ClassVar[Masking]
    # Elementwise: with a slope that may have poles; that is finite where the inputs are; that is constant.
    ELEMENTWISE: ClassVar[Masking]
    SMOOTH: ClassVar[Masking]
    LINEAR: ClassVar[Masking]
    # The op rearranges or adds up elements; and may leave some out.
    MOVES: ClassVar[Masking]
    SELECTS: ClassVar[Masking]

    @property
    def is_elementwise(self) -> bool:
        return self.axes is elementwise

    def risk_of(self, op: Applied, needed: Sequence[Any]) -> Risk:
        return self.risk if isinstance(self.risk, Risk) else self.risk(op, needed)


def tied_but(rank: int, mixed: Collection[int]) -> Ties:
    """Each axis goes with the same one of the output, but for these, which may count from the end."""
    return tuple([None if axis in mixed or axis - rank in mixed else axis for axis in range(rank)])


def elementwise(op: Applied) -> Sequence[Ties]:
    return [tuple(range(op.output_specs[0].ndim))] * len(op.input_specs)


def mixes_all(op: Applied) -> Sequence[Ties]:
    return [()] * len(op.input_specs)


def _named_axes(op: Applied, name: str, default: int | None) -> Collection[int]:
    axis = op.op.attrs.get(name, default)
    return range(op.input_specs[0].ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)


def along(default: int | None = None, name: str = "axis") -> Axes:
    """For an op that keeps the rank, and mixes the axes that this attribute names."""
    return lambda op: [tied_but(op.output_specs[0].ndim, _named_axes(op, name, default))] * len(op.input_specs)


def reducing(op: Applied) -> Sequence[Ties]:
    ties = tied_but(op.input_specs[0].ndim, _named_axes(op, "axis", None))
    if op.op.attrs.get("keep_dims"):
        return [ties]
    kept = iter(range(len(ties)))
    return [tuple([None if tie is None else next(kept) for tie in ties])]


def per_matrix(op: Applied) -> Sequence[Ties]:
    """For linear algebra over leading batch axes."""
    rank = op.input_specs[0].ndim
    return [tied_but(rank, (-2, -1))] * len(op.input_specs)


def per_channel(op: Applied) -> Sequence[Ties]:
    """For an op on images, channels last, that mixes only their pixels."""
    rank = op.output_specs[0].ndim
    return [tied_but(rank, range(1, rank - 1))] * len(op.input_specs)


Masking.OPAQUE = Masking(None, Risk.POLES)
Masking.STOPS = Masking(lambda op: [None] * len(op.input_specs))
Masking.ELEMENTWISE = Masking(elementwise, Risk.POLES)
Masking.SMOOTH = Masking(elementwise, Risk.ELEMENTS)
Masking.LINEAR = Masking(elementwise)
Masking.MOVES = Masking(mixes_all, moves=True)
Masking.SELECTS = Masking(mixes_all, discards=Discards.ANYTHING, moves=True)
PER_MATRIX = Masking(per_matrix, Risk.POLES)
