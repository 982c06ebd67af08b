"""An op type with its attributes, interned, and an op applied to given specs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from types import MappingProxyType
from typing import Any

import numpy as np

from unified_api.core.caches import Interner
from unified_api.core.dtypes import NDArray
from unified_api.core.spec import Spec


class Op:
    """What to run: an op type and its attributes. Equal ops are one object; make them with `op_of`.

    A transient op carries something that belongs to one call, such as a closure, and no cache may keep it.
    """

    __slots__ = ("type", "attrs", "is_transient", "__weakref__")

    def __init__(self, op_type: str, attrs: Mapping[str, Any], *, is_transient: bool = False) -> None:
        self.type = op_type
        self.attrs: Mapping[str, Any] = MappingProxyType(attrs)
        self.is_transient = is_transient

    def with_attrs(self, **changes: Any) -> Op:
        return exact_op_of(self.type, **{**self.attrs, **changes})

    def __repr__(self) -> str:
        attrs = ", ".join(f"{name}={value}" for name, value in self.attrs.items())
        return f"{self.type}[{attrs}]" if attrs else self.type


_ops: Interner[Op] = Interner(limit=4096)


def op_of(op_type: str, /, **attrs: Any) -> Op:
    """The op of this type and these attributes, which must be hashable."""
    key = (op_type, *attrs.items())
    return _ops.recent.get(key) or _ops.get(key, partial(Op, op_type, attrs))


def exact_op_of(op_type: str, /, **attrs: Any) -> Op:
    """`op_of` for a user's attributes, where 3 and 3.0, or 0.0 and -0.0, may mean different things."""
    inexact = tuple(_inexact_parts(tuple(attrs.values()), ()))
    return _ops.get((op_type, *attrs.items(), *inexact), partial(Op, op_type, attrs))


def _inexact_parts(value: Any, path: tuple[int, ...]) -> Iterator[Any]:
    """What `==` overlooks in a value, beyond its being an integer."""
    if isinstance(value, tuple):
        for position, item in enumerate(value):
            yield from _inexact_parts(item, (*path, position))
    elif type(value) is not int and isinstance(value, Number | np.generic | frozenset):
        yield path, type(value), repr(value)


def forget_ops(op_type: str) -> None:
    """Ops of this type are new objects from now on, so nothing that was cached for them is found again."""
    _ops.forget(lambda op: op.type == op_type)


class Signature:
    """An op, the specs of its inputs, and those of its outputs. Backends intern and extend it."""

    __slots__ = ("op", "input_specs", "output_specs", "size", "has_effects", "__weakref__")

    def __init__(
        self,
        op: Op,
        input_specs: tuple[Spec, ...],
        output_specs: tuple[Spec, ...],
        *,
        size: int = 1,
        has_effects: bool = False,
    ) -> None:
        self.op = op
        self.input_specs = input_specs
        self.output_specs = output_specs
        # The number of ops, counting those of any graph among the attributes.
        self.size = size
        self.has_effects = has_effects


class FrozenArray:
    """An array as an attribute: hashable, and equal only to the same bits."""

    __slots__ = ("array", "_key")

    def __init__(self, array: NDArray) -> None:
        self.array = array
        self._key = (array.shape, array.dtype, array.tobytes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenArray) and self._key == other._key

    def __repr__(self) -> str:
        return str(self.array.tolist())


IDENTITY = op_of("Identity")
STOP_GRADIENT = op_of("StopGradient")
# Takes a gradient by the plain pass and by the careful one, and gives the second. If the first is finite, a backend
# may give that instead.
PLAIN_OR_CAREFUL = op_of("PlainOrCareful")
