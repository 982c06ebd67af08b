"""How to record an op: worked out once for each op, its specs, and which inputs the tape tracks."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from unified_api.core import dtypes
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


class Absent(AbstractTensorHandle):
    """Stands for a value that the tape did not keep: only its shape and dtype are left."""

    __slots__ = ()
    is_concrete = False

    def numpy(self) -> NDArray:
        raise FailedPreconditionError("The tape did not keep this value.")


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
        self.is_known = all(spec.is_known for spec in input_specs + output_specs)
        self.is_cut = (rule is not None and rule.factory is None) or not (
            any(tracked) and any(spec.is_inexact for spec in output_specs)
        )
        self.is_builtin = rule is not None and rule.is_builtin and not op.is_transient
        # Whether the ops of this record's backward pass follow from the plan alone.
        self.is_repeatable = (
            self.is_builtin
            and self.is_known
            and not (rule and rule.inspects_values)
            and not (graphs_in(op) and registry and not registry.is_all_builtin())
        )
        self.nbytes = sum([spec.nbytes for spec in output_specs]) if self.is_known else 0
        self.is_half = any(dtypes.is_half(spec.dtype) for spec in input_specs)
        # How often its backward step has run by the rule, and then that step as a function; see stepwise.py.
        self.uses = 0
        self.steps: dict[Any, Any] = {}
        self._absent = [Absent(spec) for spec in input_specs + output_specs]
        kept = set() if self.is_cut else self._needed_by_rule()
        untracked = [at for at, is_tracked in enumerate(tracked) if not is_tracked and at not in kept]
        small = {at for at in untracked if not self.is_known or input_specs[at].size <= _MOST_ELEMENTS_KEPT_TO_EXPLAIN}
        self.kept = tuple(sorted(kept | small))
        self.weakly_kept = tuple(at for at in untracked if at not in small)
        self.stored_count = len(self.kept) + len(self.weakly_kept) + stores_function
        # Whether the tape's written-out path for one output can record this.
        self.is_simple = not (self.is_cut or stores_function) and len(output_specs) == 1

    def _needed_by_rule(self) -> set[int]:
        """Runs the factory on absent values, and sees which of them its closure holds on to."""
        if self.is_known and (self.stores_function or self.rule is None):
            return set()
        if not (self.is_known and self.rule and self.rule.is_builtin):
            return set(range(len(self._absent)))
        absent = [Absent(handle.spec) for handle in self._absent]
        references = [weakref.ref(handle) for handle in absent]
        closure = self.call_factory(absent)
        del absent
        held = {at for at, reference in enumerate(references) if reference() is not None}
        del closure
        return held

    def call_factory(self, handles: Sequence[Handle]) -> GradientFunction | None:
        assert self.rule is not None and self.rule.factory is not None
        count = len(self.input_specs)
        precision = self.op.attrs.get(PRECISION)
        attrs = self.op.attrs if precision is None else without_precision(self.op.attrs)
        forward = ForwardOperation(self.op.type, handles[:count], handles[count:], attrs, self.registry)
        function: GradientFunction | None = self.rule.factory(forward)
        if type(function) is TensorGradient:
            function = function.restricted_to(self.tracked)
        return function if precision is None or function is None else at_precision(function, precision, count)

    def handles(self, stored: Sequence[Any]) -> list[Handle]:
        """The op's inputs and outputs, with absent values for those that were not kept."""
        handles: list[Handle] = list(self._absent)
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


def make_plan(
    registry: GradientRegistry, key: tuple[Any, ...], outputs: Sequence[Handle], *, deferred: bool = False
) -> Plan:
    """`key` is the op, then for each input its spec and whether the tape does not track it."""
    op, specs = key[0], key[1::2]
    rule = registry.find(op.type)
    is_known = all(spec.is_known for spec in specs)
    calls_factory_now = rule is not None and not rule.is_builtin and is_known and not deferred
    tracked = tuple(not is_untracked and spec.is_inexact for spec, is_untracked in zip(specs, key[2::2], strict=True))
    plan = Plan(op, specs, tuple(y.spec for y in outputs), tracked, registry, rule, stores_function=calls_factory_now)
    return plan if op.is_transient or deferred else registry.plans.put(key, plan)


# In a tape's structure, a watched value: a node that no op produced.
WATCHED = None


class Record(NamedTuple):
    """One recorded op. A node numbers a tracked value; an op's outputs take consecutive nodes."""

    plan: Plan
    inputs: Sequence[int | None]
    first_output: int
    first_stored: int


# A third of the time that the constructor takes.
_new_record = tuple.__new__


def records_in(structure: Sequence[Any]) -> Iterator[Record]:
    """Reads a tape's flat structure: each plan is followed by the nodes of its inputs."""
    # The garbage collector does not follow tuples of numbers.
    structure, at, node, stored = tuple(structure), 0, 0, 0
    while at < len(structure):
        plan = structure[at]
        at += 1
        if plan is WATCHED:
            node += 1
            continue
        end = at + len(plan.tracked)
        yield _new_record(Record, (plan, structure[at:end], node, stored))
        at, node, stored = end, node + len(plan.output_specs), stored + plan.stored_count
