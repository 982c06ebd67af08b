"""Keeps BLAS on one thread for a product that is too short to share.

OpenBLAS shares even 20 µs of work, and its threads wait for each other by spinning. While another process or XLA
holds one core, each such product takes a whole time slice of the scheduler.
"""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

from unified_api.core.caches import cached

# As NumPy's wheels and as other builds name them.
_NAMES = ("scipy_openblas_{}_num_threads64_", "scipy_openblas_{}_num_threads", "openblas_{}_num_threads")


@cached(1)
def _controls() -> tuple[Callable[[], int], Callable[[int], None]]:
    """The functions that get and set the number of threads. With another BLAS they do nothing."""
    try:
        # A symbol is looked for in what the module is linked to, too.
        library = ctypes.PyDLL(importlib.import_module("numpy.linalg.lapack_lite").__file__)
    except (ImportError, OSError):
        library = None
    for name in _NAMES:
        if hasattr(library, name.format("get")) and hasattr(library, name.format("set")):
            return getattr(library, name.format("get")), getattr(library, name.format("set"))
    return (lambda: 1), (lambda count: None)


def on_one_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function, and leaves the number of threads as it was."""
    get_count, set_count = _controls()
    count = get_count()
    if count == 1:
        return function(*arguments)
    try:
        set_count(1)
        return function(*arguments)
    finally:
        set_count(count)
