"""Runs JAX code on NumPy, so that a user's op or an opaque function compiles nothing at a new shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.jax_interop.jaxprs import abstract, make_closed
from unified_api.backends.kernels import find_kernel
from unified_api.backends.queueing.interpreter import graph_function
from unified_api.core import dtypes
from unified_api.core.context import use_context
from unified_api.core.graph import Node
from unified_api.core.spec import Spec
from unified_api.interop.jax_import.whole import import_whole

# Code that takes more ops than this at each call is better compiled.
_MOST_OPS = 2000
# Holds the constants. The user's own context may be in the middle of running its queue.
_context = ImmediateContext()


def jax_on_host(function: Callable[..., Any], specs: Sequence[Spec], is_wide: bool) -> Callable[..., Any] | None:
    """`function` of JAX arrays as one of NumPy arrays with these specs; None if the host cannot run all of it."""
    with jax.core.eval_context(), use_context(_context):
        closed = make_closed(function, list(map(abstract, specs)), is_wide=is_wide)
        if closed.jaxpr.effects:
            return None
        graph, constants, _ = import_whole(closed, "", is_wide=is_wide)
        is_plain = all(spec.dtype in dtypes.ALL for spec in graph.slot_specs) and all(x.is_concrete for x in constants)
        if not is_plain or graph.size > _MOST_OPS or not all(map(_runs_on_host, graph.nodes)):
            return None
        run, values = graph_function(graph), [x.numpy() for x in constants]
    if len(graph.outputs) == 1:
        return lambda *arrays: run(*arrays, *values)[0]
    return lambda *arrays: run(*arrays, *values)


def _runs_on_host(node: Node) -> bool:
    """A loop, a branch, or a primitive that the importer left to JAX does not."""
    kernel = find_kernel(node.signature.op.type)
    return bool(kernel.portable or kernel.host or kernel.forwards)
