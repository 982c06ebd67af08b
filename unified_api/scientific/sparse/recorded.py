"""A sparse matrix whose values are recorded or traced. Its structure is plain, and SciPy's own code works on that."""

from __future__ import annotations

import bisect
import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from unified_api.core import dtypes
from unified_api.core.context import current_context
from unified_api.core.errors import UnimplementedError, bad_value
from unified_api.core.handle import NDArray
from unified_api.ops.convert import cast, promote
from unified_api.ops.creation import zeros
from unified_api.ops.indexing.indexing import segment_sum, take
from unified_api.ops.manipulation import concat, reshape
from unified_api.ops.ndarray import shadows
from unified_api.ops.ndarray.arithmetic import numpy_value
from unified_api.ops.ndarray.array import Array, array_of
from unified_api.ops.protocols.numpy_functions import RecordedValueError
from unified_api.ops.sparse import SparseMatrix, sparse_matmul
from unified_api.ops.tensor import Tensor, box
from unified_api.scientific.operands import as_numpy_would, mapped, value_of
from unified_api.scientific.sparse.dense_matrix import DenseMatrix

_STRUCTURE = frozenset({
    "blocksize", "col", "coords", "format", "get_shape", "getformat", "getnnz", "has_canonical_format",
    "has_sorted_indices", "indices", "indptr", "ndim", "nnz", "offsets", "row", "shape", "size",
})  # fmt: skip
_MOVING = frozenset({
    "asformat", "copy", "diagonal", "getcol", "getrow", "reshape", "sorted_indices", "tobsr", "tocoo", "tocsc",
    "tocsr", "todia", "todok", "tolil", "transpose",
})  # fmt: skip


def is_sparse(value: Any) -> bool:
    return isinstance(value, RecordedSparse) or bool(sparse.issparse(value))


def stored_values(matrix: Any) -> Any:
    """Followed code may have written recorded values into the `data` of one of SciPy's own matrices."""
    return shadows.current(vars(matrix).get("data"))


def shares_values(first: Any, second: Any) -> bool:
    """Whether SciPy has given these two matrices one array of values, as it does for a transpose."""
    arrays = [vars(x).get("data") for x in (first, second)]
    return all(x is not None for x in arrays) and np.may_share_memory(*arrays)


def _like(model: Any, listed: Any, format: str) -> Any:
    """A matrix of SciPy's in this format: a `spmatrix` if the model is one, and else a sparse array."""
    return (sparse.coo_matrix if sparse.isspmatrix(model) else sparse.coo_array)(listed).asformat(format)


