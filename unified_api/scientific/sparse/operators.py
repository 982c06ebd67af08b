"""Operators between a sparse matrix of SciPy's and a tensor."""

from __future__ import annotations

import operator
import weakref
from abc import ABC
from typing import Any, NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.context import current_context
from unified_api.core.dtypes import DType
from unified_api.core.errors import bad_type, bad_value
from unified_api.core.handle import NDArray
from unified_api.ops import elementwise
from unified_api.ops.convert import as_tensor, cast, common_dtype
from unified_api.ops.manipulation import matrix_transpose
from unified_api.ops.ndarray import shadows
from unified_api.ops.protocols.numpy_functions import is_sparse
from unified_api.ops.protocols.stand_ins import staying_loose
from unified_api.ops.sparse import SparseMatrix, sparse_matmul
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.sparse.recorded import RecordedSparse, stored_values

_OPERATORS = {"divide": "truediv", "multiply": "mul", "subtract": "sub"}


class _Entries(NamedTuple):
    """Private copies of a matrix's entries, and of the arrays that they were taken from."""

    owner: weakref.ref[Any]
    stored: list[NDArray]
    entries: list[NDArray]


# By the matrix's id, so that the products of a loop, all of which a tape keeps, share one copy.
_entries: Cache[_Entries] = Cache(64)


def _stored(matrix: Any) -> list[NDArray]:
    names = {"csr": "indices indptr", "csc": "indices indptr", "coo": "row col", "dia": "offsets"}.get(matrix.format)
    return [] if names is None else [np.array(matrix.shape), *[getattr(matrix, x) for x in ("data", *names.split())]]


def constant_operand(matrix: Any, dtype: DType) -> SparseMatrix:
    key, stored = (id(matrix), dtype), _stored(matrix)
    found = _entries.get(key)
    if not (found and found.owner() is matrix and stored and all(map(np.array_equal, stored, found.stored))):
        listed = matrix.tocoo()
        kinds = (dtype, dtypes.int32, dtypes.int32)
        entries = list(map(dtypes.to_numpy, (listed.data, listed.row, listed.col), kinds))
        owner = weakref.ref(matrix, lambda _, pop=_entries.pop: pop(key, None))  # type: ignore[misc]
        found = _entries.put(key, _Entries(owner, [x.copy() for x in stored], entries))
    values, rows, columns = [box(current_context().adopt(x)) for x in found.entries]
    return SparseMatrix(values, rows, columns, matrix.shape if matrix.ndim == 2 else (1, matrix.shape[0]))


def _operands(matrix: Any, x: Any) -> tuple[SparseMatrix, Tensor]:
    """As for any operator, a float64 matrix does not widen a tensor."""
    if matrix.ndim > 2:
        raise bad_value(f"a sparse array may have one axis or two; got shape {matrix.shape}.")
    x = x if isinstance(x, Tensor) else as_tensor(x)
    dtype = common_dtype([x, np.empty(0, matrix.dtype)])
    return constant_operand(matrix, dtype), cast(as_tensor(x), dtype)


def _product(x1: Any, x2: Any) -> Tensor:
    if is_sparse(x1):
        y = sparse_matmul(*_operands(x1, x2))
        return y if x1.ndim == 2 else y[0] if y.ndim == 1 else y[..., 0, :]
    matrix, x = _operands(x2, x1)
    matrix = matrix.transposed() if x2.ndim == 2 else matrix
    y = sparse_matmul(matrix, x) if x.ndim < 2 else matrix_transpose(sparse_matmul(matrix, matrix_transpose(x)))
    return y if x2.ndim == 2 else y[..., 0]


def sparse_operator(name: str, x1: Any, x2: Any) -> Any:
    """An operator between a sparse matrix and a live tensor."""
    from scipy.sparse import isspmatrix

    matrix, x = (x1, x2) if is_sparse(x1) else (x2, x1)
    if isinstance(stored_values(matrix), Tensor):
        return getattr(operator, _OPERATORS.get(name, name))(
            *[RecordedSparse.of(y) if y is matrix else y for y in (x1, x2)]
        )
    if name == "matmul" or (name == "multiply" and isspmatrix(matrix) and x.ndim):
        return staying_loose(_product)(x1, x2)
    if name in ("add", "subtract") and x.ndim:
        return staying_loose(getattr(elementwise, name))(*[y.toarray() if y is matrix else y for y in (x1, x2)])
    if name in ("multiply", "divide") and (x1 is matrix or name == "multiply"):
        return RecordedSparse.of(matrix).multiply(x) if name == "multiply" else RecordedSparse.of(matrix) / x
    raise bad_type(f"{name} of a sparse matrix and a recorded or traced tensor would be dense; use S.toarray().")


def current_sparse(matrix: Any) -> Any:
    """One of SciPy's matrices, or for reading, one of ours if recorded values have been written into its `data`."""
    return RecordedSparse.of(matrix) if isinstance(stored_values(matrix), Tensor) else matrix


class _OnAbstractBase(ABC):  # noqa: B024
    """Python changes an object's class only to one of the same layout, and this is that of SciPy's sparse arrays."""


class _RecordedArray(_OnAbstractBase, RecordedSparse):
    pass


def start_recording(matrix: Any) -> None:
    """Turns one of SciPy's matrices, into which followed code is about to write a recorded value, into one of ours."""
    if matrix.format == "dok" or isinstance(matrix, RecordedSparse):  # the first is a dict, whose class cannot change
        return
    owner, has_shadow = None, isinstance(stored_values(matrix), Tensor)
    if matrix.format in ("csr", "csc") and matrix.nnz and shadows.can_shadow(matrix.data):
        # A transpose may have the same array of values, and then sees the writes in its shadow.
        if not has_shadow:
            matrix.sort_indices()
        values, owner = shadows.shadowed(matrix.data), weakref.ref(shadows.owner_of(matrix.data))
        recorded = RecordedSparse(RecordedSparse.of(matrix).places, [values], shares=True)
    else:
        recorded = RecordedSparse.of(matrix)
    try:
        matrix.__class__ = RecordedSparse
    except TypeError:
        matrix.__class__ = _RecordedArray
    matrix.__dict__ = vars(recorded)
    matrix.is_shared = owner is not None and (has_shadow or owner() is not None)
