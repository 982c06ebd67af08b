"""The constructors of `scipy.sparse`. Each gives SciPy's own matrix unless a value is recorded or traced."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from unified_api.ops.manipulation import reshape
from unified_api.ops.ndarray.array import Array
from unified_api.ops.protocols.numpy_functions import holds_live
from unified_api.ops.tensor import Tensor
from unified_api.scientific.operands import as_numpy_would, mapped, on_values, value_of
from unified_api.scientific.solvers.calls import SciPyCall
from unified_api.scientific.sparse.recorded import RecordedSparse, as_sparse, is_sparse, stored_values


def holds_recorded(value: Any) -> bool:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        return any(map(holds_recorded, value))
    return isinstance(value, RecordedSparse) or holds_live([stored_values(value) if is_sparse(value) else value])


def _with_dtype(matrix: RecordedSparse, dtype: Any) -> RecordedSparse:
    return matrix if dtype is None or matrix.dtype == dtype else matrix.astype(dtype)


def construct(call: SciPyCall) -> Any:
    """Any of the classes."""
    kind, given, dtype = call.original, call.pop("arg1"), call["dtype"]
    if not holds_recorded(given):
        return on_values(kind, (given,), dict(call))
    model, format = kind((1, 1)), call.name[:3]
    if not isinstance(given, tuple):
        if isinstance(given, RecordedSparse) and given.format == format:
            matrix = RecordedSparse(kind(given.places, copy=True), given.tensors(), shares=not call["copy"])
        else:
            matrix = as_sparse(given, model, format)
        return _with_dtype(matrix if call["shape"] is None else matrix.reshape(call["shape"]), dtype)
    values, *structure = given
    values, structure = values if type(values) is Array else as_numpy_would(values), mapped(value_of, structure)
    places = np.arange(1, values.size + 1).reshape(values.shape)
    if len(structure) == 1 and format in ("csr", "csc", "bsr") and len(structure[0]) == 2:
        listed = sparse.coo_array((places, *structure), call["shape"])
        return _with_dtype(RecordedSparse.summed(values, listed.row, listed.col, model, format, listed.shape), dtype)
    options = {**call, "dtype": None, "copy": True}
    matrix = RecordedSparse(kind((places, *structure), **options), [values.reshape(-1)], shares=not call["copy"])
    return _with_dtype(matrix, dtype)


def rearrange(call: SciPyCall) -> Any:
    """For a function that only moves the values in its first argument: SciPy's own is run on their places."""
    given, parts = call[call.first], list[Tensor]()
    if not holds_recorded(given):
        return on_values(call.original, (), dict(call))

    def numbered(value: Any) -> Any:
        start = sum(part.size for part in parts)
        if is_sparse(value):
            source = RecordedSparse.of(value).distinct()
            listed = source.places.tocoo(copy=True)
            parts.append(source.gathered(listed.data))
            listed.data = np.arange(listed.nnz) + start + 1
            return listed.asformat(source.format)
        if value is None:
            return None
        if isinstance(value, list | tuple | np.ndarray) and not _is_dense(value):
            return list(map(numbered, value))
        dense = as_numpy_would(value)
        parts.append(reshape(dense, (-1,)))
        return np.arange(dense.size).reshape(dense.shape) + start + 1

    dtype, options = call["dtype"], mapped(value_of, {name: x for name, x in call.items() if name != call.first})
    if "dtype" in call.parameters:
        options["dtype"] = np.int64
    matrix = RecordedSparse(call.original(numbered(given), **options), parts)
    return _with_dtype(matrix, dtype if isinstance(dtype, str | type | np.dtype) else None)


def _is_dense(value: Any) -> bool:
    """Whether it is one array, and not a list of blocks or of diagonals."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype != object)
    return all(x is not None and not is_sparse(x) and not isinstance(x, list | tuple) and not np.ndim(x) for x in value)


def kron(call: SciPyCall) -> Any:
    if not holds_recorded([call["A"], call["B"]]):
        return on_values(call.original, (), dict(call))
    a, b = [
        x if is_sparse(x) else as_sparse(x, None, "coo") if holds_live([x]) else sparse.coo_matrix(mapped(value_of, x))
        for x in (call["A"], call["B"])
    ]
    a, b = RecordedSparse.of(a), RecordedSparse.of(b)
    (left, i, j), (right, k, m) = a.entries(), b.entries()
    rows, columns = np.add.outer(i * np.int64(b.shape[0]), k).ravel(), np.add.outer(j * np.int64(b.shape[1]), m).ravel()
    # It is a sparse array if either sparse operand is one.
    kinds = [RecordedSparse.of(x).places for x in (call["A"], call["B"]) if is_sparse(x)]
    model = next((x for x in kinds if not sparse.isspmatrix(x)), sparse.coo_matrix((1, 1)))
    shape = a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]
    return RecordedSparse.summed(
        reshape(left[:, None] * right, (-1,)), rows, columns, model, call["format"] or "coo", shape
    )


def ask_kind(call: SciPyCall) -> Any:
    """`issparse` and its kin."""
    return call.original(call["x"].places if isinstance(call["x"], RecordedSparse) else call["x"])
