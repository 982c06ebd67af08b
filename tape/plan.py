"""What the tape keeps for an op. It is worked out once for each kind of call, whatever the sizes."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Sequence
from operator import itemgetter
from typing import Any

from unified_api.core.errors import FailedPreconditionError
from unified_api.core.graph import Graph, graphs_in, has_stateful_gradient
from unified_api.core.handle import AbstractTensorHandle, Handle, NDArray
from unified_api.core.op import Op
from unified_api.core.precision import PRECISION, without_precision
from unified_api.core.spec import Spec
from unified_api.tape.precision import at_precision
from unified_api.tape.registry import (
    UNDECLARED,
    ForwardOperation,
    GradientFunction,
    GradientRegistry,
    InTensors,
    Rule,
    TensorGradient,
    default_registry,
)
from unified_api.tape.scaling import Growth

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
    """How to record ops of one type, on inputs of the same dtypes and ranks, of which the same ones are `tracked`.

    A record stores the handles at `kept` (positions among the inputs, then the outputs), weak references to the
    inputs at `weakly_kept`, and last, if `stores_function`, the gradient function itself. Otherwise the rule's
    factory is not called until the backward pass.
    """

    def __init__(
        self,
        op: Op,
        inputs: Sequence[Handle],
        outputs: Sequence[Handle],
        tracked: tuple[bool, ...],
        registry: GradientRegistry | None = None,
        rule: Rule | None = None,
        *,
        stores_function: bool = False,
    ) -> None:
        specs = [x.spec for x in (*inputs, *outputs)]
        self.input_count, self.output_count = len(inputs), len(outputs)
        self.tracked, self.registry, self.rule, self.stores_function = tracked, registry, rule, stores_function
        self.masking, self.scaling = (rule or UNDECLARED).masking, (rule or UNDECLARED).scaling
        self.is_known = all(spec.is_known for spec in specs)
        # Whether no gradient passes, so that there is nothing to record.
        self.is_cut = (rule is not None and rule.factory is None) or not (
            True in tracked and any(y.spec.is_inexact for y in outputs)
        )
        self.is_simple = len(outputs) == 1 and not (stores_function or op.is_transient)
        self.is_builtin = rule is not None and rule.is_builtin and not op.is_transient
        graphs = graphs_in(op)
        # Whether its backward step may be run twice, or traced once and reused, without anybody noticing.
        self.is_repeatable = (
            self.is_builtin
            and self.is_known
            and not (rule and rule.inspects_values)
            and not (graphs and has_stateful_gradient(op))
            and not any(graph.has_effects for graph in graphs)
            and not (graphs and registry and not registry.is_all_builtin())
        )
        self.growth, self.divisor = self.scaling.growth_of(tracked), self.scaling.divisor_of(op.attrs, tracked)
        self.has_graphs = bool(graphs)
        inner = set().union(*map(_op_types_in, graphs))
        if any((default_registry().find(name) or UNDECLARED).scaling.growth is Growth.EXPONENTIAL for name in inner):
            self.growth = Growth.EXPONENTIAL
        # Whether twice the gradient is sure to give twice the result. A user's function may clip it, or log it.
        self.is_linear = self.is_repeatable and "CustomGradient" not in {op.type, *inner}
        self.shortcuts: dict[Any, Any] = {}
        self.uses = 0.0
        # The rule itself, where it can be called with none of the checks and wrappers that others need.
        factory = rule.factory if rule and self.is_builtin and PRECISION not in op.attrs else None
        self.bare_rule = factory.rule if type(factory) is InTensors else None
        kept = [] if self.is_cut else self._needed_by_rule(op, specs)
        others = [at for at, is_tracked in enumerate(tracked) if not is_tracked and at not in kept]
        self.weakly_kept = tuple([at for at in others if self.is_known and not _is_small(specs[at])])
        self.kept = tuple(sorted({*kept, *others} - {*self.weakly_kept}))
        self.values_to_store = _storing(self.kept, self.weakly_kept)
        # For each input and output, its position among the stored values, if it is there.
        self.places = [self.kept.index(at) if at in self.kept else None for at in range(len(specs))]

    def for_one_family(self) -> Plan:
        """A copy for one op on one family of shapes, with room for its traced steps: see shortcuts.py."""
        copy = object.__new__(Plan)
        for name, value in vars(self).items():
            setattr(copy, name, value)  # `copy.copy` would leave attributes that are slower to read
        copy.shortcuts = {}
        return copy

    def _needed_by_rule(self, op: Op, specs: Sequence[Spec]) -> list[int]:
        """Runs the factory on absent values, and sees which of them its closure holds on to."""
        if self.is_known and (self.stores_function or self.rule is None):
            return []
        if not (self.is_known and self.rule and self.rule.is_builtin):
            return list(range(len(specs)))
        absent = list(map(Absent, specs))
        references = list(map(weakref.ref, absent))
        closure = self.call_factory(op, absent)
        del absent
        held = [at for at, reference in enumerate(references) if reference() is not None]
        del closure
        return held

    def call_factory(self, op: Op, handles: Sequence[Handle]) -> GradientFunction | None:
        """The gradient function of `op`, given its inputs and then its outputs."""
        assert self.rule is not None and self.rule.factory is not None
        count, precision = self.input_count, op.attrs.get(PRECISION)
        attrs = op.attrs if precision is None else without_precision(op.attrs)
        forward = ForwardOperation(op.type, handles[:count], handles[count:], attrs, self.registry)
        function: GradientFunction | None = self.rule.factory(forward)
        if type(function) is TensorGradient:
            function = function.restricted_to(self.tracked)
        return function if precision is None or function is None else at_precision(function, precision, count)


def _op_types_in(graph: Graph) -> set[str]:
    ops = {node.signature.op for node in graph.nodes}
    return {op.type for op in ops}.union(*[_op_types_in(inner) for op in ops for inner in graphs_in(op)])


def _is_small(spec: Spec) -> bool:
    return spec.size <= _MOST_ELEMENTS_KEPT_TO_EXPLAIN


def _storing(kept: tuple[int, ...], weakly_kept: tuple[int, ...]) -> Callable[[tuple[Handle, ...]], Sequence[Any]]:
    """From an op's inputs and outputs to the items that its record stores."""
    if weakly_kept:
        return lambda handles: (*[handles[at] for at in kept], *[weakref.ref(handles[at]) for at in weakly_kept])
    return itemgetter(*kept) if len(kept) > 1 else itemgetter(slice(kept[0], kept[0] + 1) if kept else slice(0))


