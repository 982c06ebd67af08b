"""Builds graphs whose ops keep the line of JAX code that made them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from unified_api.backends.compiler.signatures import signature_of
from unified_api.compiling.recording import GraphWithLines
from unified_api.core.caches import Interner
from unified_api.core.context import AbstractContext, current_context, use_context
from unified_api.core.graph import Graph, Node, make_graph, needed_nodes
from unified_api.core.handle import AbstractTensorHandle, Handle, Literal, literal
from unified_api.core.op import IDENTITY, FrozenArray, Op, op_of
from unified_api.core.source_lines import SourceLine, caller_at
from unified_api.core.spec import Spec

Body = Callable[[Sequence[Handle]], Sequence[Handle]]


_graphs: Interner[GraphWithLines] = Interner(limit=128)


class _Value(AbstractTensorHandle):
    __slots__ = ()
    is_concrete = False


class Builder(AbstractContext):
    """The current context while a jaxpr is imported. A value's id is its slot; any that no op made is captured."""

    is_tracing = True

    def __init__(self, root: AbstractContext, line: SourceLine | None, *, is_wide: bool) -> None:
        super().__init__()
        self._root = root
        self.line = line
        # Whether the jaxpr was traced in JAX's 64-bit mode.
        self.is_wide = is_wide
        # In a `custom_jvp` rule, the ids of the tangents and of all that is computed from them.
        self.tangents: set[int] = set()
        # In a `custom_vjp` rule, the elements of a value that were not discarded, by its id; see discarded.py.
        self.follows_masks = self.is_in_backward_pass = False
        self.masks: dict[int, Handle] = {}
        # An op's graph holds its scalars. The outermost one takes them as inputs, which costs no op.
        self._embeds_scalars = False
        self._nodes: list[Node] = []
        self._lines: dict[Node, SourceLine | None] = {}
        self._used: dict[int, Handle] = {}

    def inner(self) -> Builder:
        inner = Builder(self._root, self.line, is_wide=self.is_wide)
        inner.tangents, inner._embeds_scalars = self.tangents, True
        inner.follows_masks, inner.is_in_backward_pass = self.follows_masks, self.is_in_backward_pass
        return inner

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        signature = signature_of(op, [x.spec for x in inputs])
        if self._embeds_scalars:
            inputs = [self._embedded(x) if type(x) is Literal else x for x in inputs]
        outputs = [_Value(spec) for spec in signature.output_specs]
        node = Node(signature, tuple([x.id for x in inputs]), tuple([y.id for y in outputs]))
        self._used.update({x.id: x for x in inputs})
        if not self.tangents.isdisjoint(node.inputs):
            self.tangents.update(node.outputs)
        self._nodes.append(node)
        self._lines[node] = self.line
        return outputs

    def _embedded(self, scalar: Handle) -> Handle:
        return self.run(op_of("Const", value=FrozenArray(scalar.numpy())), ())[0]

    def adopt(self, array: Any) -> Handle:
        return self._root.adopt(array)

    def root(self) -> AbstractContext:
        return self._root

    def known(self, value: Any, spec: Spec) -> Handle:
        """A constant of the jaxpr."""
        if isinstance(value, jax.Array):
            return self._root.constant(value)
        array = np.asarray(value, spec.dtype)
        return self._root.constant(array) if array.ndim else literal(array.item(), spec.dtype)

    def graphs(self, bodies: Sequence[Body], specs: Sequence[Spec]) -> tuple[list[Graph], list[Handle]]:
        """A graph for each body. The inputs of each are its parameters, and then all that any of them captured."""
        parameters = [_Value(spec) for spec in specs]
        if self._embeds_scalars and self.tangents:
            self.tangents.update(x.id for x in parameters)  # a loop may carry them
        parts = []
        for body in bodies:
            with use_context(self):
                results = self._own(body(parameters))
            nodes, used = needed_nodes(self._nodes, results)
            parts.append((nodes, results, used.difference(*[node.outputs for node in nodes])))
        free = set().union(*[free for _, _, free in parts]).difference(x.id for x in parameters)
        captures = [x for slot, x in self._used.items() if slot in free]
        inputs = [(x.id, x.spec) for x in (*parameters, *captures)]
        graphs = [self._with_lines(make_graph(inputs, nodes, results), nodes) for nodes, results, _ in parts]
        self._nodes = []
        return graphs, captures

    def _own(self, results: Sequence[Handle]) -> list[int]:
        """The slots of the results. Each is made by an op, so that a caller gets a new handle."""
        made = {slot for node in self._nodes for slot in node.outputs}
        return [y.id if y.id in made else self.run(IDENTITY, (y,))[0].id for y in results]

    def _with_lines(self, graph: Graph, nodes: Sequence[Node]) -> Graph:
        lines = [self._lines[node] for node in nodes]
        by_line = {line: caller_at(line.filename, line.code.co_name, line.number) for line in set(lines) if line}
        callers = tuple([line and by_line[line] for line in lines])
        return _graphs.get((graph, callers), lambda: GraphWithLines(graph, callers))


def builder() -> Builder:
    ctx = current_context()
    assert isinstance(ctx, Builder)
    return ctx


def nested(bodies: Sequence[Body], specs: Sequence[Spec]) -> tuple[list[Graph], list[Handle]]:
    """The graphs for an op to carry; see `Builder.graphs`."""
    return builder().inner().graphs(bodies, specs)


def run(op_type: str, *inputs: Handle, **attrs: Any) -> Handle:
    """Adds an op of one output."""
    return current_context().run(op_of(op_type, **attrs), inputs)[0]


def run_multiple(op_type: str, *inputs: Handle, **attrs: Any) -> Sequence[Handle]:
    return current_context().run(op_of(op_type, **attrs), inputs)


def reshaped(x: Handle, shape: Sequence[int]) -> Handle:
    return x if x.spec.shape == tuple(shape) else run("Reshape", x, shape=tuple(shape))


def transposed(x: Handle, order: Sequence[int]) -> Handle:
    return x if list(order) == sorted(order) else run("Transpose", x, perm=tuple(order))


def broadcast(x: Handle, shape: Sequence[int]) -> Handle:
    return x if x.spec.shape == tuple(shape) else run("BroadcastTo", x, shape=tuple(shape))


def cast(x: Handle, dtype: Any) -> Handle:
    return x if x.dtype == dtype else run("Cast", x, dtype=dtype)


def number(value: Any, like: Handle) -> Handle:
    return literal(value, like.dtype)
