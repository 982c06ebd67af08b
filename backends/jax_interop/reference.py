"""The part of the JAX bridge that gives the gradient checker its second opinion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unified_api.core.handle import NDArray


def jax_derivatives(
    function: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]],
    sources: Sequence[Any],
    constants: Sequence[Any],
    weights: Sequence[Sequence[NDArray]],
    *,
    is_wide: bool,
    compiles: bool = True,
) -> tuple[list[NDArray], list[list[NDArray]]]:
    """The values of `function(sources, constants)`, and its gradients of each order, in our complex convention.

    `weights[0]` weighs the values, and each later item the gradients of the order before.
    """

    def program(sources: Any, constants: Any, weights: Any) -> Any:
        def derivative(order: int) -> Callable[[Any], Any]:
            if order == 0:
                return lambda xs: function(xs, constants)

            def total(xs: Any) -> Any:
                pairs = zip(weights[order - 1], derivative(order - 1)(xs), strict=True)
                return sum(jnp.sum(jnp.real(jnp.conj(w) * y)) for w, y in pairs)

            return lambda xs: [jnp.conj(g) for g in jax.grad(total)(xs)]

        return [derivative(order)(sources) for order in range(len(weights) + 1)]

    with jax.enable_x64(is_wide or jax.enable_x64.value):
        values, *gradients = (jax.jit(program) if compiles else program)(list(sources), list(constants), weights)
    return [np.asarray(y) for y in values], [[np.asarray(g) for g in order] for order in gradients]


def stops_gradients(function: Callable[..., Any], *arguments: Any, is_wide: bool) -> bool:
    """Whether a JAX function uses `lax.stop_gradient`, so that its gradient is not meant to be its derivative."""
    try:
        with jax.enable_x64(is_wide or jax.enable_x64.value):
            return "stop_gradient" in str(jax.make_jaxpr(function)(*arguments))
    except jax.errors.JAXTypeError:
        return False
