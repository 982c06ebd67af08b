"""`tape.explain`: puts what was found about a gradient into words."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from unified_api.core.errors import bad_value
from unified_api.core.handle import AbstractTensorHandle, Handle
from unified_api.explain.causes import Ancestry, Flowing, Value
from unified_api.explain.findings import Finding, name_of
from unified_api.explain.inside import origin_of
from unified_api.explain.origins import kind_of, non_finite
from unified_api.explain.pictures import tape_diagram
from unified_api.explain.replay import Replay, recorded_positions
from unified_api.tape import Tape

_MOST_FINDINGS = 3
_MOST_SOURCES = 5


class Explanation(str):
    """The text of `tape.explain`. In Jupyter it comes with a picture of the tape, with the break marked.

    `cause` is a word for what was found, or None if nothing is amiss; `op_type`, `filename` and `line` say where.
    """

    cause: str | None
    op_type: str | None
    filename: str | None
    line: int | None
    _diagram: Any

    def __new__(cls, text: str, main: Finding | None = None, diagram: Any = None) -> Self:
        self = super().__new__(cls, text)
        line = main.line if main else None
        self.cause, self.op_type = (main.cause, main.op_type) if main else (None, None)
        self.filename, self.line = (line.filename, line.number) if line else (None, None)
        self._diagram = diagram
        return self

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        picture = f'<div style="overflow-x:auto">{self._diagram.svg()}</div>' if self._diagram else ""
        return f'<pre style="white-space:pre-wrap">{html.escape(self)}</pre>{picture}'


class Verdict(NamedTuple):
    """`headline` leads into the first of `findings`. `notes` do not make the gradient wrong."""

    headline: str
    findings: Sequence[Finding] = ()
    notes: Sequence[Finding] = ()

    def text(self) -> str:
        openings = [f"{self.headline}: ", *["Also, "] * (_MOST_FINDINGS - 1)]
        parts = [opening + "\n".join(f.lines()) for opening, f in zip(openings, self.findings, strict=False)]
        notes = ["Part of it is lost: " + "\n".join(note.lines()) for note in self.notes[:_MOST_FINDINGS]]
        return "\n".join([*(parts or [f"{self.headline}."]), *notes])


def explain(tape: Tape, targets: Sequence[Value], sources: Sequence[tuple[str, Value]]) -> Explanation:
    if not sources:
        raise bad_value("the source must be a tensor or a variable, or a pytree with at least one.")
    verdicts = diagnose(tape, targets, sources)
    remarkable = sorted((v for v in verdicts if v.findings or v.notes), key=lambda verdict: not verdict.findings)
    shown = (remarkable or verdicts)[:_MOST_SOURCES]
    texts = [verdict.text() for verdict in shown]
    if len(verdicts) > len(shown):
        amiss = sum(bool(verdict.findings) for verdict in verdicts)
        texts.append(f"Something is amiss with {amiss or 'none'} of the {len(verdicts)} sources.")
    marked = [finding for verdict in shown for finding in (*verdict.findings[:_MOST_FINDINGS], *verdict.notes[:1])]
    main = shown[0].findings[0] if shown[0].findings else None
    return Explanation("\n\n".join(texts), main, tape_diagram(tape, marked, targets, [x for _, x in sources]))


def diagnose(
    tape: Tape, targets: Sequence[Value], sources: Sequence[tuple[str, Value]], seeds: Any = None
) -> list[Verdict]:
    ancestry = Ancestry(tape, targets)
    verdicts: dict[int, Verdict] = {}
    connected: dict[int, Flowing] = {}
    for at, (name, source) in enumerate(sources):
        flowing = Flowing(ancestry, source)
        if not (flowing.is_connected and source.spec.is_inexact):
            verdicts[at] = Verdict(f"The gradient of {name} is None", flowing.why_none())
        elif tape.is_spent:
            headline = (
                f"The target is connected to {name}, but this tape has given its gradient and freed its values. "
                "To trace a NaN or an infinity, call explain before gradient, or make the tape with "
                "persistent=True or check_numerics=True"
            )
            verdicts[at] = Verdict(headline, (), flowing.partial_breaks())
        elif (blocker := _without_rule(flowing, targets) or _refused(flowing)) is not None:
            verdicts[at] = Verdict(f"The gradient of {name} cannot be computed", [blocker])
        else:
            connected[at] = flowing
    if connected:
        wanted = [flowing.source for flowing in connected.values()]
        replay = Replay(tape, ancestry.events, [*targets, *wanted])
        gradients = replay.gradients(targets, wanted, seeds) if replay.has_values else [None] * len(wanted)
        for (at, flowing), gradient in zip(connected.items(), gradients, strict=True):
            name = sources[at][0]
            if replay.has_values:
                verdict = _judge(replay, flowing, name, gradient)
            else:
                verdict = Verdict(f"The target is connected to {name}; while it is traced, it has no value to look at")
            verdicts[at] = verdict._replace(notes=flowing.partial_breaks())
    return [verdicts[at] for at in range(len(sources))]


def _without_rule(flowing: Flowing, targets: Sequence[Value]) -> Finding | None:
    ancestry = flowing.ancestry
    tape = ancestry.tape
    if flowing.source.id not in tape.nodes:
        return None
    positions, on_path = recorded_positions(ancestry.events), set(ancestry.positions)
    for record, _ in tape.request(targets, [flowing.source], None).on_paths().records():
        plan, at = record.plan, positions[record.first_output]
        has_function = plan.stores_function and record.stored[-1] is not None
        if plan.rule is None and not has_function and at in on_path:
            what = f"the path goes through {name_of(record.op)}, an op that has no gradient rule."
            return ancestry.finding("no_rule", what, "give it one with registry.rule, or use ua.from_jax.", at)
    return None


def _refused(flowing: Flowing) -> Finding | None:
    ancestry = flowing.ancestry
    for at in ancestry.positions:
        event = ancestry.events[at]
        if event.op.type == "RefuseGradient" and not flowing.live.isdisjoint(event.inputs[1:]):
            what, _, fix = event.op.attrs["message"].rpartition(". ")
            is_overwrite = any(finding.cause == "assignment" for finding in flowing.breaks)
            return ancestry.finding("assignment" if is_overwrite else "numpy", f"{what}.", fix, at)
    return None


def _judge(replay: Replay, flowing: Flowing, name: str, gradient: Handle | None) -> Verdict:
    subject = f"The gradient of {name}"
    if gradient is None:
        return Verdict(f"{subject} is None", _where_it_ends(replay, flowing, is_none=True) or flowing.why_none())
    bad = non_finite(gradient)
    if bad.any():
        extent = f" in {bad.sum()} of its {bad.size} elements" if bad.size > 1 else ""
        return Verdict(f"{subject} holds {kind_of(gradient, bad)}{extent}", origin_of(replay, gradient))
    for target in flowing.ancestry.targets:
        if isinstance(target, AbstractTensorHandle) and non_finite(target).any():
            headline = f"{subject} is finite, but the target holds {kind_of(target, non_finite(target))}"
            return Verdict(headline, origin_of(replay, target))
    if bad.size and not gradient.numpy().any():
        return Verdict(f"{subject} is zero", _where_it_ends(replay, flowing, is_none=False))
    largest = float(np.abs(gradient.numpy()).max(initial=0))
    return Verdict(f"{subject} is connected and finite; its largest magnitude is {largest:.4g}")


def _where_it_ends(replay: Replay, flowing: Flowing, *, is_none: bool) -> list[Finding]:
    """The last backward step that got a gradient and passed none of it on towards the source."""

    def is_nothing(gradient: Handle | None) -> bool:
        return gradient is None or not (is_none or gradient.numpy().any())

    for position, record, incoming, results in reversed(replay.backward_steps):
        inputs = replay.events[position].inputs
        towards = [g for g, x in zip(results, inputs, strict=True) if x in flowing.live]
        if towards and all(map(is_nothing, towards)) and not all(map(is_nothing, incoming)):
            name = name_of(record.op)
            if is_none:
                what, fix = f"the gradient function of {name} gave None for it.", "return a gradient for that input."
                return [flowing.ancestry.finding("no_gradient", what, fix, position)]
            what = f"the slope of {name} is zero at all of these inputs, or too small for the dtype."
            fix = "if that is not meant, look for a step function, a saturated activation or a zero factor."
            return [flowing.ancestry.finding("zero", what, fix, position)]
    return []
