"""The shape and dtype of a tensor, interned."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from unified_api.core import dtypes
from unified_api.core.caches import Cache, Interner
from unified_api.core.dtypes import DType
from unified_api.core.errors import UnknownShapeError

Shape: TypeAlias = tuple[int, ...]
# None stands for an unknown rank or, inside the tuple, an unknown size.
PartialShape: TypeAlias = tuple[int | None, ...] | None

_LARGEST_IN_A_FAMILY = 1 << 20
_families: Cache[object] = Cache(4096)


class Spec:
    """Equal specs are one object; make them with `spec_of`.

    Where the shape is only partly known, `shape` and `size` raise: no code can mistake None for a size.
    """

    __slots__ = (
        "dtype", "partial_shape", "is_known", "is_inexact", "shape", "ndim", "size", "nbytes", "family", "__weakref__",
    )  # fmt: skip

    def __init__(self, shape: PartialShape, dtype: DType) -> None:
        self.dtype = dtypes.canonical(dtype)
        self.partial_shape = shape
        self.is_known = shape is not None and None not in shape
        self.is_inexact = dtypes.is_inexact(dtype)
        # Small specs of one dtype whose sizes have as many binary digits, such as [40, 8] and [50, 9], are one family.
        # What is known of an op is looked up by that, so that it is there already for most new shapes.
        self.family = object()
        if shape is not None:
            self.ndim = len(shape)
            if self.is_known:
                self.shape: Shape = shape  # type: ignore[assignment]
                size = self.size = math.prod(self.shape)
                self.nbytes: int = size * dtype.itemsize
                if type(size) is int and size < _LARGEST_IN_A_FAMILY:  # under jax.export it is a symbol
                    key = (dtype, *map(int.bit_length, self.shape))
                    self.family = _families.get(key) or _families.put(key, self.family)

    def accepts(self, other: Spec) -> bool:
        """Whether `other` is one of the specs that this, maybe partial, one stands for."""
        own, given = self.partial_shape, other.partial_shape
        if self.dtype != other.dtype:
            return False
        if own is None or given is None:
            return True
        return len(own) == len(given) and all(None in (a, b) or a == b for a, b in zip(own, given, strict=True))

    def shape_text(self) -> str:
        if self.partial_shape is None:
            return "<unknown>"
        return f"[{','.join('?' if size is None else str(size) for size in self.partial_shape)}]"

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape_text()}"


class _PartialSpec(Spec):
    __slots__ = ()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in ("shape", "ndim", "size", "nbytes"):
                raise AttributeError(name)
            raise UnknownShapeError(
                f"The {name} of a traced {self} is not known until the function is called. "
                "Give the parameter its whole shape, or use ua.function, which traces once per shape."
            )


_specs: Interner[Spec] = Interner(limit=8192)
# By shape and dtype. Where this gives None, `spec_of` knows more.
recent_spec = _specs.recent.get


def spec_of(shape: PartialShape, dtype: DType) -> Spec:
    spec = recent_spec((shape, dtype))
    if spec is None:
        kind = Spec if shape is not None and None not in shape else _PartialSpec
        spec = _specs.get((shape, dtype), partial(kind, shape, dtype))
    return spec


def partial_shape(shape: Any) -> PartialShape:
    """Reads a user's shape, in which None or, as upstream, -1 is an unknown size."""
    if shape is None:
        return None
    return tuple(None if size is None or size == -1 else int(size) for size in shape)
