"""Decides from a tape's records alone where masks are made, so that a program pays only for those that can matter.

A node gets a mask if all that use it give it one, and if behind it lies a rule that could make NaN of a zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from unified_api.core.graph import Graph, graphs_in
from unified_api.tape.backward import Need as Need
from unified_api.tape.masking import Applied, Discards, Risk, Routing
from unified_api.tape.record import Record
from unified_api.tape.registry import default_registry, on_trial

Step: TypeAlias = tuple[Record, Need]
# The need of an input whose gradient is wanted is a sum of these.
GRADIENT = 1
# The mask that arrives may hide NaN, so the rule's factors must be blanked.
BLANKING = 2
# The gradient may come with a scale; see ranges.py.
SCALE = 4
# Times the risk that lies behind the input, if it is to get a mask.
MASK = 8

# Plain numbers, which compare several times faster.
_ROWS, _ELEMENTS, _POLES = int(Risk.ROWS), int(Risk.ELEMENTS), int(Risk.POLES)
_ANYTHING = int(Discards.ANYTHING)


def risk_behind(need: int) -> int:
    """What an input's mask is wanted for; 0 if it is not."""
    return need // MASK


def is_worth_a_mask(discards: int, risk: int) -> bool:
    return risk >= _ELEMENTS if discards < _ANYTHING else risk > 0


def with_masks(
    steps: Sequence[Step], targets: Iterable[tuple[int, int]], sources: Iterable[tuple[int, int]]
) -> list[Step]:
    """`targets` are nodes with what their seeds discard; `sources`, with the risk that lies behind them."""
    risks = _risks(steps, sources)
    # For each node that is used, the least that any of its uses discards.
    discarded: dict[int, int] = {}
    for node, discards in targets:
        discarded[node] = min(discarded.get(node, discards), discards)
    giving = []
    for at in reversed(range(len(steps))):
        record, need = steps[at]
        first, masking, specs = record.first_output, record.plan.masking, record.output_specs
        of_outputs = [discarded[node] for node in range(first, first + len(specs)) if node in discarded]
        if not of_outputs:
            continue
        arriving, given = max(of_outputs), int(masking.discards)
        if len(specs) == 1 and not is_worth_a_mask(arriving, risks[first]):
            arriving = 0
        if given and len(of_outputs) == len(specs) and _copies_everything(record):
            given = 0
        if given := max(given, arriving):
            giving.append((at, arriving))
        for node in compress(record.input_nodes, need):
            discarded[node] = min(discarded.get(node, given), given)

    def need_of(node: Any, common: int) -> int:
        discards, risk = discarded[node], risks.get(node, 0)
        return common + MASK * risk if discards and is_worth_a_mask(discards, risk) else common

    steps = list(steps)
    for at, arriving in giving:
        record, need = steps[at]
        masking = record.plan.masking
        is_blanking = arriving == _ANYTHING or (arriving and masking.factors and masking.risk_of(record, need) != _ROWS)
        extra = BLANKING if is_blanking else 0
        steps[at] = record, tuple([n and need_of(x, n | extra) for x, n in zip(record.input_nodes, need, strict=True)])
    return steps


def _copies_everything(record: Record) -> bool:
    """As a split does, or a slice that only reverses."""
    rule, size = record.plan.rule, sum([spec.size for spec in record.output_specs])
    return rule is not None and rule.routing is Routing.COPIES and size == record.input_specs[0].size


def _risks(steps: Sequence[Step], sources: Iterable[tuple[int, int]]) -> dict[int, int]:
    """For each node, the worst that can befall a zero in its gradient on the way to the sources."""
    risks = dict(sources)
    for record, need in steps:
        risk: int = record.plan.masking.risk_of(record, need)
        for node in compress(record.input_nodes, need):
            behind = risks.get(node, 0)
            # In `relu(tanh(x) @ w)` a NaN in `tanh(x)` reaches the result, so only `sqrt` and its kin need the mask.
            if behind > risk and (risk != _ROWS or behind == _POLES):
                risk = behind
        for node in range(record.first_output, record.first_output + record.plan.output_count):
            risks[node] = risk
    return risks


def risk_in(graph: Graph) -> Risk:
    """The worst among the ops of a graph. A plain pass takes no account of any."""
    if on_trial.get():
        return Risk.NONE
    risk: Risk | None = graph.derived.get("risk")
    if risk is None:
        risk = graph.derived["risk"] = max((_risk_of(node.signature) for node in graph.nodes), default=Risk.NONE)
    return risk


def risk_in_graphs(op: Applied, needed: Sequence[Any]) -> Risk:
    return max(map(risk_in, graphs_in(op.op)))


def _risk_of(op: Applied) -> Risk:
    rule = default_registry().find(op.op.type)
    if rule is None or rule.factory is None:
        return Risk.NONE
    return rule.masking.risk_of(op, [True] * len(op.input_specs))
