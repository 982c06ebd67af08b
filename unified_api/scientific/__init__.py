"""NumPy's and SciPy's functions on tensors. Nothing but this file is imported until one of them is called."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from unified_api.ops.protocols.numpy_functions import numpy_support


def _on_first_call(module: str, name: str) -> Callable[..., Any]:
    def load(*args: Any) -> Any:
        function = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        setattr(numpy_support, name, function)
        return function(*args)

    return load


def install() -> None:
    """Lets NumPy's own functions reach this package."""
    numpy_support.install(
        function=_on_first_call("dispatch", "function"),
        ufunc=_on_first_call("dispatch", "ufunc"),
        sparse_operator=_on_first_call("sparse.operators", "sparse_operator"),
        current_sparse=_on_first_call("sparse.operators", "current_sparse"),
        start_recording=_on_first_call("sparse.operators", "start_recording"),
        table_call=_on_first_call("table_calls", "table_call"),
        table_ufunc=_on_first_call("tables", "table_ufunc"),
        labelled=_on_first_call("tables", "labelled"),
        replacement=_on_first_call("dispatch", "replacement"),
    )


def implicit_root(residual: Callable[[Any], Any], solution: Any, *, rtol: float = 1e-3, atol: float = 1e-6) -> Any:
    """`solution`, which was found by any means, with the derivatives that `residual(solution) == 0` implies.

    They are by whatever `residual` closes over, to any order. `solution` is an array or a pytree, and `residual`
    gives one with as many numbers. Taking a derivative raises if the equation is singular, or if Newton's method
    would move the solution by more than `atol` plus `rtol` times its largest element.

    >>> def cube_root(a):
    ...     return ua.implicit_root(lambda u: u**3 - a, np.cbrt(a.numpy()))
    >>> ua.grad(cube_root)(np.array(8.0))
    Tensor(0.0833, dtype=float64)
    """
    from unified_api.scientific.solvers import implicit

    return implicit.implicit_root(residual, solution, rtol, atol)
