"""`x.flat`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unified_api.ops.late import ArrayLike, Tensor


class Flat:
    """The elements of a tensor, row by row, to read or to assign."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __len__(self) -> int:
        return self._tensor.size

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._tensor.ravel())

    def __getitem__(self, key: Any, /) -> Tensor:
        return self._tensor.ravel()[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        if self._tensor.ndim == 1:
            self._tensor[key] = value
            return
        elements = self._tensor.flatten()
        elements[key] = value
        self._tensor[...] = elements.reshape(self._tensor.shape)
