"""How to record an op: worked out once for each op, its specs, and which inputs the tape tracks."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, compress, count, repeat
from operator import add, attrgetter, call, is_not, itemgetter
from typing import Any, NamedTuple

from unified_api.core.caches import cached
from unified_api.core.errors import FailedPreconditionError, InvalidArgumentError
from unified_api.core.graph import graphs_in
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.core.op import Op
from unified_api.core.precision import PRECISION, without_precision
from unified_api.core.spec import Spec
from unified_api.tape.precision import at_precision
from unified_api.tape.registry import (
    ForwardOperation,
    GradientFunction,
    GradientRegistry,
    Masking,
    Rule,
    TensorGradient,
    missing_rule,
)

# To explain a NaN the tape replays the forward pass, so it keeps the inputs that it cannot compute again.
# Those larger than this it holds only weakly.
_MOST_ELEMENTS_KEPT_TO_EXPLAIN = 4096

_is_known, _is_inexact, _nbytes = map(attrgetter, ("is_known", "is_inexact", "nbytes"))


class Absent(AbstractTensorHandle):
    """Stands for a value that the tape did not keep: only its shape and dtype are left."""

    __slots__ = ()
    is_concrete = False

    def numpy(self) -> NDArray:
        raise FailedPreconditionError("The tape did not keep this value.")


_absent = cached(1024)(Absent)


class Plan:
    """What the tape stores for an op, and how it gets the op's gradient function from that.

    The stored items of one record are the handles at `kept` (positions among the inputs, then the
    outputs), weak references to the inputs at `weakly_kept`, and last, if `stores_function`, the
    gradient function itself. Otherwise the rule's factory is not called until the backward pass.
    """

    def __init__(
        self,
        op: Op,
        input_specs: tuple[Spec, ...],
        output_specs: tuple[Spec, ...],
        tracked: tuple[bool, ...],
        registry: GradientRegistry | None = None,
        rule: Rule | None = None,
        *,
        stores_function: bool = False,
    ) -> None:
        self.op = op
        self.input_specs = input_specs
        self.output_specs = output_specs
        self.tracked = tracked
        self.registry = registry
        self.rule = rule
        self.masking = Masking.OPAQUE if rule is None else rule.masking
        self.stores_function = stores_function
        # A new shape makes a new plan for each op, so this is written for speed.
        specs = input_specs + output_specs
        self.is_known = all(map(_is_known, specs))
        self.is_cut = (rule is not None and rule.factory is None) or not (
            True in tracked and any(map(_is_inexact, output_specs))
        )
        self.is_builtin = rule is not None and rule.is_builtin and not op.is_transient
        # Whether the ops of this record's backward pass follow from the plan alone.
        self.is_repeatable = (
            self.is_builtin
            and self.is_known
            and not (rule and rule.inspects_values)
            and not (op.attrs and graphs_in(op) and registry and not registry.is_all_builtin())
        )
        self.nbytes = sum(map(_nbytes, output_specs)) if self.is_known else 0
        self.input_count, self.output_count = len(input_specs), len(output_specs)
        # How often its backward step has run by the rule, and then that step as a function; see stepwise.py.
        self.uses = 0
        self.steps: dict[Any, Any] = {}
        kept = [] if self.is_cut else self._needed_by_rule(specs)
        weakly_kept: list[int] = []
        if False in tracked:
            for at, spec in enumerate(input_specs):
                if not tracked[at] and at not in kept:
                    is_small = not self.is_known or spec.size <= _MOST_ELEMENTS_KEPT_TO_EXPLAIN
                    (kept if is_small else weakly_kept).append(at)
            kept.sort()
        self.kept, self.weakly_kept = tuple(kept), tuple(weakly_kept)
        self.values_to_store = _storing(self.kept, self.weakly_kept)
        self.stored_count = len(kept) + len(weakly_kept) + stores_function
        # Whether the tape's written-out path for one output can record this.
        self.is_simple = not stores_function and len(output_specs) == 1

    def _needed_by_rule(self, specs: Sequence[Spec]) -> list[int]:
        """Runs the factory on absent values, and sees which of them its closure holds on to."""
        if self.is_known and (self.stores_function or self.rule is None):
            return []
        if not (self.is_known and self.rule and self.rule.is_builtin):
            return list(range(len(specs)))
        absent = list(map(Absent, specs))
        references = list(map(weakref.ref, absent))
        closure = self.call_factory(absent)
        del absent
        held = list(compress(count(), map(call, references)))
        del closure
        return held

    def call_factory(self, handles: Sequence[Handle]) -> GradientFunction | None:
        assert self.rule is not None and self.rule.factory is not None
        inputs = self.input_count
        precision = self.op.attrs.get(PRECISION)
        attrs = self.op.attrs if precision is None else without_precision(self.op.attrs)
        forward = ForwardOperation(self.op.type, handles[:inputs], handles[inputs:], attrs, self.registry)
        function: GradientFunction | None = self.rule.factory(forward)
        if type(function) is TensorGradient:
            function = function.restricted_to(self.tracked)
        return function if precision is None or function is None else at_precision(function, precision, inputs)

    def handles(self, stored: Sequence[Any]) -> list[Handle]:
        """The op's inputs and outputs, with absent values for those that were not kept."""
        handles: list[Handle] = list(map(_absent, self.input_specs + self.output_specs))
        for position, handle in zip(self.kept, stored, strict=False):
            handles[position] = handle
        return handles

    def gradient_function(self, stored: Sequence[Any]) -> GradientFunction:
        if self.rule is None and not self.stores_function:
            raise missing_rule(self.op.type)
        function = stored[-1] if self.stores_function else self.call_factory(self.handles(stored))
        if function is None:
            raise InvalidArgumentError(
                f"The gradient passes through {self.op.type or 'an op'}, which was recorded with no gradient "
                "function. Give it one, or mark its type with registry.register_not_differentiable."
            )
        return function

    def specialized(self, stored: Sequence[Any]) -> Plan:
        """The plan of a record whose shapes were partly unknown, now that they are known."""
        if self.is_known:
            return self
        plan = copy.copy(self)
        specs = tuple(handle.spec for handle in self.handles(stored))
        plan.input_specs, plan.output_specs = specs[: len(self.tracked)], specs[len(self.tracked) :]
        return plan


