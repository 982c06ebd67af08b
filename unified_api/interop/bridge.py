"""Functions of tensors as JAX functions, and ops of one's own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from unified_api.backends.jax_interop.bridge import add_user_kernel, lower_for_jax
from unified_api.compiling.compiled import Function, closed_graph
from unified_api.compiling.decorator import function
from unified_api.core.context import current_context
from unified_api.core.errors import bad_type
from unified_api.interop.jax_arguments import operands
from unified_api.ops.convert import to_handle
from unified_api.ops.tensor import box
from unified_api.pytrees.trees import is_array, tree_map, unwrap


def to_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors as a plain JAX function, which `jax.jit`, `jax.grad` and `jax.export` accept.

    JAX sees the forward kernels of `fn`, and custom gradients as `jax.custom_vjp`. Variables count as constants.

    >>> float(jax.grad(ua.to_jax(ua.square))(3.0))
    6.0
    """
    compiled = fn if isinstance(fn, Function) else function(fn)

    @functools.wraps(fn, updated=())
    def in_jax(*args: Any, **kwargs: Any) -> Any:
        ctx = current_context().without_tapes()
        # Host values take JAX's default widths, as for any JAX function.
        args, kwargs = tree_map(
            lambda x: jnp.asarray(x) if isinstance(x, np.ndarray | np.generic | float | complex) else x, (args, kwargs)
        )
        graph, inputs, trace = closed_graph(compiled, ctx, args, kwargs)
        natives = [x.native() for x in inputs]
        arrays = lower_for_jax(graph, natives, trace.function.name)
        count = len(trace.function.result_specs)
        trace.function.commit(ctx, [ctx.constant(array) for array in arrays[count:]])
        # The user may donate a result, so none may be the very array of a variable or a tensor.
        given = set(map(id, natives))
        return unwrap(trace.results.fill([jnp.copy(y) if id(y) in given else y for y in arrays[:count]]))

    return in_jax


def register_op(op_type: str, kernel: Callable[..., Any], *, replace: bool = False) -> Callable[..., Any]:
    """Adds an op computed by `kernel(*arrays, **attrs)`, a JAX function. Gives a function that runs it on tensors.

    Its rule goes in a registry under `op_type`, like any other. `replace=True` redefines an op that was added this way.

    >>> shifted = ua.register_op("Shifted", lambda x, by: x + by, replace=True)
    >>> shifted(ua.asarray(1.0), by=2).item()
    3.0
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
