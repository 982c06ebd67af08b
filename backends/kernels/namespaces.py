"""`xp` and `lax`, with which one function is both the kernel that XLA is given and the one that the host runs.

They are `jax.numpy` and `jax.lax`, and `random` is `jax.random`, except inside a function made by `on_numpy`.
There they are the building blocks in `backends/host`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import jax

__all__ = ["either", "is_on_host", "lax", "on_numpy", "random", "xp"]

_on_host: ContextVar[bool] = ContextVar("on_host", default=False)
is_on_host = _on_host.get


def on_numpy(function: Callable[..., Any], **attrs: Any) -> Callable[..., Any]:
    """`function`, which is written with `xp` and `lax`, as a function of NumPy arrays."""
    if not attrs and hasattr(function, "of_numpy"):
        function = function.of_numpy
        return function

    def run(*arrays: Any) -> Any:
        token = _on_host.set(True)
        try:
            return function(*arrays, **attrs)
        finally:
            _on_host.reset(token)

    return run


def either(of_jax: Callable[..., jax.Array], of_numpy: Callable[..., Any]) -> Callable[..., jax.Array]:
    """A building block that the two spell differently."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return (of_numpy if is_on_host() else of_jax)(*args, **kwargs)

    run.of_numpy = of_numpy  # type: ignore[attr-defined]
    return run


class _Namespace:
    """A module of JAX's, each function of which is paired with the first of its name in the host's modules."""

    def __init__(self, of_jax: str, *of_numpy: str) -> None:
        self._of_jax, self._of_numpy = importlib.import_module(of_jax), of_numpy

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._of_jax, name)
        if callable(found) and not isinstance(found, type):

            def missing(*args: Any, **kwargs: Any) -> Any:
                raise NotImplementedError(f"the host has no {self._of_jax.__name__}.{name}")

            modules = map(importlib.import_module, self._of_numpy)
            found = either(found, next((getattr(module, name) for module in modules if hasattr(module, name)), missing))
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    import jax.numpy as xp
    from jax import lax, random
else:
    _HOST = "unified_api.backends.host"
    xp = _Namespace("jax.numpy", f"{_HOST}.numpy", "numpy")
    xp.fft = _Namespace("jax.numpy.fft", "numpy.fft")
    xp.linalg = _Namespace("jax.numpy.linalg", f"{_HOST}.linalg")
    lax = _Namespace("jax.lax", *[f"{_HOST}.{name}" for name in ("lax", "special", "sorting", "windows", "indexing")])
    lax.linalg = _Namespace("jax.lax.linalg", f"{_HOST}.linalg")
    random = _Namespace("jax.random", f"{_HOST}.random")
