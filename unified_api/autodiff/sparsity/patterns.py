"""Carries a sparsity pattern through a program, beside its values.

Each value has a pattern with a row for each of its elements and a column for each element of the argument. An op's
links turn the patterns of its inputs into those of its outputs. No floating value is looked at, so an entry that is
zero by chance stays. Indices and fixed masks are, and the finder notes which: the pattern holds only while they do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from unified_api.autodiff.sparsity import links
from unified_api.autodiff.sparsity.links import Call, Link, Pattern
from unified_api.autodiff.sparsity.recording import Path, Step, passes_gradients, quietly
from unified_api.core.context import AbstractContext, current_context
from unified_api.core.errors import Error
from unified_api.core.graph import Graph
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.spec import spec_of
from unified_api.ops.creation import ones
from unified_api.ops.tensor import box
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


_Model = Callable[["Finder", Sequence[Value]], list[Value]]


def find_pattern(path: Path, given: dict[int, Handle]) -> tuple[Pattern, list[int]]:
    """The pattern of a path's Jacobian, and the numbers of the given values that decided it."""
    values = {number: Value(given[number], None, frozenset([number]), varies) for number, _, varies in path.given}
    finder, (values[0],) = Finder.starting_from([values[0]])
    (result,) = finder.follow(path.steps, values, [path.result])
    return finder.whole(result), [number for number, _, _ in path.given if number in finder.consulted]


