"""Runs a step on large weights with little memory beyond the weights, their gradients and their state.

XLA writes an output over an input that is donated to it, and a program that then fails has destroyed that input. So
everything that can fail comes first: the gradients, the compilation, and a trial allocation of what the update needs.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from unified_api.backends.compiler import timeline
from unified_api.backends.compiler.executable import Executable, default_device
from unified_api.backends.compiler.forks import require_ready
from unified_api.backends.compiler.options import compiler_options
from unified_api.backends.compiler.rewrites import rewritten
from unified_api.backends.compiler.signatures import is_wide
from unified_api.backends.compiler.statistics import counters
from unified_api.backends.donation.two_parts import SMALL_BYTES, TwoParts, in_two_parts
from unified_api.backends.host.heap import release_freed_memory
from unified_api.backends.immediate import ImmediateContext
from unified_api.backends.kernels.lowering import lower
from unified_api.backends.queueing.handles import OWN_HANDLES, ImmediateHandle, arguments_of, holding, own_copy
from unified_api.backends.queueing.queue import is_debugging
from unified_api.backends.tracing import is_inside_jax
from unified_api.backends.updates import tails
from unified_api.backends.updates.deferred import DeferredHandle, sparse_in, whole
from unified_api.backends.updates.in_place import commit, is_unshared
from unified_api.core.cell import FAILURE, UPDATING, raise_failure, set_values
from unified_api.core.context import AbstractContext
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle

# For what XLA allocates beside a program's buffers.
_SPARE_BYTES = 16 << 20
# The results of updates, and copies made for them. Others may lie in NumPy's memory, which XLA cannot write to.
_own: weakref.WeakSet[Handle] = weakref.WeakSet()


def step_in_place(function: GraphFunction) -> StepInPlace | None:
    """None unless the function updates large weights, and more than a few rows of them."""
    parts = in_two_parts(function)
    return None if parts is None or _writes_few_rows(function) else StepInPlace(function, parts)


def _writes_few_rows(function: GraphFunction) -> bool:
    """As plain SGD does to an embedding. The backend does that in place already, and touches only those rows."""
    split = tails.split_of(function.graph)
    if split is None:
        return False
    written = zip(function.writes, split.tail.outputs[len(function.result_specs) :], strict=True)
    return any(cell.trainable and slot >= len(split.tail.input_specs) for cell, slot in written)


def has_sparse_rows(handles: Sequence[Handle]) -> bool:
    return any(map(sparse_in, handles))


class StepInPlace:
    """Calls `function`, as its own `call_unchecked` does."""

    def __init__(self, function: GraphFunction, parts: TwoParts) -> None:
        self._function, self.parts = function, parts
        graph, first_read = parts.update, len(function.graph.input_specs) - len(function.reads)
        # For each cell that is written, where it is among the inputs.
        self.places = [first_read + function.reads.index(cell) for cell in parts.cells]
        self.donated = [at for at in self.places if graph.input_specs[at].nbytes >= SMALL_BYTES]
        # XLA gives each output the first donated buffer of its shape, so these must be in the outputs' order.
        self.order = self.donated + sorted(set(range(len(graph.input_specs))).difference(self.donated))
        options = compiler_options(node.signature for node in graph.nodes)
        lowered = partial(_lower, graph, self.order)
        self.executable = Executable(lowered, "update", graph.size, is_wide(graph), options, len(self.donated))
        self._bytes_needed: int | None = None

    def __call__(self, ctx: AbstractContext, arguments: Sequence[Handle]) -> Sequence[Handle]:
        if type(ctx) is not ImmediateContext or not ctx.fuses or is_inside_jax() or is_debugging():
            return self._function.call_unchecked(ctx, arguments)
        return UPDATING.run(self._call, ctx, arguments)

    def _call(self, ctx: ImmediateContext, arguments: Sequence[Handle]) -> Sequence[Handle]:
        function, gradients = self._function, self.parts.gradients
        if not all(type(whole(x)) in OWN_HANDLES for x in (*arguments, *function.closure(ctx))):
            return function.call_unchecked(ctx, arguments)
        require_ready()
        ctx.queues.queue.changes_weights = True
        for cell in self.parts.cells:
            # One by one, and before the gradients take their share of memory.
            if cell.spec.nbytes >= SMALL_BYTES and cell.value not in _own:
                ctx.sync()
                cell.value = _private_copy(whole(ctx.read(cell)))
        inputs = list(map(whole, [*arguments, *function.closure(ctx)]))
        ctx.sync()
        release_freed_memory()  # or the heap of each of XLA's threads would keep the gradients of one step
        if gradients.outputs or gradients.has_effects:
            inputs += map(whole, ctx.call(gradients, [inputs[at] for at in self.parts.read]))
        if FAILURE in function.writes:
            raise_failure(int(inputs.pop().numpy()))
        ctx.sync()
        update = _Update(ctx, self, inputs)
        # From here on the step counts as taken: whoever reads one of the variables finishes it, as after Ctrl-C.
        cells = self.parts.cells
        set_values(cells, [DeferredHandle(cell.spec, _Output(update, at)) for at, cell in enumerate(cells)])
        outputs = update.outputs()
        if update.error is not None:
            raise update.error
        return outputs[len(cells) :]

    def reserve_memory(self, arrays: Sequence[Any]) -> None:
        """Raises if there is no room for what the update needs beside the arrays that it writes over."""
        if self._bytes_needed is None:
            sizes = self.executable.ready_for(arrays).lower(*arrays).compile().memory_analysis()
            self._bytes_needed = sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        size = self._bytes_needed + _SPARE_BYTES
        if default_device().platform == "cpu":
            np.empty(size, np.uint8)  # its pages are never touched
        else:
            jnp.empty(size, np.uint8).block_until_ready()


def _lower(graph: Graph, order: Sequence[int], *arrays: Any) -> Sequence[Any]:
    by_position = dict(zip(order, arrays, strict=True))
    return tuple(lower(rewritten(graph), [by_position[at] for at in range(len(arrays))]))


class _Update:
    """The second part of one step."""

    def __init__(self, ctx: ImmediateContext, step: StepInPlace, inputs: list[Any]) -> None:
        self._ctx, self._step = ctx, step
        # One item while it waits, the inputs. Then the launch's arrays are put before it, in one step with the launch.
        self._state: list[Any] = [inputs]
        self._outputs: Sequence[Any] = ()
        self.error: Exception | None = None

    def outputs(self) -> Sequence[Any]:
        """The cells' new values and the results. After an error, which is raised once, the cells' old values."""
        return self._outputs or UPDATING.run(self._finish)

    def _finish(self) -> Sequence[Any]:
        state, step = self._state, self._step
        span = timeline.Span() if timeline.listeners else None
        if type(inputs := state[0]) is list and not self._outputs:
            try:
                self._launch(inputs)
            except Exception as error:
                if state[0] is inputs:  # else a signal handler has finished it meanwhile, and used the arrays up
                    self.error = error
                    self._keep([inputs[at] for at in step.places])
                    raise
        if not self._outputs:
            outputs = self._ctx.queues.launched(step.parts.update, state[0], span)
            _own.update(outputs)
            self._keep(outputs)
        return self._outputs

    def _launch(self, inputs: list[Any]) -> None:
        step = self._step
        for at in step.donated:
            if inputs[at] in _own:
                inputs[at].host = None  # a view of the device's array
            if inputs[at] not in _own or not is_unshared(inputs, at, "device"):
                inputs[at] = _private_copy(inputs[at])
        for handle in inputs:
            if handle.spec.nbytes >= SMALL_BYTES:
                handle.native().block_until_ready()  # or the launch would copy a NumPy array, and might fail at that
            elif type(handle) is ImmediateHandle:
                handle.wait()
        arrays = arguments_of([inputs[at] for at in step.order])
        with jax.core.eval_context(), jax.enable_x64(step.executable.is_wide), jax.set_mesh(None):
            step.reserve_memory(arrays)
            counters.ops_fused += step.executable.size
            commit(inputs, self._state, map(step.executable.ready_for(arrays), *zip(arrays)))

    def _keep(self, outputs: Sequence[Handle]) -> None:
        self._outputs, self._state[:] = outputs, [()]
        for cell, value in zip(self._step.parts.cells, outputs, strict=False):
            if type(cell.value) is DeferredHandle and getattr(cell.value.work, "update", None) is self:
                cell.value = value


class _Output(NamedTuple):
    update: _Update
    position: int

    def result(self) -> Any:
        return self.update.outputs()[self.position]

    def parts(self) -> Sequence[Handle]:
        return [self.result()]


def _private_copy(handle: Handle) -> ImmediateHandle:
    copy = holding(handle.spec, own_copy(handle.native()).block_until_ready())
    _own.add(copy)
    return copy
