"""Functions of tensors as JAX functions, and ops of one's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_map

from unified_api.backends.jax_interop.bridge import add_user_kernel, lower_for_jax
from unified_api.compiling.compiled import Function
from unified_api.core.context import current_context
from unified_api.core.errors import bad_type
from unified_api.interop.jax_arguments import operands
from unified_api.interop.jax_functions import from_jax as from_jax
from unified_api.ops.convert import to_handle
from unified_api.ops.tensor import box
from unified_api.pytrees.trees import is_array, unwrap


def to_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors as a plain JAX function, which `jax.jit`, `jax.vmap` and `jax.grad` accept.

    JAX sees the forward kernels, and custom gradients as `jax.custom_vjp`. Variables count as constants.
    """
    compiled = fn if isinstance(fn, Function) else Function(fn, None, frozenset())

    @functools.wraps(fn, updated=())
    def in_jax(*args: Any, **kwargs: Any) -> Any:
        ctx = current_context().without_tapes()
        # Host values take JAX's default widths, as for any JAX function.
        args, kwargs = tree_map(
            lambda x: jnp.asarray(x) if isinstance(x, np.ndarray | np.generic | float | complex) else x, (args, kwargs)
        )
        graph, inputs, trace = compiled._closed_graph(ctx, args, kwargs)
        arrays = lower_for_jax(graph, [x.native() for x in inputs], trace.function.name)
        count = len(trace.function.result_specs)
        trace.function.commit(ctx, [ctx.constant(array) for array in arrays[count:]])
        return unwrap(trace.results.fill(arrays[:count]))

    return in_jax


def register_op(op_type: str, kernel: Callable[..., Any], *, replace: bool = False) -> Callable[..., Any]:
    """Adds an op computed by `kernel(*arrays, **attrs)`, a JAX function. Gives a function that runs it on tensors.

    Its rule goes in a registry like any other. `replace=True` redefines an op that was added this way.
    """
    if not isinstance(op_type, str) or not op_type or not callable(kernel):
        raise bad_type(f"expected a name and a JAX function; got {op_type!r} and {kernel!r}.")
    add_user_kernel(op_type, kernel, replace)

    def run(*inputs: Any, **attrs: Any) -> Any:
        handles = operands([x if is_array(x) else box(to_handle(x)) for x in inputs])
        outputs = current_context().execute(op_type, handles, **attrs)
        return box(outputs[0]) if len(outputs) == 1 else tuple(map(box, outputs))

    run.__name__ = run.__qualname__ = op_type
    return run
