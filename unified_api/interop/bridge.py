"""JAX functions as ops, ops of one's own, and functions of tensors as JAX functions."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import tree_map

from unified_api.backends.jax_interop.bridge import add_user_kernel, lower_for_jax, trace_jax
from unified_api.compiling.call_signature import static_key
from unified_api.compiling.compiled import Function
from unified_api.core import dtypes
from unified_api.core.caches import Cache
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, current_context, use_context
from unified_api.core.errors import FailedPreconditionError, bad_type
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.ops.convert import common_dtype, to_handle
from unified_api.ops.tensor import NumPyStandIn, Tensor, box
from unified_api.pytrees.trees import Skeleton, is_array, pick, unwrap


class _Traced(NamedTuple):
    op: Op
    constants: list[Handle]
    cells: Sequence[StateCell]
    results: Skeleton


# By function, so that `ua.from_jax(f)(x)` in a loop traces once.
_traces: weakref.WeakKeyDictionary[Any, Cache[_Traced]] = weakref.WeakKeyDictionary()


def from_jax(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function of pytrees, as one differentiable op on tensors.

    It is traced once per signature. Leaves that are not arrays are static, and arrays it closes over are constant.
    """
    if not callable(fn):
        raise bad_type(f"expected a JAX function; got a {type(fn).__name__}. For an array, use ua.asarray.")
    try:
        traces = _traces.setdefault(fn, Cache(256))
    except TypeError:
        traces = Cache(256)

    @functools.wraps(fn, updated=())
    def as_op(*args: Any, **kwargs: Any) -> Any:
        leaves, skeleton = pick((args, kwargs))
        inputs = _operands(leaves)
        key = (skeleton.key(static_key), dtypes.default_float(), *[x.spec for x in inputs])
        traced = traces.get(key)
        if traced is None:
            traced = _trace(fn, skeleton, inputs)
            if all(constant.is_concrete for constant in traced.constants):
                traces.put(key, traced)
        ctx = current_context()
        outputs = ctx.run(traced.op, [*traced.constants, *inputs, *map(ctx.read, traced.cells)])
        return traced.results.fill(map(box, outputs))

    return as_op


def _operands(leaves: list[Any]) -> list[Handle]:
    """As for any op, a float64 NumPy array does not widen tensors that are narrower."""
    is_host = [isinstance(leaf, np.ndarray | NumPyStandIn) and leaf.dtype == dtypes.float64 for leaf in leaves]
    if not any(is_host):
        return [to_handle(leaf) for leaf in leaves]
    floats = [x for x in leaves if isinstance(x, Tensor) and dtypes.kind(x.dtype) == dtypes.FLOATING]
    dtype = dtypes.promote(common_dtype(floats), dtypes.float32) if floats else dtypes.float64
    return [to_handle(leaf, dtype if host else None) for leaf, host in zip(leaves, is_host, strict=True)]


class _InsideJax(ContextWrapper):
    """The context while JAX traces a user's function, which may reach for variables and tensors after all."""

    def __init__(self, outer: AbstractContext, cells: dict[StateCell, Handle | None]) -> None:
        super().__init__(outer.root())
        self._outer, self._cells = outer, cells

    def read(self, cell: StateCell) -> Handle:
        return (cell is not FAILURE and self._cells.setdefault(cell, None)) or self.parent.read(cell)

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        for handle in inputs:
            self.note_escape(handle)
        return self.parent.run(op, inputs)

    def note_escape(self, handle: Handle) -> None:
        if self._outer.is_recording(handle):
            raise FailedPreconditionError(
                f"A function given to from_jax closes over a {handle.spec} that a tape is recording, and would "
                "cut its gradient. Pass it as an argument."
            )

    def without_tapes(self) -> AbstractContext:
        return self


def _trace(
    fn: Callable[..., Any], skeleton: Skeleton, inputs: list[Handle], cells: Sequence[StateCell] = ()
) -> _Traced:
    """Variables that `fn` turns out to read are made inputs, by tracing it again."""
    outer, results = current_context(), []
    values: dict[StateCell, Handle | None] = {}

    def flat(*arrays: Any) -> list[Any]:
        values.update(zip(cells, map(outer.root().constant, arrays[len(inputs) :]), strict=True))
        args, kwargs = skeleton.fill(arrays[: len(inputs)])
        with use_context(_InsideJax(outer, values)):
            leaves, rest = pick(unwrap(fn(*args, **kwargs)))
        results.append(rest)
        return leaves

    flat.__name__ = getattr(fn, "__name__", type(fn).__name__)
    function, arrays = trace_jax(flat, [*[x.spec for x in inputs], *[cell.spec for cell in cells]])
    if len(values) > len(cells):
        return _trace(fn, skeleton, inputs, list(values))
    constants = [outer.root().constant(x if isinstance(x, jax.Array) else np.asarray(x)) for x in arrays]
    return _Traced(op_of("JaxFunction", function=function), constants, cells, results[0])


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
        handles = _operands([x if is_array(x) else box(to_handle(x)) for x in inputs])
        outputs = current_context().execute(op_type, handles, **attrs)
        return box(outputs[0]) if len(outputs) == 1 else tuple(map(box, outputs))

    run.__name__ = run.__qualname__ = op_type
    return run
