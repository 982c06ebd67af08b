"""Which functions of tensors stand for each of NumPy's and SciPy's, by its dotted path."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from unified_api.core.caches import cached

# It takes the original's required arguments by position, and its other ones by name where they are not the default.
# It leaves a call to the next one if its signature does not fit, or by returning NotImplemented.
Implementation: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# By the start of a path, the files of this package that implement it, in the order in which they are tried.
_FILES = {
    "numpy.linalg.": ("linalg",),
    "numpy.fft.": ("spectra",),
    "numpy.": ("arrays", "moving"),
    "scipy.linalg.": ("scipy_linalg",),
    "scipy.special.": ("special", "polynomials"),
    "scipy.stats.": ("distributions", "limiting_shapes", "multivariate"),
    "scipy.fft.": ("spectra",),
    "scipy.signal.": ("filters",),
    "scipy.ndimage.": ("filters",),
    "scipy.spatial.": ("spatial",),
}
_own: dict[tuple[str, str], list[Implementation]] = {}
# These write into an argument or call a function that they are given, so NumPy cannot stand in for them.
ALWAYS_OWN: set[str] = set()


class Namespace:
    """Registers one file's implementations for one of NumPy's or SciPy's modules."""

    def __init__(self, module: str, file: str) -> None:
        self._module, self._file = module, file.rpartition(".")[2]

    def add(self, names: str, function: Implementation, *, always: bool = False) -> None:
        for name in names.split():
            _own.setdefault((self._file, f"{self._module}.{name}"), []).append(function)
            if always:
                ALWAYS_OWN.add(f"{self._module}.{name}")

    def __call__(self, function: _Function) -> _Function:
        """As a decorator, registers a function under its own name."""
        self.add(function.__name__, function)
        return function

    def always(self, function: _Function) -> _Function:
        self.add(function.__name__, function, always=True)
        return function

    def borrow(self, names: str, *sources: Any) -> None:
        """Registers the functions of these names in the first of the modules that has each."""
        for name in names.split():
            self.add(name, next(getattr(source, name) for source in sources if hasattr(source, name)))


@cached(2048)
def own_implementations(path: str) -> tuple[Implementation, ...]:
    files = next((files for start, files in _FILES.items() if path.startswith(start)), ())
    for file in files:
        importlib.import_module(f"{__package__}.{file}")
    return tuple([function for file in files for function in _own.get((file, path), ())])
