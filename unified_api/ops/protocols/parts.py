"""Where NumPy gives a view, a tensor gives a copy. A write into that would never reach the original, so it raises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import ref

from unified_api.core.errors import FailedPreconditionError

if TYPE_CHECKING:
    from unified_api.ops.late import Tensor


class MayBePart:
    """Lets a `Tensor` remember what it is a part of. Only `part_of` sets the slot, so other tensors pay nothing."""

    __slots__ = ("_origin",)
    _origin: Any


def part_of(whole: object, part: Tensor) -> Tensor:
    """Marks `part`, a new tensor, as a slice or a rearrangement of `whole`, which it does not keep alive."""
    if isinstance(whole, MayBePart):
        part._origin = (ref(whole), getattr(whole, "_origin", None))
    return part


def parts_of(whole: object, parts: list[Tensor]) -> list[Tensor]:
    origin = getattr(part_of(whole, parts[0]), "_origin", None) if parts else None
    for part in parts if origin else ():
        part._origin = origin
    return parts


def refuse_if_part(x: Tensor) -> None:
    """With the original gone, as in `ua.arange(6).reshape(2, 3)`, there is nobody to miss the write."""
    origin = getattr(x, "_origin", None)
    while origin is not None:
        whole, origin = origin
        if whole() is not None:
            raise FailedPreconditionError(
                "This tensor is a slice, a transpose or a reshaping of another, and those are copies: a write into "
                "it would not reach the original. To change the original, index it once, as in `x[i, j] = v` for "
                "`x[i][j] = v`. To change only this part, take its .copy() first."
            )
