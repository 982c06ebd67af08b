"""The dense results of a `spmatrix`, which in SciPy are of the class `np.matrix`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from unified_api.ops.ndarray.array import array_of
from unified_api.ops.protocols.numpy_functions import UnsupportedCallError
from unified_api.ops.tensor import Tensor


class DenseMatrix(Tensor):
    """It can be converted, added and scaled. What `np.matrix` does differently from an array raises."""

    __slots__ = ()
    __array_priority__ = Tensor.__array_priority__ + 1

    @property
    def A(self) -> Any:
        return array_of(self.handle)

    @property
    def A1(self) -> Any:
        return self.A.ravel()

    @property
    def T(self) -> Any:
        return DenseMatrix(self.A.T.handle)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or (ufunc is np.multiply and all(map(np.ndim, inputs))):
            return _refuse()
        return DenseMatrix(ufunc(*[x.A if isinstance(x, DenseMatrix) else x for x in inputs]).handle)


def _refuse(*args: Any, **kwargs: Any) -> Any:
    raise UnsupportedCallError(
        "In SciPy this result of a sparse matrix is an np.matrix, whose products and indexing cannot be recorded. "
        "Convert it with np.asarray, or use a sparse array such as csr_array."
    )


def _operator(ufunc: np.ufunc, is_reflected: bool) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.__array_ufunc__(
        ufunc, "__call__", *((other, self) if is_reflected else (self, other))
    )


for _name, _ufunc in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}.items():
    setattr(DenseMatrix, f"__{_name}__", _operator(_ufunc, False))
    setattr(DenseMatrix, f"__r{_name}__", _operator(_ufunc, True))
for _name in "__getitem__ __iter__ __matmul__ __pow__ __rmatmul__ dot flatten ravel reshape squeeze".split():  # noqa: SIM905
    setattr(DenseMatrix, _name, _refuse)
