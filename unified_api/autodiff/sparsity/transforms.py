"""`sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from unified_api.autodiff.taped_call import of_arguments
from unified_api.autodiff.transforms import grad
from unified_api.core.errors import bad_type
from unified_api.pytrees.trees import is_numeric

if TYPE_CHECKING:
    from unified_api.autodiff.sparsity.evaluation import Memory


def sparse_jacobian(fun: Callable[..., Any], argnums: int | None = None) -> SparseDerivative:
    """A function that gives the Jacobian of `fun` as a `scipy.sparse.csr_array`, of shape (outputs, inputs).

    It is taken by the argument at `argnums`: by default the first that is not a scalar, so that it suits SciPy's
    `least_squares` and `solve_ivp` alike. Argument and result are flattened. The pattern of entries comes from the ops
    that `fun` runs, so one that is zero by chance is stored. It is kept, and found again if `fun` runs other ops or
    uses other indices.

    >>> jacobian = ua.sparse_jacobian(lambda u: u[1:] * u[:-1])
    >>> found = jacobian(ua.asarray([0.0, 2.0, 3.0]))
    >>> found.nnz, found.toarray().tolist(), jacobian.passes
    (4, [[2.0, 0.0, 0.0], [0.0, 3.0, 2.0]], 2)
    """
    return SparseDerivative(fun, argnums, is_second=False)


def sparse_hessian(fun: Callable[..., Any], argnums: int | None = None) -> SparseDerivative:
    """A function that gives the Hessian of the scalar `fun` as a `scipy.sparse.csr_array`.

    It is the `sparse_jacobian` of the gradient, and `argnums` is as for that.

    >>> ua.sparse_hessian(lambda x: ua.sum(x[1:] * x[:-1]))(ua.zeros(3)).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]
    """
    return SparseDerivative(fun, argnums, is_second=True)


class SparseDerivative:
    """What `sparse_jacobian` and `sparse_hessian` give. Call it as the function itself."""

    def __init__(self, fun: Callable[..., Any], argnums: int | None, *, is_second: bool) -> None:
        # SciPy's sparse arrays are slow to import.
        from unified_api.autodiff.sparsity.evaluation import Memory

        if not callable(fun):
            raise bad_type(f"expected a function; got a {type(fun).__name__}.")
        if argnums is not None and type(argnums) is not int:
            raise bad_type(
                f"argnums must be the position of one argument; got {argnums!r}. Join several into one array."
            )
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._argnums, self._is_second = fun, argnums, is_second
        self._memory: Memory = Memory()

    @property
    def passes(self) -> int | None:
        """How many passes the last call took, one for each colour. A dense Jacobian takes one for each row."""
        return None if self._memory.last is None else len(self._memory.last.passes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from unified_api.autodiff.sparsity.evaluation import sparse_derivative

        arrays = (at for at, x in enumerate(args) if isinstance(x, list | tuple) or getattr(x, "shape", None))
        function, argument = of_arguments(
            self._fun, next(arrays, 0) if self._argnums is None else self._argnums, args, kwargs
        )
        if isinstance(argument, list | tuple) and all(isinstance(x, float | int | np.number) for x in argument):
            argument = np.array(argument, float)
        if not is_numeric(argument):
            raise bad_type(f"the argument must be one array; got a {type(argument).__name__}. Join its parts into one.")
        return sparse_derivative(grad(function) if self._is_second else function, argument, self._memory)
