"""Decides from a tape's structure alone where masks are made, so that a program pays only for those that can matter.

A node gets a mask if all that use it give it one, and if behind it lies a rule that could make NaN of a zero.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias

from unified_api.core.graph import Graph, graphs_in
from unified_api.tape.masking import Applied, Discards, Risk
from unified_api.tape.plan import Record
from unified_api.tape.registry import default_registry

# For each input of a record, a sum of these; 0, or False, if its gradient is not needed.
Need: TypeAlias = tuple[int, ...]
Step: TypeAlias = tuple[Record, Need]
GRADIENT = 1
# The mask that arrives may hide NaN, so the rule's factors must be blanked.
BLANKING = 2
# The gradient may come with a scale; see ranges.py.
SCALE = 4
# Times the risk that lies behind the input, if it is to get a mask.
MASK = 8

# Plain numbers, which compare several times faster.
_ROWS, _ELEMENTS, _POLES = int(Risk.ROWS), int(Risk.ELEMENTS), int(Risk.POLES)
_ANYTHING, _UNUSED = int(Discards.ANYTHING), 3


def risk_behind(need: int) -> int:
    """What an input's mask is wanted for; 0 if it is not."""
    return need // MASK


def is_worth_a_mask(discards: int, risk: int) -> bool:
    return risk >= _ELEMENTS if discards < _ANYTHING else risk > 0


def with_masks(
    steps: list[Step], node_count: int, targets: Iterable[tuple[int, int]], sources: Iterable[tuple[int, int]]
) -> list[Step]:
    """`targets` are nodes with what their seeds discard; `sources`, with the risk that lies behind them."""
    risks = _risks(steps, node_count, sources)
    # For each node, the least that any of its uses discards.
    discarded = [_UNUSED] * node_count
    for node, discards in targets:
        discarded[node] = min(discarded[node], discards)
    giving = []
    for at in reversed(range(len(steps))):
        (plan, inputs, first, _), need = steps[at]
        given: int = plan.masking.discards
        if len(plan.output_specs) == 1:
            arriving = discarded[first]
            if arriving == _UNUSED:
                continue
            if arriving and not is_worth_a_mask(arriving, risks[first]):
                arriving = 0
            if given and plan.op.type == "StridedSlice" and plan.input_specs[0].size == plan.output_specs[0].size:
                given = 0
        else:
            of_outputs = [discarded[node] for node, spec in enumerate(plan.output_specs, first) if spec.is_inexact]
            if min(of_outputs) == _UNUSED:
                continue
            arriving = max([discards for discards in of_outputs if discards != _UNUSED])
            if plan.masking.moves and _UNUSED not in of_outputs and len(of_outputs) == len(plan.output_specs):
                given = 0  # it was taken apart, and every part is used
        if arriving > given:
            given = arriving
        if given:
            giving.append((at, arriving))
        for node in compress(inputs, need):
            if given < discarded[node]:
                discarded[node] = given

    def need_of(node: Any, common: int) -> int:
        discards, risk = discarded[node], risks[node]
        return common + MASK * risk if discards and is_worth_a_mask(discards, risk) else common

    steps = list(steps)
    for at, arriving in giving:
        record, need = steps[at]
        is_blanking = arriving == _ANYTHING or (
            arriving and record.plan.masking.factors and record.plan.masking.risk_of(record.plan, need) != _ROWS
        )
        extra = BLANKING if is_blanking else 0
        steps[at] = record, tuple([n and need_of(x, n | extra) for x, n in zip(record.inputs, need, strict=True)])
    return steps


def _risks(steps: Sequence[Step], node_count: int, sources: Iterable[tuple[int, int]]) -> list[int]:
    """For each node, the worst that can befall a zero in its gradient on the way to the sources."""
    risks = [0] * node_count
    for node, risk in sources:
        risks[node] = risk
    for (plan, inputs, first, _), need in steps:
        own: Any = plan.masking.risk
        risk = own if type(own) is Risk else own(plan, need)
        for node in compress(inputs, need):
            behind = risks[node]
            # Behind a product, only a pole is worth a mask that hides no NaN.
            if behind > risk and (risk != _ROWS or behind == _POLES):
                risk = behind
        count = len(plan.output_specs)
        if count == 1:
            risks[first] = risk
        else:
            risks[first : first + count] = [risk] * count
    return risks


def risk_in(graph: Graph) -> Risk:
    """The worst among the ops of a graph."""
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
