"""Modules that have the members of one of NumPy's or SciPy's, made when they are first asked for."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from unified_api.scientific.takeovers import TAKEN_OVER, standing_for

_UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_OBJECTS = frozenset({"numpy.c_", "numpy.r_", "numpy.vectorize", "scipy.spatial.transform.Rotation"})
# These ask what an object is, and compute nothing from it.
_UNCHANGED = frozenset({"numpy.info", "numpy.isscalar", "numpy.iterable", "numpy.test", "scipy.test"})


def _part(file: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{file}")


def mirror_of(path: str, original: Any, method: str | None = None) -> Callable[..., Any]:
    """A function with the original's name, signature and docstring, which takes and gives tensors."""
    mirrored = _part("dispatch").mirrored
    if isinstance(original, np.ufunc):
        function = mirror_of(path, original.__call__, "__call__")
        for name in _UFUNC_METHODS:
            setattr(function, name, mirror_of(path, getattr(original, name), name))
        return functools.update_wrapper(function, original, updated=())

    def mirror(*args: Any, **kwargs: Any) -> Any:
        return mirrored(path, original, args, kwargs, method)

    return functools.update_wrapper(mirror, original, updated=())


def _member(module: str, name: str) -> Any:
    original, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
    if path in _OBJECTS:
        return _part("objects").Followed(original)
    if module == "scipy.stats" and type(original).__name__.endswith("_gen"):
        return _part("objects").Distribution(original)
    if path in TAKEN_OVER:
        return standing_for(original, _part("dispatch").taken_over(path, original, gives_tensors=True))
    is_function = isinstance(original, np.ufunc) or inspect.isroutine(original)
    if not is_function or path in _UNCHANGED or name.startswith("_"):
        return original
    # One function may have several names; it is listed under its own.
    is_alias = getattr(sys.modules[module], original.__name__, None) is original
    mirror = mirror_of(f"{module}.{original.__name__}" if is_alias else path, original)
    mirror.__module__, mirror.__qualname__ = f"unified_api.{module}", name
    return mirror


def fill(namespace: dict[str, Any], submodules: tuple[str, ...] = ()) -> None:
    """Makes the module of this namespace a mirror, and these dotted names its mirrored submodules."""
    own_name = namespace["__name__"]
    module = own_name.removeprefix("unified_api.")

    def __getattr__(name: str) -> Any:
        if name == "__all__":
            return [x for x in importlib.import_module(module).__all__ if not x.startswith("__")]
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {own_name!r} has no attribute {name!r}")
        return namespace.setdefault(name, _member(module, name))

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *namespace.get("__all__", ())})

    # With a path it counts as a package, so `import` looks for its submodules, and finds them in `sys.modules`.
    namespace.update(__getattr__=__getattr__, __dir__=__dir__, __path__=[])
    for name in dict.fromkeys(dotted.partition(".")[0] for dotted in submodules):
        child = ModuleType(f"{own_name}.{name}", f"The functions of `{module}.{name}`, for tensors.")
        fill(vars(child), tuple([x.partition(".")[2] for x in submodules if x.startswith(f"{name}.")]))
        namespace[name] = sys.modules[child.__name__] = child