@cached(256)
def _storing(kept: tuple[int, ...], weakly_kept: tuple[int, ...]) -> Callable[[tuple[Handle, ...]], Sequence[Any]]:
    """From an op's inputs and outputs to the items that its record stores."""
    if weakly_kept:
        return lambda handles: [
            *map(handles.__getitem__, kept),
            *map(weakref.ref, map(handles.__getitem__, weakly_kept)),
        ]
    return itemgetter(*kept) if len(kept) > 1 else itemgetter(slice(kept[0], kept[0] + 1) if kept else slice(0))


def make_plan(
    registry: GradientRegistry, key: tuple[Any, ...], outputs: Sequence[Handle], *, deferred: bool = False
) -> Plan:
    """`key` is the op, then for each input its spec and whether the tape does not track it."""
    op, specs = key[0], key[1::2]
    rule = registry.find(op.type)
    is_known = all(map(_is_known, specs))
    calls_factory_now = rule is not None and not rule.is_builtin and is_known and not deferred
    tracked = tuple([spec.is_inexact and not key[2 * at] for at, spec in enumerate(specs, 1)])
    plan = Plan(op, specs, tuple([y.spec for y in outputs]), tracked, registry, rule, stores_function=calls_factory_now)
    return plan if op.is_transient or deferred else registry.plans.put(key, plan)


class _Watched(Plan):
    def __init__(self) -> None:
        self.input_count, self.output_count, self.stored_count = 0, 1, 0


# In a tape's structure, a watched value: a node that no op produced.
WATCHED = _Watched()


class Record(NamedTuple):
    """One recorded op. A node numbers a tracked value; an op's outputs take consecutive nodes."""

    plan: Plan
    # The node of each input; None for one that is not tracked.
    inputs: Sequence[Any]
    first_output: int
    first_stored: int


# A third of the time that the constructor takes.
_new_record = tuple.__new__


def records_in(structure: Sequence[Any]) -> Iterator[Record]:
    """Reads a tape's flat structure: each plan is followed by the nodes of its inputs. No Python runs per record."""
    # The garbage collector does not follow tuples of numbers.
    structure = tuple(structure)
    is_plan = list(map(isinstance, structure, repeat(Plan)))
    plans, starts = list(compress(structure, is_plan)), list(compress(count(1), is_plan))
    inputs = map(structure.__getitem__, map(slice, starts, map(add, starts, map(attrgetter("input_count"), plans))))
    first_outputs = accumulate(map(attrgetter("output_count"), plans), initial=0)
    first_stored = accumulate(map(attrgetter("stored_count"), plans), initial=0)
    fields = zip(plans, inputs, first_outputs, first_stored, strict=False)
    return map(_new_record, repeat(Record), compress(fields, map(is_not, plans, repeat(WATCHED))))
