"""Dropout, embeddings and one-hot encoding."""

from __future__ import annotations

from typing import Any

from unified_api.core import dtypes
from unified_api.core.errors import bad_type, bad_value
from unified_api.ops.arguments import as_int, one_axis
from unified_api.ops.convert import ArrayLike, as_floating, as_tensor, cast, to_handle, widened
from unified_api.ops.creation import arange
from unified_api.ops.indexing.indexing import take
from unified_api.ops.logic import where
from unified_api.ops.manipulation import expand_dims, reshape
from unified_api.ops.random import Generator, default_generator
from unified_api.ops.tensor import Tensor, box


def dropout(x: ArrayLike, rate: ArrayLike, *, generator: Generator | None = None) -> Tensor:
    """Sets each element of `x` to 0 with probability `rate`, and divides the others by `1 - rate`.

    It draws from `generator`, or else the default one. It draws at every rate, 0 included, so that the stream is the
    same when the rate is a run-time value.

    >>> ua.nn.dropout(ua.ones(6), 0.5, generator=ua.random.Generator(0))
    Tensor([0., 0., 2., 0., 0., 0.], dtype=float32)
    """
    is_number = dtypes.scalar_kind(rate) is not None
    if is_number and not 0 <= rate <= 1:
        raise bad_value(f"rate must be a probability, from 0 to 1; got {rate}.")
    if not (generator is None or isinstance(generator, Generator)):
        raise bad_type(f"generator must be a ua.random.Generator; got {generator!r}.")
    x = as_floating(x)
    wide = widened(x)
    if not is_number:
        rate = box(to_handle(rate, dtypes.real_of(wide.dtype)))
    is_dropped = (generator or default_generator()).bernoulli(rate, x.shape)
    kept_share = (1 - float(rate) or 1) if is_number else where(rate == 1, 1, 1 - rate)
    return where(is_dropped, 0, cast(wide / kept_share, x.dtype))


def embedding_lookup(table: ArrayLike, ids: ArrayLike) -> Tensor:
    """`table[ids]`: a row of the table for each of the integers `ids`. Where an id repeats, the gradients add up.

    >>> ua.nn.embedding_lookup([[1.0, 2.0], [3.0, 4.0]], [1, 1, 0])
    Tensor([[3., 4.],
            [3., 4.],
            [1., 2.]], dtype=float32)
    """
    return take(table, ids, axis=0)


def one_hot(x: ArrayLike, num_classes: int, *, dtype: Any = None, axis: int = -1) -> Tensor:
    """Along a new `axis` of size `num_classes`, 1 at the index `x` and 0 elsewhere, in `dtype`.

    As in JAX, an index out of range gives all zeros.

    >>> ua.nn.one_hot([0, 2], 3)
    Tensor([[1., 0., 0.],
            [0., 0., 1.]], dtype=float32)
    """
    x, count = as_tensor(x), as_int(num_classes, "num_classes")
    if not (dtypes.is_integer(x.dtype) or x.dtype is dtypes.bool_):
        raise bad_type(f"the indices must be integers; got {x.dtype}. Convert them with ua.astype.")
    if count < 0:
        raise bad_value(f"num_classes must not be negative; got {count}.")
    axis = one_axis(axis, x.ndim + 1)
    indices = x if x.dtype.itemsize >= 4 else cast(x, dtypes.int32)
    classes = reshape(arange(count, dtype=indices.dtype), (count, *[1] * (x.ndim - axis)))
    return cast(expand_dims(indices, axis) == classes, dtypes.as_dtype(float if dtype is None else dtype))
