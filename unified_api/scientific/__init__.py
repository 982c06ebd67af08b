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
        sparse_operator=_on_first_call("sparse_matrices", "sparse_operator"),
        labelled=_on_first_call("tables", "labelled"),
        advice=_on_first_call("advice", "advice"),
    )
