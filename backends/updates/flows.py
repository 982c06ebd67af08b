"""Gradients on the host that change in place, so that the backward step of a read or a write costs what it touches.

A flow is a handle, a bare array, or one of the classes here. Each of those belongs to one node of one backward pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from unified_api.backends.kernels.slicing import window_index
from unified_api.backends.queueing.handles import ImmediateHandle, host_value
from unified_api.backends.queueing.interpreter import HostInterpreter
from unified_api.backends.updates.deferred import LARGE_BYTES, LARGE_BYTES_ON_HOST
from unified_api.backends.updates.in_place import is_unshared
from unified_api.backends.updates.sparse import ADD
from unified_api.core import dtypes
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.core.op import Op, op_of
from unified_api.core.spec import Spec

_DTYPES = frozenset({dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128})
_BARE = frozenset({np.ndarray, *[dtype.type for dtype in _DTYPES]})


class _Part:
    """The gradient of a read: zeros, but for `values` in the window of `op`."""

    __slots__ = ("values", "op", "starts", "spec")

    def __init__(self, values: Any, op: Op, starts: Sequence[Handle], spec: Spec) -> None:
        self.values, self.op, self.starts, self.spec = values, op, starts, spec

    def add_to(self, array: Any) -> Any:
        index, values = window_index(self.op.attrs["window"], array.shape, map(host_value, self.starts)), self.values
        array[index] += values if 1 not in values.shape else values.squeeze()
        return array

    def is_row_of_a_table(self) -> bool:
        """Whether the backend would keep a sum of such gradients sparse."""
        spec = self.spec
        return spec.nbytes >= LARGE_BYTES and self.values.shape == spec.shape[1:] and self.op.attrs["window"][0][1] == 1


class _Rows(list[_Part]):
    """A sum of few rows of a large array."""


class _Sum:
    """An array that nothing else holds."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.array = array


class FlowInterpreter(HostInterpreter):
    """The `Interpreter` of an immediate context that uses the host."""

    def array(self, flow: Any) -> Any:
        kind = type(flow)
        if kind in _BARE:
            return flow
        if kind is _Sum or kind is _Part or kind is _Rows:
            return _owned(flow).array
        return host_value(flow) if isinstance(flow, AbstractTensorHandle) else flow

    def handle(self, flow: Any) -> Any:
        kind, run = type(flow), self._ctx.run
        if kind is _Rows:
            return reduce(lambda x, y: run(ADD, (x, y))[0], map(self.handle, flow))
        if kind is _Part and flow.spec.nbytes >= LARGE_BYTES_ON_HOST:
            spread = op_of("StridedSliceGrad", window=flow.op.attrs["window"], shape=flow.spec.shape)
            return run(spread, (super().handle(flow.values), *flow.starts))[0]
        return flow if flow is None or isinstance(flow, AbstractTensorHandle) else super().handle(self.array(flow))

    def as_flows(self, gradients: Any) -> Sequence[Any]:
        """A large array that a rule has just made can take the others of its sum, which saves making a third."""
        for at in range(len(gradients)):
            if _is_large_and_whole(gradients[at]) and is_unshared(gradients, at, "host"):
                gradients[at] = _Sum(gradients[at].host)
                gradients[at].array.setflags(write=True)
        return gradients  # type: ignore[no-any-return]

    def add(self, x: Any, y: Any) -> Any:
        left, right = type(x), type(y)
        if left is _Sum and right is _Part:
            y.add_to(x.array)
            return x
        if left in _BARE and right in _BARE:
            return x + y
        if left is _Part and right is _Part and x.is_row_of_a_table():
            x, left = _Rows([x]), _Rows
        if left is _Rows and right is _Part and y.is_row_of_a_table() and 2 * len(x) < y.spec.shape[0]:
            x.append(y)
            return x
        if not (_is_on_host(x) and _is_on_host(y)):
            return None
        if right is _Sum or left is _Part or left is _Rows:
            x, y, left, right = y, x, right, left
        if right is _Part or right is _Rows:
            total = _owned(x)
            for part in y if right is _Rows else (y,):
                part.add_to(total.array)
            return total
        if left is _Sum:
            x.array += self.array(y)
            return x
        found = self.array(x) + self.array(y)
        return _Sum(found) if found.ndim else found

    def window_step(self, op: Op, specs: Sequence[Spec], starts: Sequence[Handle], flow: Any) -> Sequence[Any] | None:
        whole = specs[0]
        if whole.dtype not in _DTYPES or not whole.ndim or not _is_on_host(flow):
            return None
        if op.type == "StridedSlice":
            values, counts = self.array(flow), op.attrs["window"]
            is_plain = values.ndim < 2 and sum([count != 1 for _, count, _ in counts]) < 2
            if not is_plain and [n for _, n, _ in counts if n != 1] != [n for n in values.shape if n != 1]:
                return None
            return (_Part(values, op, starts, whole),)
        total, shape, given = _owned(flow), op.attrs["shape"], specs[1].shape
        index = window_index(op.attrs["window"], whole.shape, map(host_value, starts))
        values = total.array[index]
        if shape:
            values = np.array(values).reshape(shape)
        total.array[index] = 0
        if given != shape:
            padded = (1,) * (len(shape) - len(given)) + given
            values = values.sum(tuple([at for at, size in enumerate(padded) if size == 1])).reshape(given)
        return total, values


def _is_large_and_whole(handle: Any) -> bool:
    if type(handle) is not ImmediateHandle or handle.spec.nbytes < LARGE_BYTES_ON_HOST or not _is_on_host(handle):
        return False
    return handle.device is None and handle.host.base is None and handle.host.flags.c_contiguous


def _is_on_host(flow: Any) -> bool:
    """Others are best left to the backend, which keeps them sparse or changes them in place itself."""
    return not isinstance(flow, AbstractTensorHandle) or (
        getattr(flow, "host", None) is not None and flow.spec.dtype in _DTYPES
    )


def _owned(flow: Any) -> _Sum:
    kind = type(flow)
    if kind is _Sum:
        return flow  # type: ignore[no-any-return]
    if kind is _Part or kind is _Rows:
        parts = flow if kind is _Rows else (flow,)
        array = np.zeros(parts[0].spec.shape, parts[0].spec.dtype)
        for part in parts:
            part.add_to(array)
        return _Sum(array)
    return _Sum(np.array(host_value(flow) if isinstance(flow, AbstractTensorHandle) else flow, order="C"))