def plan_for(
    registry: GradientRegistry,
    op: Op,
    inputs: Sequence[Handle],
    outputs: Sequence[Handle],
    nodes: Container[int],
    calls_factory: bool = True,
) -> Plan:
    """`nodes` has the ids that the tape tracks. With `calls_factory`, a user's factory runs as the op is recorded."""
    # Shapes, axes and windows are the attributes that are tuples. What a rule keeps must not depend on them.
    key: list[Any] = [op.type, calls_factory, *[item for item in op.attrs.items() if type(item[1]) is not tuple]]
    for x in inputs:
        spec = x.spec
        key += (x.id in nodes, spec.dtype, spec.ndim, _is_small(spec)) if spec.is_known else (x.id in nodes, spec)
    key += [y.spec.dtype if y.spec.is_known else y.spec for y in outputs]
    plan = None if op.is_transient else registry.plans.get(tuple(key))
    if plan is None:
        rule = registry.find(op.type)
        tracked = tuple([x.spec.is_inexact and x.id in nodes for x in inputs])
        stores = calls_factory and rule is not None and not rule.is_builtin and all(x.spec.is_known for x in inputs)
        plan = Plan(op, inputs, outputs, tracked, registry, rule, stores_function=stores)
        if not op.is_transient:
            registry.plans.put(tuple(key), plan)
    return plan
