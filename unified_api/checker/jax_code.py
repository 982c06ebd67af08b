"""Tells a JAX function from a function of tensors, so that the checker can take either."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax

from unified_api.core.errors import Error, InvalidTypeError
from unified_api.interop.jax_functions import ImportedFunction, from_jax
from unified_api.ops.tensor import Tensor


class GaveTensorsError(Exception):
    """The function is not JAX code after all."""


def may_want_jax_arrays(error: Exception) -> bool:
    """Whether a JAX function might raise this when it is given tensors. Flax and others have errors of their own."""
    return isinstance(error, InvalidTypeError) or not isinstance(error, Error)


def is_from_jax(error: Exception) -> bool:
    """Whether JAX's code was running when this was raised, or JAX was what refused."""
    frame = error.__traceback__
    while frame is not None:
        if str(frame.tb_frame.f_globals.get("__name__")).startswith("jax."):
            return True
        frame = frame.tb_next
    return "JAX" in str(error) or "abstract array" in str(error)


def as_both(fn: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A JAX function, or what `from_jax` made of one: as a function of tensors, and as one of JAX arrays."""
    function, opaque = (fn.jax_function, fn.is_opaque) if isinstance(fn, ImportedFunction) else (fn, False)

    @functools.wraps(function, updated=())
    def of_arrays(*args: Any) -> Any:
        # A copy, so that a model may change its state as it likes.
        result = function(*jax.tree.map(lambda leaf: leaf, args))
        if function is fn and any(isinstance(leaf, Tensor) for leaf in jax.tree.leaves(result)):
            raise GaveTensorsError
        return result

    return from_jax(of_arrays, opaque=opaque), of_arrays


def floats_in_models(args: Any) -> set[int]:
    """The ids of the Python floats that are a model's settings, as an Equinox dropout rate is, and not sources."""
    models = [node for node in jax.tree.leaves(args, is_leaf=callable) if callable(node)]
    return {id(leaf) for leaf in jax.tree.leaves(models) if type(leaf) is float}
