"""Why no gradient flows, from the tape's history alone: this needs no values, so it works on a spent tape."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

from unified_api.core import dtypes
from unified_api.core.cell import StateCell
from unified_api.core.handle import Handle, is_literal_id
from unified_api.core.op import STOP_GRADIENT
from unified_api.explain.findings import Finding, location, name_of
from unified_api.tape import Tape, history
from unified_api.tape.history import Event

Value: TypeAlias = Handle | StateCell

# Of several breaks, the one that is most likely the slip comes first.
_ORDER = ("watched_late", "stop_gradient", "assignment", "paused", "numpy", "integer", "no_gradient", "outside")
_SHAPE_ONLY = ("ZerosLike", "OnesLike", "Shape", "Size")


class Ancestry:
    """The events of a tape that its targets depend on, whether a gradient flows through them or not."""

    def __init__(self, tape: Tape, targets: Sequence[Value]) -> None:
        self.tape = tape
        self.targets = targets
        self.events = list(history.events_in(tape.history))
        self.marks = [at for at, event in enumerate(self.events) if event.op in history.MARKS]
        self.positions: list[int] = []
        # The values that no event made, each with the position of its first use.
        self.unexplained = {target.id: len(self.events) for target in targets}
        self.needed = set(self.unexplained)
        for at in reversed(range(len(self.events))):
            event = self.events[at]
            if event.op is not history.WATCH and not self.unexplained.keys().isdisjoint(event.outputs):
                self.positions.append(at)
                for output in event.outputs:
                    self.unexplained.pop(output, None)
                if event.op.type not in _SHAPE_ONLY:
                    self.unexplained.update(dict.fromkeys(event.inputs, at))
                    self.needed.update(event.inputs)
        self.positions.reverse()

    def finding(self, cause: str, what: str, fix: str, at: int | None) -> Finding:
        if at is None:
            return Finding(cause, what, fix)
        event = self.events[at]
        return Finding(cause, what, fix, event.line, None if event.op in history.NOT_OPS else name_of(event.op), at)

    def last_mark_before(self, identity: int) -> int | None:
        return max((at for at in self.marks if (self.events[at].node or 0) < identity), default=None)

    def is_from_outside(self, identity: int) -> bool:
        at = self.last_mark_before(identity)
        return at is None or self.events[at].op is history.EXIT

    def block(self) -> int | None:
        return next((at for at in self.marks if self.events[at].op is history.ENTER), None)

    def advice_for_an_activation(self, source: Value) -> str:
        """A function may have used a value before it returns it, and then the caller cannot watch it in time."""
        if not any(source.id in event.outputs and event.op not in history.NOT_OPS for event in self.events):
            return ""
        return (
            " If a function such as a frozen model returns it, watch what it is computed from, before the call: "
            "tape.watch(x) for a floating input, or tape.watch(model), which leaves the model frozen."
        )

    def first_use(self, source: Value) -> int | None:
        candidates = [*self.positions, *range(len(self.events))]
        return next((at for at in candidates if source.id in self.events[at].inputs), self.block())


class Flowing:
    """How far the gradient for one source gets: the values that it reaches, and the breaks on the way."""

    def __init__(self, ancestry: Ancestry, source: Value) -> None:
        self.ancestry, self.source = ancestry, source
        self.live = {source.id}
        self.breaks: list[Finding] = []
        events = ancestry.events
        self.watched_at = next(
            (
                at
                for at, event in enumerate(events)
                if event.node is not None
                and (source.id in event.outputs or (event.op is history.READ and source.id in event.inputs))
            ),
            None,
        )
        on_path = set(ancestry.positions)
        for at, event in enumerate(events):
            if not self.live.isdisjoint(event.inputs):
                found = self._pass_through(at, event)
                if found is not None and at in on_path:
                    self.breaks.append(found)
        self.is_connected = any(target.id in self.live for target in ancestry.targets)

    def _pass_through(self, at: int, event: Event) -> Finding | None:
        finding, op, tracked = self.ancestry.finding, event.op, self.ancestry.tape.nodes
        if op is history.ESCAPE:
            return None
        if self.watched_at is None or at < self.watched_at:
            watch = "" if self.watched_at is None else f" (at {location(self.ancestry.events[self.watched_at].line)})"
            what = f"it was watched too late{watch}, after it had been used here."
            fix = "move tape.watch above its first use." + self.ancestry.advice_for_an_activation(self.source)
            return finding("watched_late", what, fix, at)
        if op is history.ASSIGN or (op.type == "ReadAfterAssign" and event.inputs[0] in self.live):
            if op is not history.ASSIGN and event.inputs[1] in self.live:
                self.live.update(event.outputs)
            what = "the path is cut by an assignment to a variable, which no gradient passes through."
            return finding("assignment", what, "go on computing with the tensor, not with the variable.", at)
        if op is STOP_GRADIENT:
            what = "the path is cut by stop_gradient."
            return finding("stop_gradient", what, "remove it, or use the value from before it.", at)
        if event.node is not None:
            self.live.update(output for output in event.outputs if output in tracked)
            if all(output in tracked or output not in self.ancestry.needed for output in event.outputs):
                return None
            what = f"the path goes through an integer or boolean result of {op.type}, which has no gradient."
            return finding("integer", what, "use the op's floating result, or a smooth stand-in.", at)
        if op.type == "Cast" and not dtypes.is_inexact(op.attrs["dtype"]):
            what = f"the path is cut by a cast to {op.attrs['dtype']}; an integer or boolean has no gradient."
            return finding("integer", what, "keep the value floating.", at)
        fix = "use a smooth stand-in, such as softmax for argmax, or give it a gradient with ua.custom_gradient."
        return finding("no_gradient", f"the path is cut by {op.type}, an op that has no gradient.", fix, at)

    def unseen_breaks(self) -> list[Finding]:
        """The tape cannot see these, but a value of unknown origin turns up where one would have led to it."""
        ancestry, found = self.ancestry, []
        events = ancestry.events
        cells = {event.inputs[0] for event in events if event.op is history.READ}
        escapes = [at for at, e in enumerate(events) if e.op is history.ESCAPE and e.inputs[0] in self.live]
        for identity, used_at in sorted(ancestry.unexplained.items(), key=lambda item: item[1]):
            is_scalar = is_literal_id(identity)
            if identity in cells or identity == self.source.id or (identity < self.source.id and not is_scalar):
                continue
            mark = ancestry.last_mark_before(identity)
            escape = max((at for at in escapes if at < used_at), default=None)
            returns = (
                f", and a constant comes back at {location(events[used_at].line)}" if used_at < len(events) else ""
            )
            if not is_scalar and mark is not None and events[mark].op is history.PAUSE:
                what = "the target depends on a value computed while recording was paused by stop_recording."
                found.append(ancestry.finding("paused", what, "move that computation out of the pause.", mark))
            elif not is_scalar and ancestry.is_from_outside(identity):
                if used_at < len(events):
                    what = "this uses a tensor from outside the tape's `with` block, where nothing is recorded."
                    fix = "if that tensor was computed from the source, compute it inside the block."
                    found.append(ancestry.finding("outside", what, fix, used_at))
            elif escape is not None:
                what = (
                    f"the path is cut by a trip through NumPy, Python or JAX: the value leaves the tape here{returns}."
                )
                fix = "compute with ua functions, or wrap the outside code in ua.from_jax or ua.custom_gradient."
                found.append(ancestry.finding("numpy", what, fix, escape))
        return found

    def why_none(self) -> list[Finding]:
        """The causes of a missing gradient, the most likely first."""
        slip = _slip(self.ancestry, self.source)
        if slip is not None:
            return [slip]
        found = sorted(self.breaks + self.unseen_breaks(), key=lambda finding: _ORDER.index(finding.cause))
        if found:
            return _distinct(found)
        what = "the target does not depend on it: nothing in this block leads from the one to the other."
        fix = "check that it is the very tensor or variable that was used, and not a copy or a later value."
        return [self.ancestry.finding("unconnected", what, fix, self.ancestry.block())]

    def partial_breaks(self) -> list[Finding]:
        """Breaks beside a path that holds. Comparisons, and what the library cuts inside one call, are normal."""
        ops_at = Counter(event.line for event in self.ancestry.events if event.op.type != "StopGradient")
        found = [
            finding
            for finding in self.breaks
            if finding.cause in ("watched_late", "assignment")
            or (finding.cause == "stop_gradient" and finding.line not in ops_at)
        ]
        return _distinct(found)


def _distinct(findings: Sequence[Finding]) -> list[Finding]:
    first: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        first.setdefault((finding.cause, str(finding.line)), finding)
    return list(first.values())


def _is_unwatched(tape: Tape, source: Value) -> bool:
    is_automatic = isinstance(source, StateCell) and source.trainable and tape.watch_accessed_variables
    return source.id not in tape.nodes and not is_automatic


def _slip(ancestry: Ancestry, source: Value) -> Finding | None:
    """The causes that are so seldom meant that `gradient` warns of them."""
    tape = ancestry.tape
    if not source.spec.is_inexact:
        what = f"its dtype is {source.spec.dtype}, and an integer or boolean has no gradient."
        return ancestry.finding("integer", what, "make it floating: write 3.0, not 3.", ancestry.first_use(source))
    is_variable = isinstance(source, StateCell)
    if _is_unwatched(tape, source) and not is_variable:
        fix = "call tape.watch on it before its first use, or make it a ua.Variable."
        fix += ancestry.advice_for_an_activation(source)
        return ancestry.finding("never_watched", "it was never watched.", fix, ancestry.first_use(source))
    if not ancestry.positions and all(ancestry.is_from_outside(target.id) for target in ancestry.targets):
        what = "the target was computed outside the tape's `with` block, which starts here."
        return ancestry.finding("outside", what, "move all of its computation inside.", ancestry.block())
    if _is_unwatched(tape, source):
        reason = "it is not trainable" if tape.watch_accessed_variables else "watch_accessed_variables is off"
        what = f"this variable was never watched, since {reason}."
        return ancestry.finding("never_watched", what, "call tape.watch on it.", ancestry.first_use(source))
    return None


def likely_slip(
    tape: Tape, targets: Sequence[Value], suspects: Sequence[tuple[str, Value]], all_missing: bool
) -> str | None:
    """The warning for these sources without a gradient, if one is due."""
    # A model's counters, frozen statistics and unused layers may come along with its weights. That happens at
    # every step, so it is settled without reading the history.
    if not all_missing:
        suspects = [
            (name, x)
            for name, x in suspects
            if (x.trainable and not x.spec.is_inexact if isinstance(x, StateCell) else x.id not in tape.nodes)
        ]
    if not suspects:
        return None
    ancestry = Ancestry(tape, targets)
    for name, source in suspects:
        slip = _slip(ancestry, source)
        if slip is not None:
            where = f" See {location(slip.line)}." if slip.line else ""
            return f"The gradient of {name} is None: {slip.what}{where} Fix: {slip.fix}"
    return None
