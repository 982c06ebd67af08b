"""Patterns through branches, loops and maps, and so through a whole path."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from unified_api.autodiff.sparsity import links
from unified_api.autodiff.sparsity.links import Link, Pattern
from unified_api.autodiff.sparsity.patterns import Finder, Value, evaluated, stacked, union
from unified_api.autodiff.sparsity.recording import Path, passes_gradients
from unified_api.core.context import current_context
from unified_api.core.errors import Error
from unified_api.core.handle import Handle
from unified_api.core.op import Op, op_of
from unified_api.core.spec import spec_of
from unified_api.ops.tensor import box

_Model = Callable[[Finder, Sequence[Value]], list[Value]]


def find_pattern(path: Path, given: dict[int, Handle]) -> tuple[Pattern, list[int]]:
    """The pattern of a path's Jacobian, and the numbers of the given values that decided it."""
    values = {number: Value(given[number], None, frozenset([number]), varies) for number, _, varies in path.given}
    finder, (values[0],) = ControlFlowFinder.starting_from([values[0]])
    (result,) = finder.follow(path.steps, values, [path.result])
    return finder.whole(result), [number for number, _, _ in path.given if number in finder.consulted]


class ControlFlowFinder(Finder):
    def apply(self, op: Op, inputs: Sequence[Value]) -> list[Value]:
        ways = {"Cond": self._cond, "Scan": self._scan, "While": self._while, "Vmap": self._vmap}
        if not passes_gradients(op) or all(x.pattern is None for x in inputs):
            return evaluated(op, inputs)
        if op.type == "Recompute":
            return self.through(op.attrs["body"], inputs)
        return ways.get(op.type, super().apply)(op, inputs)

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
        end, outputs, order = count + op.attrs["xs_count"], evaluated(op, inputs), -1 if op.attrs.get("reverse") else 1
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
        body, outputs = op.attrs["body"], evaluated(op, inputs)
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
        body, size, outputs = op.attrs["body"], op.attrs["size"], evaluated(op, inputs)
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
        outputs = evaluated(op, inputs, run)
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
        inner, sources = self.starting_from([example[at] for at in active])
        fresh = dict(zip(active, sources, strict=True))
        results = model(inner, [fresh.get(at, x) for at, x in enumerate(example)])
        if own in inner.consulted:
            return None
        self.take_over(inner)
        ends, found = np.cumsum([0, *[x.handle.spec.size for x in sources]]), []
        for output, local in [(at, inner.whole(y)) for at, y in enumerate(results) if y.pattern is not None]:
            for at, start, end in zip(active, ends, ends[1:], strict=False):
                links.require_room(size * local[:, start:end].nnz, op_of("Vmap"))
                examples = links.identity(size) if mapped[at] else links.full(size, 1)
                found.append(Link(output, [at], [links.per_axis(examples, local[:, start:end])]))
        return found

    def stack(self, values: Sequence[Value]) -> Pattern | None:
        return stacked(list(map(self.or_empty, values))) if any(x.pattern is not None for x in values) else None


def _run_mapped(mapped: Sequence[bool], size: int, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
    ctx = current_context()
    specs = [spec_of(x.spec.shape[flag:], x.dtype) for x, flag in zip(inputs, mapped, strict=True)]
    body = ctx.trace(lambda inner, xs: inner.run(op, xs), specs).graph
    return ctx.run(op_of("Vmap", body=body, mapped=tuple(mapped), size=size), inputs)


def _slice(whole: Value, at: int) -> Value:
    handle = box(whole.handle)[at].handle
    rows = slice(at * handle.spec.size, (at + 1) * handle.spec.size)
    return whole._replace(handle=handle, pattern=None if whole.pattern is None else whole.pattern[rows])


def _example(inputs: Sequence[Value], mapped: Sequence[bool], at: int) -> list[Value]:
    return [_slice(x, at) if is_mapped else x for x, is_mapped in zip(inputs, mapped, strict=True)]


def _joined(value: Value, *others: Value) -> Value:
    """`value`, with all that it or the others depend on."""
    every = value, *others
    pattern = functools.reduce(union, [x.pattern for x in every])
    return Value(value.handle, pattern, frozenset().union(*[x.origins for x in every]), any(x.varies for x in every))


def _are_alike(a: Value, b: Value) -> bool:
    if a.pattern is None or b.pattern is None:
        return a.pattern is b.pattern and a.varies == b.varies
    return not (a.pattern != b.pattern).nnz
