"""What a trace took for granted, beyond its arguments: rules, users' ops, which variables train, and more."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from operator import attrgetter
from typing import Any

from unified_api.backends.compiler.signatures import kernel_signature
from unified_api.backends.kernels import KERNELS
from unified_api.backends.tracing import is_inside_jax
from unified_api.core.cell import FAILURE, StateCell
from unified_api.core.conditions import Conditions
from unified_api.core.function import GraphFunction
from unified_api.core.graph import Graph, graphs_in
from unified_api.core.scopes import Choice
from unified_api.ops.autocasting import autocast_dtype
from unified_api.tape import GradientRegistry

_is_trainable = attrgetter("trainable")
_noting: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


class Assumptions:
    def __init__(self) -> None:
        self._rules: dict[GradientRegistry, dict[str, Any]] = {}
        self._kernels: dict[str, Any] = {}
        self._cells: dict[StateCell, None] = {}
        self._flags: list[bool] = []
        self._autocast = autocast_dtype()
        # Noted only if the trace has values to test, which it does not do inside a JAX transform.
        self._is_inside_jax: bool | None = None
        self.conditions = Conditions()

    def noting(self) -> Choice[Assumptions]:
        """A block in which `assume_rules` and its kin add to these."""
        return Choice(_noting, self)

    def settle(self, function: GraphFunction) -> None:
        """Adds what the finished trace itself shows."""
        self._note_kernels(function.graph)
        if FAILURE in function.writes:
            self._is_inside_jax = is_inside_jax()
        self._cells.update({cell: None for cell in function.reads if cell.spec.is_inexact})
        self._flags = list(map(_is_trainable, self._cells))

    def _note_kernels(self, graph: Graph) -> None:
        if any(kernel_signature(node.signature).checked for node in graph.nodes):
            self._is_inside_jax = is_inside_jax()
        for op in {node.signature.op for node in graph.nodes}:
            if op.type in KERNELS and KERNELS[op.type].is_foreign:
                self._kernels[op.type] = KERNELS[op.type]
            for inner in graphs_in(op):
                self._note_kernels(inner)

    def hold(self) -> bool:
        if self._autocast is not autocast_dtype():
            return False
        if self._is_inside_jax is not None and self._is_inside_jax is not is_inside_jax():
            return False
        for registry, seen in self._rules.items():
            rules = registry.rules
            if rules is not seen:
                # A rule for one more op changes nothing.
                if any(rules.get(op_type) is not rule for op_type, rule in seen.items()):
                    return False
                self._rules[registry] = rules
        for op_type, kernel in self._kernels.items():
            if KERNELS.get(op_type) is not kernel:
                return False
        if self.conditions and not self.conditions.hold():
            return False
        return not self._flags or self._flags == list(map(_is_trainable, self._cells))

    def pass_on(self) -> None:
        """The trace in progress, which has used this one, assumes the same."""
        for registry in self._rules:
            assume_rules(registry)
        assume_trainability(self._cells)
        self.conditions.pass_on()


def assume_rules(registry: GradientRegistry) -> None:
    """The trace in progress, if there is one, lasts only as long as these rules do."""
    if (noted := _noting.get()) is not None:
        noted._rules[registry] = registry.rules


def assume_trainability(cells: Iterable[StateCell]) -> None:
    """The trace in progress, if there is one, lasts only until one of these is frozen or thawed."""
    if (noted := _noting.get()) is not None:
        noted._cells.update(dict.fromkeys(cells))
