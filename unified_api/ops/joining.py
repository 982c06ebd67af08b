"""Joining tensors and taking them apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from unified_api.core.errors import bad_type, bad_value
from unified_api.core.op import op_of
from unified_api.ops.arguments import as_int, as_ints, one_axis
from unified_api.ops.convert import ArrayLike, apply, apply_multiple, as_tensor, promote
from unified_api.ops.indexing.slicing import narrow
from unified_api.ops.protocols.parts import parts_of
from unified_api.ops.tensor import Tensor, WeakTensor, box

# Compiling an op takes time in step with its inputs and outputs, so long lists go in groups that share one kernel.
_GROUP = 64


def _promoted(arrays: Sequence[ArrayLike]) -> list[Tensor]:
    if not hasattr(arrays, "__iter__"):
        raise bad_type(f"expected a list of arrays; got {arrays!r}.")
    return promote(*arrays)


def _join(op_type: str, tensors: Sequence[Tensor], axis: int) -> Tensor:
    op = op_of(op_type, axis=axis)
    if len(tensors) <= _GROUP:
        return apply(op, *tensors)
    return _join("ConcatV2", [apply(op, *tensors[at : at + _GROUP]) for at in range(0, len(tensors), _GROUP)], axis)


def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Tensor:
    """Joins `arrays` of one shape along a new `axis`.

    >>> ua.stack([[1, 2], [3, 4]], axis=1)
    Tensor([[1, 3],
            [2, 4]], dtype=int32)
    """
    tensors = _promoted(arrays)
    return _join("Pack", tensors, one_axis(axis, tensors[0].ndim + 1))


def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """Joins `arrays` along an `axis` that they have; with `axis=None`, flattened.

    >>> ua.concat([[1, 2], [3]])
    Tensor([1, 2, 3], dtype=int32)
    """
    tensors = _promoted(arrays)
    if axis is None:
        tensors, axis = [apply(op_of("Reshape", shape=(x.size,)), x) for x in tensors], 0
    if not (rank := tensors[0].ndim):
        raise bad_value("0-d tensors have no axis to be joined along; use ua.stack.")
    return _join("ConcatV2", tensors, one_axis(axis, rank))


def concatenate(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """NumPy's spelling of `concat`: joins `arrays` along an `axis` that they have.

    >>> ua.concatenate([[1, 2], [3]])
    Tensor([1, 2, 3], dtype=int32)
    """
    return concat(arrays, axis=axis)


def _pieces(x: Tensor, sizes: Sequence[int], axis: int) -> Iterator[Tensor]:
    """Cuts in levels: no op has more than a group of outputs, and the gradient joins an element once a level."""
    if len(sizes) <= _GROUP:
        yield from apply_multiple(op_of("Split", sizes=tuple(sizes), axis=axis), x)
        return
    runs = [sizes[at : at + _GROUP] for at in range(0, len(sizes), _GROUP)]
    for part, run in zip(_pieces(x, [sum(run) for run in runs], axis), runs, strict=True):
        yield from _pieces(part, run, axis)


def _slices(x: Tensor, axis: int) -> Iterator[Tensor]:
    op, size = op_of("Unpack", axis=axis), x.shape[axis]
    sizes = [min(_GROUP, size - start) for start in range(0, size, _GROUP)]
    for part in _pieces(x, sizes, axis) if size > _GROUP else [x] * len(sizes):
        yield from apply_multiple(op, part)


def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along `axis`.

    >>> ua.unstack([1, 2])
    (Tensor(1, dtype=int32), Tensor(2, dtype=int32))
    """
    whole, x = x, as_tensor(x)
    return tuple(parts_of(whole, list(_slices(x, one_axis(axis, x.ndim)))))


def iterate(x: Tensor, /) -> Iterator[Tensor]:
    """The slices along the first axis, of the value that `x` has now."""
    if not x.ndim:
        raise bad_type("a 0-d tensor cannot be iterated; read its value with .item().")
    return _slices(WeakTensor(x.handle) if type(x) is WeakTensor else box(x.handle), 0)


def split(x: ArrayLike, /, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cuts `x` along `axis`: into `indices_or_sections` equal parts or, if that is a sequence, before each index in it.

    >>> ua.split([1, 2, 3], [1])
    [Tensor([1], dtype=int32), Tensor([2, 3], dtype=int32)]
    """
    whole, x = x, as_tensor(x)
    shape = x.shape
    axis = one_axis(axis, len(shape))
    size = shape[axis]
    if type(count := indices_or_sections) is int and 0 < count <= _GROUP and not size % count:
        return parts_of(whole, apply_multiple(op_of("Split", sizes=(size // count,) * count, axis=axis), x))
    if isinstance(indices_or_sections, Sequence) or getattr(indices_or_sections, "ndim", 0) > 0:
        cuts = itertools.pairwise([0, *as_ints(indices_or_sections, "an index"), size])
        parts = [range(size)[start:stop] for start, stop in cuts]
    else:
        count = as_int(indices_or_sections, "the number of sections")
        if count <= 0 or size % count:
            raise bad_value(f"an axis of size {size} has no {count} equal parts; pass the indices to cut at.")
        parts = [range(at * size // count, (at + 1) * size // count) for at in range(count)]
    sizes = tuple([len(part) for part in parts])
    # Indices that go backwards give parts that overlap.
    if sum(sizes) != size:
        return parts_of(whole, [narrow(x, axis, part.start, len(part)) for part in parts])
    return parts_of(whole, list(_pieces(x, sizes, axis)))
