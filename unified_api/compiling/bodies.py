"""Tracing a Python function of pytrees as the body of a loop, a branch or a map."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jax.tree_util import keystr, tree_flatten_with_path

from unified_api.backends.tracing import TracingContext
from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.context import (
    AbstractContext,
    AbstractTracingContext,
    ContextWrapper,
    current_context,
    use_context,
)
from unified_api.core.errors import bad_type
from unified_api.core.function import GraphFunction
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.core.spec import Spec, spec_of
from unified_api.ops.convert import box_type, is_weak, to_handle, weak_box
from unified_api.ops.tensor import Tensor, WeakTensor, box
from unified_api.pytrees.trees import is_numeric, pick
from unified_api.tape import TapeContext


def boxed_like(leaf: Any, handle: Handle) -> Tensor:
    """A result that stands for `leaf`. That of a NumPy float64 scalar still takes the width of a tensor beside it."""
    return weak_box(handle) if type(leaf) is not Tensor and is_weak(leaf) else box(handle)


class Values:
    """A pytree, with its numbers and arrays as handles."""

    def __init__(self, tree: Any) -> None:
        self.leaves, self.skeleton = pick(tree, is_numeric)
        self.handles = [to_handle(leaf) for leaf in self.leaves]
        self.box_types = [box_type(leaf) for leaf in self.leaves]

    @property
    def specs(self) -> list[Spec]:
        return [handle.spec for handle in self.handles]

    def filled(self, handles: Sequence[Handle]) -> Any:
        """The tree with these handles, boxed to promote as its own leaves did."""
        return self.skeleton.fill([kind(handle) for kind, handle in zip(self.box_types, handles, strict=True)])

    def results(self, handles: Sequence[Handle]) -> Any:
        """The tree with these handles, boxed for the caller."""
        pairs = zip(self.box_types, handles, strict=True)
        return self.skeleton.fill([weak_box(handle) if kind is WeakTensor else box(handle) for kind, handle in pairs])

    def __str__(self) -> str:
        return str(self.skeleton.fill(self.specs))


class BodyLog(ContextWrapper):
    """The context of a body that is traced under an open tape, which sees nothing until the body runs as one op.

    It keeps what that tape needs in order to give a gradient inside the body after all.
    """

    def __init__(self, tracing: AbstractTracingContext, outer: AbstractContext) -> None:
        super().__init__(tracing)
        self._tracing, self.outer = tracing, outer
        self.steps: list[tuple[Op, Sequence[Handle], Sequence[Handle]]] = []
        self.reads: dict[Handle, StateCell] = {}
        # By parameter: the array that it is a slice of; and for loop state, its first value and then its next.
        self.sliced: dict[Handle, Handle] = {}
        self.carried: dict[Handle, list[Handle]] = {}
        # They are run once the body has been traced to its end.
        self.checks: list[Callable[[], None]] = []
        self._position: list[Handle] = []

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        self.steps.append((op, inputs, outputs))
        return outputs

    def read(self, cell: StateCell) -> Handle:
        value = self.parent.read(cell)
        self.reads[value] = cell
        return value

    def position(self) -> Handle:
        """The number of the slice. It becomes the body's last parameter when it is first asked for."""
        if not self._position:
            self._position.append(self._tracing.add_input(spec_of((), dtypes.int32)))
        return self._position[0]


def new_trace_of_users_code(ctx: AbstractContext, name: str) -> AbstractTracingContext:
    tracing = ctx.new_trace(name)
    if isinstance(tracing, TracingContext):
        tracing.test_values()
    return tracing


def trace_body(
    function: Callable[[Sequence[Handle]], Any],
    name: str,
    carried: Sequence[Handle] = (),
    sliced: Sequence[Handle] = (),
) -> tuple[GraphFunction, Values, list[Handle]]:
    """Traces `function` of its parameters: the loop state, which its result starts with, and a slice of each array.

    Gives the trace; the result, whose handles tell only shapes and dtypes; and all the arrays to slice.
    """
    outer = current_context()
    specs = [*[x.spec for x in carried], *[spec_of(x.spec.shape[1:], x.dtype) for x in sliced]]
    tracing = new_trace_of_users_code(outer, name)
    log = BodyLog(tracing, outer)
    is_logged = any(isinstance(layer, TapeContext | BodyLog) for layer in wrappers_of(outer))
    with tracing.active(), use_context(log if is_logged else tracing):
        parameters = [tracing.add_input(spec) for spec in specs]
        log.carried.update({parameter: [start] for parameter, start in zip(parameters, carried, strict=False)})
        log.sliced.update(zip(parameters[len(carried) :], sliced, strict=True))
        result = Values(function(parameters))
        for values, after in zip(log.carried.values(), result.handles, strict=False):
            values.append(after)
        while log.checks:
            log.checks.pop()()
        traced = tracing.finalize(result.handles)
    if len(traced.parameter_specs) > len(specs):
        return traced, result, [*sliced, outer.constant(np.arange(sliced[0].spec.shape[0], dtype=np.int32))]
    return traced, result, list(sliced)


def wrappers_of(ctx: AbstractContext) -> Iterator[ContextWrapper]:
    """From the innermost outwards."""
    while isinstance(ctx, ContextWrapper):
        yield ctx
        ctx = ctx.parent


def require_alike(first: Values, second: Values, problem: str, names: tuple[str, str]) -> None:
    """Raises unless the two have one structure, and the same shapes and dtypes."""
    if not first.skeleton.matches(second.skeleton):
        raise bad_type(f"{problem}, but the structure of {names[0]} is {first} and that of {names[1]} is {second}.")
    paths = [
        path for path, leaf in tree_flatten_with_path(first.skeleton.fill(first.specs))[0] if isinstance(leaf, Spec)
    ]
    for path, a, b in zip(paths, first.specs, second.specs, strict=True):
        if a is not b:
            what = "shape" if a.partial_shape != b.partial_shape else "dtype"
            fix = "Reshape, pad or broadcast" if what == "shape" else "Convert with ua.astype"
            raise bad_type(
                f"{problem}, but they differ in {what}{' at ' + keystr(path) if path else ''}: {a} in {names[0]}, "
                f"{b} in {names[1]}. {fix} so that they agree."
            )
