"""Immutable tensor handles, the values that contexts and the tape deal in."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import Interner
from unified_api.core.dtypes import DType
from unified_api.core.dtypes import NDArray as NDArray
from unified_api.core.spec import PartialShape, Spec, spec_of

# Identities are never reused, unlike addresses, so a tape need not keep a handle alive to know it.
next_id = itertools.count(0, 2).__next__


# While a user's rule runs, the list of the handles whose values it has read: see tape/outside_values.py.
reads: ContextVar[list[Handle] | None] = ContextVar("reads", default=None)
noted_reads = reads.get


def is_literal_id(identity: int) -> bool:
    """A literal's id is odd, so that it can be told long after the literal has gone."""
    return identity % 2 == 1


class AbstractTensorHandle:
    """An immutable value with a dtype and a shape. A tape knows it by its `id`."""

    __slots__ = ("spec", "id", "__weakref__")

    # False for a handle that stands for a value which exists only when a traced program runs.
    is_concrete = True
    # False for a concrete value that `numpy` cannot simply give, such as one that other processes hold.
    is_readable = True
    # Where the value lives, if not on the default device.
    place: Place | None = None

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.id = next_id()

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def shape(self) -> PartialShape:
        return self.spec.partial_shape

    def numpy(self) -> NDArray:
        """The value, as a read-only NumPy array."""
        raise NotImplementedError

    def native(self) -> Any:
        """The value, as the backend's own kind of array."""
        return self.numpy()

    def native_copy(self) -> Any:
        """As `native`, but an array that its taker may donate or delete without harm to this value."""
        return self.native()

    def awaited(self) -> Sequence[Any]:
        """The backend's handles that could yet fail, and this value with them."""
        return ()

    def summary(self) -> str | None:
        """What to print in place of the value, if that cannot be read."""
        return None

    def debug_string(self) -> str:
        value = self.summary()
        if value is None and self.is_concrete and dtypes.kind(self.dtype) != dtypes.OPAQUE:
            value = str(self.numpy())
        value = "" if value is None else f"{value}, "
        return f"TensorHandle({value}shape={self.spec.shape_text()}, dtype={self.dtype})"

    def __repr__(self) -> str:
        return self.debug_string()


Handle: TypeAlias = AbstractTensorHandle


class Place(ABC):
    """A device, a group of devices or a custom device. A handle on the default device has None instead."""

    # A value that lives here and is never read.
    anchor: Handle

    @abstractmethod
    def device_of(self, handle: Handle) -> Any:
        """What `tensor.device` shows for a value that lives here."""

    def anchor_of(self, handle: Handle) -> Handle:
        """The anchor that stands for where, and how spread, a value of this place is."""
        return self.anchor


class Literal(AbstractTensorHandle):
    """A scalar operand. It belongs to no context, and every context takes it as an input.

    Literals are shared, so one must never reach the user as a result: it has no identity of its own.
    """

    __slots__ = ("host", "device", "uses")

    def __init__(self, value: NDArray) -> None:
        super().__init__(spec_of((), value.dtype))
        self.id += 1
        self.host = value
        # For a backend that keeps a copy of the much-used ones on its device.
        self.uses = 0
        self.device: Any = None

    def numpy(self) -> NDArray:
        return self.host


_literals: Interner[Literal] = Interner(limit=2048)


def literal(value: Any, dtype: DType) -> Literal:
    # 0.0 and -0.0 are equal as keys, also as parts of a complex number.
    key = (value if value and (type(value) is float or type(value) is int) else repr(value), dtype)
    return _literals.recent.get(key) or _new_literal(key, value, dtype)


def _new_literal(key: Any, value: Any, dtype: DType) -> Literal:
    return _literals.get(key, lambda: Literal(_scalar(value, dtype)))


def _scalar(value: Any, dtype: DType) -> NDArray:
    """A learning rate or an index may be new at every step, so the numbers that plainly fit skip the checks."""
    is_plain = type(value) is int and dtype is dtypes.int32
    is_plain = is_plain or (type(value) is float and (dtype is dtypes.float32 or dtype is dtypes.float64))
    if not (is_plain and -2e9 < value < 2e9):
        return dtypes.to_numpy(value, dtype)
    array = np.array(value, dtype)
    array.setflags(write=False)
    return array
