"""Carries a sparsity pattern through a program, beside its values.

Each value has a pattern with a row for each of its elements and a column for each element of the argument. An op's
links turn the patterns of its inputs into those of its outputs. No floating value is looked at, so an entry that is
zero by chance stays. Indices and fixed masks are, and the finder notes which: the pattern holds only while they do.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from unified_api.autodiff.sparsity import links
from unified_api.autodiff.sparsity.links import Call, Link, Pattern
from unified_api.autodiff.sparsity.recording import Step, passes_gradients, quietly
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.ops.creation import ones
from unified_api.tape.nested import taped, trace_pure

# A few rows that very many others depend on, as with a mean, are kept once, behind columns of their own.
_MOST_SHARED_ROWS = 256
_WORTH_SHARING = 1 << 20


class Value(NamedTuple):
    handle: Handle
    # None if the value has no derivative by the argument.
    pattern: Pattern | None
    # The given values that it was computed from, and whether it changes with the argument.
    origins: frozenset[Hashable]
    varies: bool


class Finder:
    """Follows ops that carry no graph. `width` is the number of elements that the patterns are by."""

    def __init__(self, width: int) -> None:
        self.width = width
        # The origins of all values that were looked at, and how often one was.
        self.consulted: set[Hashable] = set()
        self.consultations = 0
        self._shared: Pattern = sparse.csr_array((0, width), dtype=bool)

    @classmethod
    def starting_from(cls, sources: Sequence[Value]) -> tuple[Self, list[Value]]:
        """A finder of patterns by the elements of these values, one after another, and the values with theirs."""
        ends = np.cumsum([0, *[x.handle.spec.size for x in sources]])
        finder, spans = cls(int(ends[-1])), map(np.arange, ends, ends[1:])
        return finder, [x._replace(pattern=finder._columns(span)) for x, span in zip(sources, spans, strict=True)]

    def _columns(self, chosen: np.ndarray) -> Pattern:
        return links.one_in_each_row(chosen, self.width + _MOST_SHARED_ROWS)

    def or_empty(self, value: Value) -> Pattern:
        return self._columns(np.full(value.handle.spec.size, -1)) if value.pattern is None else value.pattern

    def whole(self, value: Value) -> Pattern:
        """The value's pattern, with the shared rows written out."""
        return self._written_out(self.or_empty(value))

    def _written_out(self, pattern: Pattern) -> Pattern:
        own, count = pattern[:, : self.width], self._shared.shape[0]
        return own + _product(pattern[:, self.width : self.width + count], self._shared, None) if count else own

    def consult(self, value: Value) -> Handle:
        self.consulted |= value.origins
        self.consultations += 1
        return value.handle

    def take_over(self, inner: Finder) -> None:
        self.consulted |= inner.consulted
        self.consultations += inner.consultations

    # Programs

    def follow(self, steps: Sequence[Step], values: dict[int, Value], results: Sequence[int]) -> list[Value]:
        last_uses = {number: at for at, step in enumerate(steps) for number in step.inputs if number not in results}
        for at, (op, inputs, outputs) in enumerate(steps):
            if outputs:
                values.update(zip(outputs, self.apply(op, [values[number] for number in inputs]), strict=True))
            for number in inputs:
                if last_uses.get(number) == at:
                    values.pop(number, None)
        return [values[number] for number in results]

    def through(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        steps = [Step(signature.op, taken, made) for signature, taken, made in graph.nodes]
        return self.follow(steps, dict(enumerate(inputs)), graph.outputs)

    def apply(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        is_active = passes_gradients(op) and any(x.pattern is not None for x in inputs)
        outputs = evaluated(op, inputs)
        if not (is_active and any(y.handle.spec.is_inexact for y in outputs)):
            return outputs
        call = self.call_of(op, inputs, outputs)
        found = links.declared(call)
        return self.linked(op, self._by_rule(call, inputs) if found is None else found, inputs, outputs)

    def call_of(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> Call:
        specs = [tuple([x.handle.spec for x in values]) for values in (inputs, outputs)]
        active, varies = [at for at, x in enumerate(inputs) if x.pattern is not None], [x.varies for x in inputs]
        return Call(op, specs[0], specs[1], active, varies, lambda at: self.consult(inputs[at]), current_context().run)

    def linked(self, op: Op, found: Iterable[Link], inputs: Sequence[Value], outputs: Sequence[Value]) -> list[Value]:
        """The outputs with their patterns."""
        patterns: list[Pattern | None] = [None] * len(outputs)
        for output, positions, factors in found:
            pattern = stacked([inputs[at].pattern for at in positions])
            for factor in reversed(factors):
                pattern = self._times(factor.tocsr(), pattern, op)
            patterns[output] = union(patterns[output], pattern)
        return [y._replace(pattern=pattern) for y, pattern in zip(outputs, patterns, strict=True)]

    def _times(self, factor: Pattern, pattern: Pattern, op: Op) -> Pattern:
        first, count = self._shared.shape[0], pattern.shape[0]
        if first + count <= _MOST_SHARED_ROWS and _most_entries(factor, pattern) > max(_WORTH_SHARING, 4 * factor.nnz):
            self._shared = stacked([self._shared, self._written_out(pattern)])
            pattern = self._columns(self.width + first + np.arange(count))
        return _product(factor, pattern, op)

    def _by_rule(self, call: Call, inputs: Sequence[Value]) -> list[Link]:
        """The links that the op's own backward function shows, so that a custom gradient counts as it is written."""
        count, needed = len(inputs), [x.pattern is not None for x in inputs]
        floating = [at for at, spec in enumerate(call.output_specs) if spec.is_inexact]
        reached: list[int] = []

        def backward(ctx: AbstractContext, values: Sequence[Handle]) -> list[Handle]:
            seeds = dict(zip(floating, values[count:], strict=True))
            _, pullback = taped(lambda inner, xs: inner.run(call.op, xs), values[:count], needed, None)
            gradients = pullback(ctx, list(map(seeds.get, range(len(call.output_specs)))))
            reached.extend(at for at, g in enumerate(gradients) if g is not None)
            return list(filter(None, gradients))

        specs = [call.output_specs[at] for at in floating]
        try:
            function = trace_pure(backward, [*call.input_specs, *specs], "backward")
        except Exception:
            # The rule needs values, as one in NumPy does. If it is broken instead, the pass that runs it will raise.
            return links.all_tied(call)
        if not reached:
            return []
        inner, seeds = self.starting_from([_outside(ones(s.shape, dtype=s.dtype).handle, True) for s in specs])
        closure = [_outside(x, call.op.is_transient) for x in function.closure(current_context())]
        gradients = inner.through(function.graph, [*[x._replace(pattern=None) for x in inputs], *seeds, *closure])
        self.take_over(inner)
        local, ends = stacked(list(map(inner.whole, gradients))).T.tocsr(), np.cumsum([0, *[s.size for s in specs]])
        return [Link(at, reached, [local[start:end]]) for at, start, end in zip(floating, ends, ends[1:], strict=False)]


def _outside(handle: Handle, varies: bool) -> Value:
    return Value(handle, None, frozenset(), varies)


def evaluated(op: Op, inputs: Sequence[Value], run: Callable[..., Sequence[Handle]] | None = None) -> list[Value]:
    """The op's outputs, with no patterns yet."""
    origins, varies = frozenset().union(*[x.origins for x in inputs]), any(x.varies for x in inputs)
    return [
        Value(y, None, origins, varies) for y in (run or current_context().run)(quietly(op), [x.handle for x in inputs])
    ]


def union(a: Pattern | None, b: Pattern | None) -> Pattern | None:
    return b if a is None else a if b is None or b is a else a + b


def stacked(patterns: Sequence[Pattern]) -> Pattern:
    return patterns[0] if len(patterns) == 1 else sparse.vstack(patterns, "csr")


def _most_entries(factor: Pattern, pattern: Pattern) -> int:
    """An upper bound on the entries of their product."""
    totals = np.concatenate([[0], np.cumsum(np.diff(pattern.indptr)[factor.indices], dtype=np.int64)])
    return int(np.minimum(np.diff(totals[factor.indptr]), pattern.shape[1]).sum())


def _product(factor: Pattern, pattern: Pattern, op: Op | None) -> Pattern:
    if factor.shape[0] * pattern.shape[1] > links.MOST_ENTRIES:
        links.require_room(_most_entries(factor, pattern), op)
    return factor @ pattern