class RecordedSparse:
    """It has the interface of SciPy's sparse matrices and arrays, and is never made dense unless that is asked for.

    `places` is a matrix of SciPy's with the same structure. Each entry there says which of the values it stands for,
    counting from 1; so whatever only moves entries is done by SciPy itself, on `places`.
    """

    # NumPy leaves its operators to this class.
    __array_ufunc__ = None

    def __init__(self, places: Any, parts: Sequence[Tensor], *, shares: bool = False) -> None:
        """With `shares`, a write into one of the parts, if it stands for an ndarray, changes this matrix."""
        # The values are these vectors end to end. A write adds one, and so costs only what it writes.
        self.places, self._parts = places, [x if shares and type(x) is Array else array_of(x.handle) for x in parts]
        self._ends = np.cumsum([0, *[part.size for part in parts]]).tolist()
        self.dtype = functools.reduce(dtypes.promote, [part.dtype for part in parts])
        # Whether another matrix, such as a transpose, has the same values. They are then one part, in order.
        self.is_shared = shares
        self._listing: tuple[NDArray, NDArray, NDArray | None] | None = None

    @staticmethod
    def of(matrix: Any) -> RecordedSparse:
        if isinstance(matrix, RecordedSparse):
            return matrix
        if isinstance(values := stored_values(matrix), Tensor):
            places = copy.copy(matrix)
            places.data = np.arange(1, values.size + 1).reshape(values.shape)
            return RecordedSparse(places.copy(), [reshape(values, (-1,))])
        listed = matrix.tocoo()
        return RecordedSparse.summed(as_numpy_would(listed.data), listed.row, listed.col, matrix, matrix.format)

    @staticmethod
    def summed(
        values: Tensor, rows: NDArray, columns: NDArray, model: Any, format: str, shape: Any = None
    ) -> RecordedSparse:
        """From entries, of which those at one place are added up."""
        shape = shape or model.shape
        if len(shape) != 2:
            raise UnimplementedError(f"A sparse array with recorded values has two axes; got shape {shape}.")
        keys, slots = np.unique(rows.astype(np.int64) * shape[1] + columns, return_inverse=True)
        places = sparse.coo_array((np.arange(1, len(keys) + 1), np.divmod(keys, max(shape[1], 1))), shape)
        if not np.array_equal(slots, np.arange(len(slots))):
            values = segment_sum(values, slots, len(keys))
        return RecordedSparse(_like(model, places, format), [values])

    def gathered(self, places: NDArray) -> Tensor:
        """The values at these places, and zero where the place is 0."""
        flat = np.ravel(places).astype(np.int64)
        # To search the list as an array would make each step of an assembly cost as much as all the earlier ones.
        is_few = 20 * flat.size < len(self._ends)
        owners = (
            np.array(
                [bisect.bisect_left(self._ends, at) for at in flat] if is_few else np.searchsorted(self._ends, flat),
                int,
            )
            - 1
        )
        used = np.unique(owners[flat > 0]).tolist()
        parts = [cast(self._parts[at], self.dtype) for at in used]
        if not (flat.size and flat.all()):
            parts, used = [zeros(1, dtype=self.dtype), *parts], [-1, *used]
        starts = np.cumsum([0, *[part.size for part in parts[:-1]]]) - [
            self._ends[at] + 1 if at >= 0 else 0 for at in used
        ]
        found = take(concat(parts) if len(parts) > 1 else parts[0], flat + starts[np.searchsorted(used, owners)], 0)
        return reshape(found, np.shape(places))

    def entries(self) -> tuple[Tensor, NDArray, NDArray]:
        """The values, rows and columns. The products of a loop, all of which a tape keeps, share them if they can."""
        if self._listing is None:
            listed = self.places.tocoo()
            is_whole = len(self._parts) == 1 and np.array_equal(listed.data, np.arange(1, self._ends[-1] + 1))
            rows, columns = [dtypes.to_numpy(x, dtypes.int32) for x in (listed.row, listed.col)]
            self._listing = rows, columns, None if is_whole else listed.data.copy()
        rows, columns, order = self._listing
        return box(self._parts[0].handle) if order is None else self.gathered(order), rows, columns

    def operand(self, dtype: dtypes.DType) -> SparseMatrix:
        values, rows, columns = self.entries()
        adopt, shape = current_context().adopt, self.shape if self.ndim == 2 else (1, self.shape[0])
        return SparseMatrix(cast(values, dtype), box(adopt(rows)), box(adopt(columns)), shape)

    def tensors(self) -> list[Tensor]:
        return list(self._parts)

    def plain(self) -> Any:
        """SciPy's matrix of the same values. No gradient passes through it."""
        values, rows, columns = self.entries()
        return _like(
            self.places, sparse.coo_array((np.array(value_of(values)), (rows, columns)), self.shape), self.format
        )

    def distinct(self) -> RecordedSparse:
        """The same matrix with one entry at each place, since SciPy would add up the numbers of two."""
        if getattr(self.places, "has_canonical_format", True):
            return self
        return RecordedSparse.summed(*self.entries(), self.places, self.format)

    def _moved(self, move: Callable[[Any], Any], may_add: bool = True) -> Any:
        source = self.distinct() if may_add else self
        places = move(source.places)
        if places is self.places:
            return self
        if not sparse.issparse(places):
            return source._dense(source.gathered(places), isinstance(places, np.matrix))
        # SciPy's result may share its arrays with the original, whose numbers a write would change.
        if (may_add and places.nnz < len(source._parts)) or places.ndim == 1:
            return source._compact(places)
        if not shares_values(places, self.places):
            return RecordedSparse(places.copy(), source._parts)
        self._put_in_order()
        self.is_shared = True
        return RecordedSparse(move(self.places).copy(), self._parts, shares=True)

    def _dense(self, result: Tensor, is_matrix: bool = True) -> Any:
        """A dense result, of the kind that SciPy's would be."""
        if is_matrix and result.ndim == 2 and sparse.isspmatrix(self.places):
            return DenseMatrix(result.handle)
        return numpy_value(result.handle)

    def _compact(self, places: Any) -> Any:
        """A small piece of a matrix that has had many writes, or a sparse vector."""
        listed = places.tocoo(copy=True)
        values, listed.data = self.gathered(listed.data), np.arange(1, listed.nnz + 1)
        return RecordedSparse(listed.asformat(places.format), [values])

    def _mapped(self, function: Callable[[Tensor], Any]) -> RecordedSparse:
        """For a function that leaves zero as it is."""
        source = self.distinct()
        whole = source._compact(source.places) if len(source._parts) > 1 else source
        return RecordedSparse(whole.places.copy(), [function(whole._parts[0])])

    def _become(self, other: RecordedSparse) -> RecordedSparse:
        vars(self).update(vars(other))
        return self

    def __getattr__(self, name: str) -> Any:
        if name in _STRUCTURE:
            return getattr(self.places, name)
        if name in _MOVING:
            may_add = name not in ("copy", "transpose", f"to{self.format}")
            return lambda *args, **kwargs: self._moved(operator.methodcaller(name, *args, **kwargs), may_add)
        raise AttributeError(
            f"A sparse matrix with recorded values has no {name!r}. Work on its .data, or leave the tape with .plain()."
        )

    def __repr__(self) -> str:
        return f"<sparse {self.format} matrix of shape {self.shape}, with {self.nnz} recorded {self.dtype} values>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray:
        """One opaque object, as for SciPy's own, which makes those leave their operators to this class."""
        if dtype not in (None, object):
            raise RecordedValueError(
                "This sparse matrix has recorded values; use .toarray(), or leave the tape with .plain()."
            )
        return np.empty((), object)

    @property
    def data(self) -> Tensor:
        """Writing into it changes the matrix."""
        if self.format in ("lil", "dok"):
            raise UnimplementedError(
                f"In the {self.format} format, recorded values have no .data; call .tocsr() first."
            )
        self._put_in_order()
        return self._parts[0].reshape(self.places.data.shape)

    @data.setter
    def data(self, values: Any) -> None:
        values, places = as_numpy_would(values), self.places.copy()
        if values.shape != places.data.shape:
            raise bad_value(f"the data must have shape {places.data.shape}; got {values.shape}.")
        places.data = np.arange(1, values.size + 1).reshape(values.shape)
        self._become(RecordedSparse(places, [reshape(values, (-1,))]))

    def _put_in_order(self) -> None:
        """Makes the values one part, in the order of SciPy's `data`."""
        places = self.places.data
        in_order = np.arange(1, places.size + 1).reshape(places.shape)
        if len(self._parts) > 1 or self._ends[-1] != places.size or not np.array_equal(places, in_order):
            self.data = self.gathered(places)

    def __getitem__(self, index: Any) -> Any:
        return self._moved(operator.itemgetter(mapped(value_of, index)))

    def _written(self, write: Callable[[Any, Any], None], value: Any) -> None:
        self._become(self.distinct())._listing = None
        if not (self.is_shared and self.format in ("csr", "csc")):
            return self._append(write, value)
        # As in SciPy, entries that are there change in the shared values, and a new one ends the sharing.
        changed = RecordedSparse(self.places.copy(), self._parts)
        changed._append(write, value)
        listed = self.places.tocoo()
        now = np.ravel(changed.places[listed.coords]) if listed.nnz else listed.data
        is_new = now != listed.data
        self._parts[0][listed.data[is_new] - 1] = changed.gathered(now[is_new])
        if changed.nnz != self.nnz:
            self._become(changed)

    def _append(self, write: Callable[[Any, Any], None], value: Any) -> None:
        """`write(self.places, numbers)` puts the numbers of the new values where they belong."""
        if not isinstance(value, Tensor) and np.ndim(value) == 0 and not is_sparse(value) and value == 0:
            return write(self.places, 0)
        start = self._ends[-1]
        if is_sparse(value):
            values, rows, columns = RecordedSparse.of(value).distinct().entries()
            places = sparse.coo_array((np.arange(values.size) + start + 1, (rows, columns)), value.shape).tocsr()
        else:
            values = as_numpy_would(value)
            places = (np.arange(values.size) + start + 1).reshape(values.shape)[()]
        write(self.places, places)
        self._parts.append(array_of(cast(reshape(values, (-1,)), self.dtype).handle))
        self._ends.append(start + values.size)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._written(lambda places, numbers: operator.setitem(places, mapped(value_of, index), numbers), value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        self._written(lambda places, numbers: places.setdiag(numbers, k), values)

    def sum_duplicates(self) -> None:
        self._become(self.distinct())

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """A recorded value that is zero stays, since it has a gradient."""

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def real(self) -> RecordedSparse:
        return self._mapped(lambda x: x.real)

    @property
    def imag(self) -> RecordedSparse:
        return self._mapped(lambda x: x.imag)

    def conj(self, copy: bool = True) -> RecordedSparse:
        return self._mapped(lambda x: x.conj())

    conjugate = conj

    def astype(self, dtype: Any, casting: str = "unsafe", copy: bool = True) -> RecordedSparse:
        return self._mapped(lambda x: cast(x, np.dtype(dtype)))

    def power(self, n: Any) -> RecordedSparse:
        if np.ndim(n) or (not isinstance(n, Tensor) and n == 0):
            raise bad_value("the power of a sparse matrix's entries must be one number, and not zero.")
        return self._mapped(lambda x: x**n)

    def __neg__(self) -> RecordedSparse:
        return self._mapped(operator.neg)

    def __abs__(self) -> RecordedSparse:
        return self._mapped(abs)

    def toarray(self) -> Any:
        values, rows, columns = self.entries()
        flat = segment_sum(values, rows.astype(np.int64) * self.shape[-1] + columns, int(np.prod(self.shape)))
        return numpy_value(reshape(flat, self.shape).handle)

    def todense(self) -> Any:
        return self._dense(self.toarray())

    def sum(self, axis: int | None = None) -> Any:
        values, rows, columns = self.entries()
        if axis is None or self.ndim == 1:
            return self._dense(values.sum())
        kept = 1 - np.lib.array_utils.normalize_axis_index(axis, 2)
        sums = segment_sum(values, (rows, columns)[kept], self.shape[kept])
        return self._dense(sums if not sparse.isspmatrix(self.places) else sums[None] if kept else sums[:, None])

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / int(np.prod(self.shape) if axis is None else self.shape[axis])

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def _result_format(self) -> str:
        return str(self.format) if self.format in ("csc", "bsr") else "csr"

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            if np.ndim(other):
                return self._dense(self.toarray() + as_numpy_would(other))
            if isinstance(other, Tensor) or other != 0:
                raise UnimplementedError("Adding a number to a sparse matrix would make it dense; use .toarray().")
            return self.copy()
        if other.shape != self.shape:
            raise bad_value(f"inconsistent shapes: {self.shape} and {other.shape}.")
        own, theirs = self.entries(), RecordedSparse.of(other).entries()
        joined = concat(promote(own[0], theirs[0])), np.append(own[1], theirs[1]), np.append(own[2], theirs[2])
        return RecordedSparse.summed(*joined, self.places, self._result_format())

    def __radd__(self, other: Any) -> Any:
        return RecordedSparse.of(other) + self if is_sparse(other) else self + other

    def __sub__(self, other: Any) -> Any:
        return self + -(other if is_sparse(other) or not np.ndim(other) else as_numpy_would(other))

    def __rsub__(self, other: Any) -> Any:
        return (-self).__radd__(other)

    def multiply(self, other: Any) -> RecordedSparse:
        """Elementwise. The other operand may be broadcast."""
        if not is_sparse(other) and not np.ndim(other):
            return self._mapped(lambda x: x * other)
        if np.broadcast_shapes(self.shape, np.shape(other)) != self.shape:
            raise bad_value(f"a factor of shape {np.shape(other)} must broadcast to the matrix's {self.shape}.")
        values, rows, columns = self.entries()
        factor: Any = RecordedSparse.of(other).tocsr() if is_sparse(other) else as_numpy_would(other)
        factor = factor if is_sparse(other) else reshape(factor, (1,) * (2 - factor.ndim) + factor.shape)
        at = rows % factor.shape[0], columns % factor.shape[1]
        factors = (
            factor.gathered(np.ravel(factor.places[at]) if len(rows) else rows) if is_sparse(other) else factor[at]
        )
        return RecordedSparse.summed(
            values * factors, rows, columns, self.places, self._result_format(), (1, *self.shape)[-2:]
        )

    def _is_product(self, other: Any) -> bool:
        return bool(sparse.isspmatrix(self.places)) and (is_sparse(other) or np.ndim(other) > 0)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_product(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return RecordedSparse.of(other) * self
        return self.__rmatmul__(other) if self._is_product(other) else self.multiply(other)

    def __truediv__(self, other: Any) -> Any:
        if is_sparse(other):
            return NotImplemented
        return self.multiply(1 / as_numpy_would(other)) if np.ndim(other) else self._mapped(lambda x: x / other)

    def _scaled(self, in_place: Callable[[Any, Any], Any], factor: Any) -> RecordedSparse:
        for part in self._parts:
            in_place(part, factor)
        return self

    def __imul__(self, other: Any) -> Any:
        return NotImplemented if is_sparse(other) or np.ndim(other) else self._scaled(operator.imul, other)

    def __itruediv__(self, other: Any) -> Any:
        return NotImplemented if is_sparse(other) or np.ndim(other) else self._scaled(operator.itruediv, other)

    def __iadd__(self, other: Any) -> Any:
        """As in SciPy, only the lil format adds in place."""
        return self._become(as_sparse(self + other, self.places, "lil")) if self.format == "lil" else NotImplemented

    def __isub__(self, other: Any) -> Any:
        return self.__iadd__(-other)

    def dot(self, other: Any) -> Any:
        return self @ other if is_sparse(other) or np.ndim(other) else self * other

    def __matmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._times_sparse(RecordedSparse.of(other))
        x = as_numpy_would(other)
        dtype = dtypes.promote(self.dtype, x.dtype)
        product = sparse_matmul(self.operand(dtype), cast(x, dtype))
        return self._dense(product if self.ndim == 2 else product[0], isinstance(other, np.matrix | DenseMatrix))

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return RecordedSparse.of(other) @ self
        x = as_numpy_would(other)
        return self.T @ x if x.ndim < 2 else (self.T @ x.mT).swapaxes(-1, -2)

    def _times_sparse(self, other: RecordedSparse) -> RecordedSparse:
        """Each entry meets those of one row of the other matrix."""
        if self.ndim != 2 or other.ndim != 2 or self.shape[1] != other.shape[0]:
            raise bad_value(
                f"a product of sparse matrices needs shapes (N, K) and (K, M); got {self.shape} and {other.shape}."
            )
        (values, rows, inner), right = self.entries(), other.tocsr()
        counts = np.diff(right.indptr)[inner]
        mine = np.repeat(np.arange(len(rows)), counts)
        theirs = np.arange(len(mine)) + np.repeat(right.indptr[inner] - (np.cumsum(counts) - counts), counts)
        products = take(values, mine, 0) * right.gathered(right.places.data[theirs])
        shape = self.shape[0], other.shape[1]
        return RecordedSparse.summed(
            products, rows[mine], right.indices[theirs], self.places, self._result_format(), shape
        )


def as_sparse(value: Any, model: Any, format: str) -> RecordedSparse:
    """Of a dense tensor every element is an entry, since one that is zero now has a gradient too."""
    if is_sparse(value):
        source = RecordedSparse.of(value).distinct()
        return RecordedSparse(_like(model, source.places.copy(), format), source.tensors())
    dense = as_numpy_would(value)
    places = np.arange(1, dense.size + 1).reshape(dense.shape)
    return RecordedSparse(_like(model, places, format), [reshape(dense, (-1,))])