class Finder:
    def __init__(self, width: int) -> None:
        self.width = width
        # The origins of all values that were looked at, and how often one was.
        self.consulted: set[Hashable] = set()
        self.consultations = 0
        self._shared: Pattern = sparse.csr_array((0, width), dtype=bool)

    @staticmethod
    def starting_from(sources: Sequence[Value]) -> tuple[Finder, list[Value]]:
        """A finder of patterns by the elements of these values, one after another, and the values with theirs."""
        ends = np.cumsum([0, *[x.handle.spec.size for x in sources]])
        finder, spans = Finder(int(ends[-1])), map(np.arange, ends, ends[1:])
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

    def _take_over(self, inner: Finder) -> None:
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
        if is_active and op.type in _CONTROL_FLOW:
            return _CONTROL_FLOW[op.type](self, op, inputs)
        outputs = _evaluated(op, inputs)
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
            pattern = _stacked([inputs[at].pattern for at in positions])
            for factor in reversed(factors):
                pattern = self._times(factor.tocsr(), pattern, op)
            patterns[output] = _union(patterns[output], pattern)
        return [y._replace(pattern=pattern) for y, pattern in zip(outputs, patterns, strict=True)]

    def _times(self, factor: Pattern, pattern: Pattern, op: Op) -> Pattern:
        first, count = self._shared.shape[0], pattern.shape[0]
        if first + count <= _MOST_SHARED_ROWS and _most_entries(factor, pattern) > max(_WORTH_SHARING, 4 * factor.nnz):
            self._shared = _stacked([self._shared, self._written_out(pattern)])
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
        inner, seeds = Finder.starting_from([_outside(ones(s.shape, dtype=s.dtype).handle, True) for s in specs])
        closure = [_outside(x, call.op.is_transient) for x in function.closure(current_context())]
        gradients = inner.through(function.graph, [*[x._replace(pattern=None) for x in inputs], *seeds, *closure])
        self._take_over(inner)
        local, ends = _stacked(list(map(inner.whole, gradients))).T.tocsr(), np.cumsum([0, *[s.size for s in specs]])
        return [Link(at, reached, [local[start:end]]) for at, start, end in zip(floating, ends, ends[1:], strict=False)]

    # Control flow

    def _recomputed(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        return self.through(op.attrs["body"], inputs)

    def _cond(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        predicate, *operands = inputs
        taken, other = [op.attrs[name] for name in ("if_true", "if_false")][:: 1 if predicate.handle.numpy() else -1]
        results = self.through(taken, operands)
        try:
            others = self.through(other, operands) if predicate.varies else None
        except Error:
            others = None  # it does not run on these values
        if others is None:
            self.consult(predicate)
        return [_joined(y, predicate, z) for y, z in zip(results, others or results, strict=True)]

    def _scan(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        body, count, length = op.attrs["body"], op.attrs["carry_count"], op.attrs["length"]
        end, outputs, order = count + op.attrs["xs_count"], _evaluated(op, inputs), -1 if op.attrs.get("reverse") else 1
        if length and not count:
            # With no state it is a map, as `lax.map` makes.
            mapped = [at < end for at in range(len(inputs))]
            found = self._alike_for_all(lambda finder, xs: finder.through(body, xs), inputs, mapped, length)
            if found is not None:
                return self.linked(op, found, inputs, outputs)
        state, ys = list(inputs[:count]), []
        are_steps_alike = all(x.pattern is None for x in inputs[count:end])
        for at in range(length)[::order]:
            before = self.consultations
            results = self.through(body, [*state, *[_slice(x, at) for x in inputs[count:end]], *inputs[end:]])
            ys.append(results[count:])
            previous, state = state, results[:count]
            if are_steps_alike and before == self.consultations and all(map(_are_alike, previous, state)):
                ys += ys[-1:] * (length - len(ys))
                break
        patterns = [x.pattern for x in state] + [self.stack(each) for each in zip(*ys[::order], strict=True)]
        return [y._replace(pattern=pattern) for y, pattern in zip(outputs, patterns, strict=False)] + outputs[
            len(patterns) :
        ]

    def _while(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        """The patterns of all steps are joined. Once a step adds nothing, they hold however long the loop runs."""
        body, outputs = op.attrs["body"], _evaluated(op, inputs)
        count = len(body.outputs)
        state = list(inputs[:count])
        for _ in range(int(outputs[-1].handle.numpy())):
            before, previous = self.consultations, state
            state = list(map(_joined, self.through(body, [*state, *inputs[count:]]), previous))
            if before == self.consultations and all(map(_are_alike, previous, state)):
                break
        else:
            self.consult(state[0])
        return [y._replace(pattern=x.pattern) for y, x in zip(outputs, state, strict=False)] + outputs[count:]

    def _vmap(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        body, size, outputs = op.attrs["body"], op.attrs["size"], _evaluated(op, inputs)
        if not size:
            return outputs
        found = self._alike_for_all(lambda finder, xs: finder.through(body, xs), inputs, op.attrs["mapped"], size)
        if found is not None:
            return self.linked(op, found, inputs, outputs)
        values, mapped = list(inputs), list(op.attrs["mapped"])
        for signature, taken, made in body.nodes:
            own, flags = [values[slot] for slot in taken], [mapped[slot] for slot in taken]
            if made:
                values += (
                    self._one_mapped(signature.op, own, flags, size) if any(flags) else self.apply(signature.op, own)
                )
                mapped += [any(flags)] * len(made)
        patterns = [
            values[slot].pattern if mapped[slot] else self.stack([values[slot]] * size) for slot in body.outputs
        ]
        return [y._replace(pattern=pattern) for y, pattern in zip(outputs, patterns, strict=True)]

    def _one_mapped(self, op: Op, inputs: Sequence[Value], mapped: Sequence[bool], size: int) -> list[Value]:
        """One op of a map whose examples differ in their indices."""
        run = functools.partial(_run_mapped, mapped, size)
        outputs = _evaluated(op, inputs, run)
        call = self.call_of(op, inputs, outputs)
        if not (call.active and passes_gradients(op)):
            return outputs
        call.run = run
        model: _Model = lambda finder, xs: finder.apply(op, xs)
        found = list(links.copied(call)) if links.is_copying(call) else self._alike_for_all(model, inputs, mapped, size)
        if found is not None:
            return self.linked(op, found, inputs, outputs)
        examples = [self.apply(op, _example(inputs, mapped, at)) for at in range(size)]
        return [y._replace(pattern=self.stack(each)) for y, *each in zip(outputs, *examples, strict=True)]

    def _alike_for_all(
        self, model: _Model, inputs: Sequence[Value], mapped: Sequence[bool], size: int
    ) -> list[Link] | None:
        """The links of a map, from its first example; None if another example could have other links."""
        own, example = object(), _example(inputs, mapped, 0)
        example = [
            x._replace(origins=x.origins | {own}) if flag else x for x, flag in zip(example, mapped, strict=True)
        ]
        active = [at for at, x in enumerate(inputs) if x.pattern is not None]
        inner, sources = Finder.starting_from([example[at] for at in active])
        fresh = dict(zip(active, sources, strict=True))
        results = model(inner, [fresh.get(at, x) for at, x in enumerate(example)])
        if own in inner.consulted:
            return None
        self._take_over(inner)
        ends, found = np.cumsum([0, *[x.handle.spec.size for x in sources]]), []
        for output, local in [(at, inner.whole(y)) for at, y in enumerate(results) if y.pattern is not None]:
            for at, start, end in zip(active, ends, ends[1:], strict=False):
                links.require_room(size * local[:, start:end].nnz, op_of("Vmap"))
                examples = links.identity(size) if mapped[at] else links.full(size, 1)
                found.append(Link(output, [at], [links.per_axis(examples, local[:, start:end])]))
        return found

    def stack(self, values: Sequence[Value]) -> Pattern | None:
        return _stacked(list(map(self.or_empty, values))) if any(x.pattern is not None for x in values) else None


_CONTROL_FLOW: dict[str, Callable[[Finder, Op, Sequence[Value]], list[Value]]] = {
    "Cond": Finder._cond,
    "Scan": Finder._scan,
    "While": Finder._while,
    "Vmap": Finder._vmap,
    "Recompute": Finder._recomputed,
}


def _outside(handle: Handle, varies: bool) -> Value:
    return Value(handle, None, frozenset(), varies)


def _evaluated(op: Op, inputs: Sequence[Value], run: Callable[..., Sequence[Handle]] | None = None) -> list[Value]:
    """The op's outputs, with no patterns yet."""
    origins, varies = frozenset().union(*[x.origins for x in inputs]), any(x.varies for x in inputs)
    return [
        Value(y, None, origins, varies) for y in (run or current_context().run)(quietly(op), [x.handle for x in inputs])
    ]


def _run_mapped(mapped: Sequence[bool], size: int, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
    ctx = current_context()
    specs = [spec_of(x.spec.shape[flag:], x.dtype) for x, flag in zip(inputs, mapped, strict=True)]
    body = ctx.trace(lambda inner, xs: inner.run(op, xs), specs).graph
    return ctx.run(op_of("Vmap", body=body, mapped=tuple(mapped), size=size), inputs)


def _slice(stacked: Value, at: int) -> Value:
    handle = box(stacked.handle)[at].handle
    rows = slice(at * handle.spec.size, (at + 1) * handle.spec.size)
    return stacked._replace(handle=handle, pattern=None if stacked.pattern is None else stacked.pattern[rows])


def _example(inputs: Sequence[Value], mapped: Sequence[bool], at: int) -> list[Value]:
    return [_slice(x, at) if is_mapped else x for x, is_mapped in zip(inputs, mapped, strict=True)]


def _joined(value: Value, *others: Value) -> Value:
    """`value`, with all that it or the others depend on."""
    every = value, *others
    pattern = functools.reduce(_union, [x.pattern for x in every])
    return Value(value.handle, pattern, frozenset().union(*[x.origins for x in every]), any(x.varies for x in every))


def _are_alike(a: Value, b: Value) -> bool:
    if a.pattern is None or b.pattern is None:
        return a.pattern is b.pattern and a.varies == b.varies
    return not (a.pattern != b.pattern).nnz


def _union(a: Pattern | None, b: Pattern | None) -> Pattern | None:
    return b if a is None else a if b is None or b is a else a + b


def _stacked(patterns: Sequence[Pattern]) -> Pattern:
    return patterns[0] if len(patterns) == 1 else sparse.vstack(patterns, "csr")


def _most_entries(factor: Pattern, pattern: Pattern) -> int:
    """An upper bound on the entries of their product."""
    totals = np.concatenate([[0], np.cumsum(np.diff(pattern.indptr)[factor.indices], dtype=np.int64)])
    return int(np.minimum(np.diff(totals[factor.indptr]), pattern.shape[1]).sum())


def _product(factor: Pattern, pattern: Pattern, op: Op | None) -> Pattern:
    if factor.shape[0] * pattern.shape[1] > links.MOST_ENTRIES:
        links.require_room(_most_entries(factor, pattern), op)
    return factor @ pattern
