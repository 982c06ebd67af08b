"""A better error than JAX's own for a Flax model that is called on a tensor."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, NoReturn

from unified_api.core.errors import InvalidTypeError


def refuse_flax_layer(tensor: Any) -> NoReturn:
    """Runs when JAX looks for `tensor.__jax_array__`. To all but Flax's layers, a tensor has no such attribute."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _module_of(frame).startswith("jax."):
        frame = frame.f_back
    if frame is not None and _module_of(frame).startswith(
        ("flax.nnx.nn.", "flax.nnx.rnglib", "flax.nnx.helpers", "flax.linen.")
    ):
        raise InvalidTypeError(
            "A Flax model computes with JAX, which takes no tensors or variables. Call it as ua.from_jax(model)(x), or "
            "give both to a JAX function, as in ua.from_jax(loss)(model, x)."
        )
    raise AttributeError("__jax_array__")


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
