"""Padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import IDENTITY, op_of
from unified_api.ops.convert import ArrayLike, apply, as_tensor
from unified_api.ops.indexing.gathering import gather_along
from unified_api.ops.indexing.slicing import position, read_window, storable
from unified_api.ops.tensor import Tensor

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: ArrayLike, /, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = None) -> Tensor:
    """`x` extended at both ends of its axes, as by `numpy.pad`.

    `pad_width` is one number, one pair `(before, after)`, or a pair for each axis; so is `constant_values`,
    which defaults to zero. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".

    >>> ua.pad([1, 2], (1, 2))
    Tensor([0, 1, 2, 0, 0], dtype=int32)
    >>> ua.pad([1, 2, 3], 1, mode="reflect")
    Tensor([2, 1, 2, 3, 2], dtype=int32)
    """
    x = as_tensor(x)
    widths = _widths(pad_width, x.ndim)
    if mode not in _MODES:
        raise bad_value(f"mode must be one of {', '.join(map(repr, _MODES))}; got {mode!r}.")
    if mode == "constant":
        return _pad_with(x, widths, storable(0 if constant_values is None else constant_values, x.dtype))
    if constant_values is not None:
        raise bad_value(f"constant_values goes only with mode 'constant'; got mode {mode!r}.")
    result = apply(IDENTITY, x)
    for axis, (size, width) in enumerate(zip(x.shape, widths, strict=True)):
        if any(width):
            if not size:
                raise bad_value(f"axis {axis} is empty, so only mode 'constant' can pad it; got mode {mode!r}.")
            result = gather_along(result, np.pad(np.arange(size), width, mode), axis)  # type: ignore[call-overload]
    return result


def _require_pairs(name: str, shape: Sequence[int], ndim: int) -> None:
    if len(shape) > 2 or any(own not in (1, size) for own, size in zip(shape[::-1], (2, ndim), strict=False)):
        raise bad_value(f"{name} must be a number, a pair, or a pair for each of {ndim} axes; got shape {shape}.")


def _widths(pad_width: Any, ndim: int) -> tuple[tuple[int, int], ...]:
    if type(pad_width) is int and pad_width >= 0:
        return ((pad_width, pad_width),) * ndim
    given = dtypes.to_numpy(pad_width)
    if not given.size and not ndim:
        return ()
    if not dtypes.is_integer(given.dtype):
        raise bad_type(f"pad_width must hold integers; got {pad_width!r}.")
    _require_pairs("pad_width", given.shape, ndim)
    if (given < 0).any():
        raise bad_value(f"pad_width must not be negative; got {pad_width!r}. To crop, slice the tensor.")
    return tuple([(before, after) for before, after in np.broadcast_to(given, (ndim, 2)).tolist()])


def _pad_with(x: Tensor, widths: tuple[tuple[int, int], ...], values: Tensor) -> Tensor:
    if not values.ndim:
        return apply(op_of("PadV2", paddings=widths), x, values)
    _require_pairs("constant_values", values.shape, x.ndim)
    values, x = apply(op_of("BroadcastTo", shape=(x.ndim, 2)), values), apply(IDENTITY, x)
    for axis, (before, after) in enumerate(widths):
        for side, width in enumerate([(before, 0), (0, after)]):
            value = read_window(values, ((None, 1, 1),) * 2, [position(axis), position(side)], ())
            x = _pad_with(x, tuple([width if at == axis else (0, 0) for at in range(x.ndim)]), value)
    return x
