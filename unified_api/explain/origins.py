"""Follows the NaNs and infinities of a value back, element by element, to the op that made them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unified_api.core import dtypes
from unified_api.core.context import use_context
from unified_api.core.graph import graphs_in
from unified_api.core.handle import Handle, NDArray
from unified_api.core.op import Op
from unified_api.core.spec import Spec
from unified_api.explain.advice import fix_for
from unified_api.explain.findings import Finding, name_of
from unified_api.explain.replay import UNFUSED, Replay, ReplayedOp
from unified_api.tape import ForwardOperation, default_registry
from unified_api.tape.masking import Risk

_ROUTING = ("Select", "Sum", "Mean", "Transpose", "BiasAdd", "BiasAddGrad", "IdentityN", "Barrier")
_SHOWN_VALUES = 3


def is_elementwise(op: Op, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
    rule = default_registry().find(op.type)
    if rule is None or len(outputs) != 1 or not inputs:
        return False
    if rule.factory is None:
        return all(spec.shape == outputs[0].shape for spec in inputs)
    return rule.masking.is_elementwise and not only_moves(op) and all(_fits(spec, outputs[0]) for spec in inputs)


def _fits(spec: Spec, output: Spec) -> bool:
    pairs = zip(spec.shape[::-1], output.shape[::-1], strict=False)
    return spec.ndim <= output.ndim and all(size in (1, whole) for size, whole in pairs)


def only_moves(op: Op) -> bool:
    """Whether its rule only copies and adds up elements, so that it shows which inputs an output comes from."""
    rule = default_registry().find(op.type)
    if rule is None or not rule.is_builtin or rule.masking.risk is not Risk.NONE:
        return False
    masking = rule.masking
    return op.type in _ROUTING or masking.moves or (masking.reach is not None and not masking.is_elementwise)


def non_finite(handle: Handle) -> NDArray:
    if not handle.spec.is_inexact:
        return np.zeros(handle.spec.shape, bool)
    return np.asarray(~np.isfinite(handle.numpy()))


def kind_of(handle: Handle, mask: NDArray) -> str:
    return "NaN" if np.isnan(handle.numpy()[mask]).any() else "infinity"


def _reduced(mask: NDArray, shape: tuple[int, ...]) -> NDArray:
    extra = mask.ndim - len(shape)
    axes = (*range(extra), *[extra + axis for axis, size in enumerate(shape) if size == 1])
    return np.asarray(mask.any(axes)).reshape(shape)


class _Origin(NamedTuple):
    # A constant infinity, as in a mask, is to blame only if nothing else is.
    is_constant: bool
    order: int
    finding: Finding


class Search:
    """The origin of what is not finite in the value with this id."""

    def __init__(self, replay: Replay, identity: int) -> None:
        self._replay = replay
        self._origins: list[_Origin] = []
        # The first step on the way that made NaN of an infinity.
        self._turned: ReplayedOp | None = None
        value = replay.value(identity)
        assert value is not None
        # For each value, the elements that are not finite and reach the end.
        self._masks = {identity: non_finite(value)}
        for order in reversed(range(len(replay.steps))):
            step = replay.steps[order]
            masks = [self._masks.pop(y, None) if replay.makers[y] == order else None for y in step.outputs]
            if any(mask is not None for mask in masks):
                self._visit(order, step, masks)

    def findings(self) -> list[Finding]:
        if not self._origins:
            return [Finding("non_finite_input", "it was not finite when it came to the tape.", "check the data.")]
        first = min(self._origins, key=lambda origin: origin[:2]).finding
        if self._turned is None or first.what.startswith("NaN"):
            return [first]
        return [
            first,
            self._finding(
                _direction(self._turned), f"that infinity became NaN in {self._pass(self._turned)}.", "", self._turned
            ),
        ]

    def _visit(self, order: int, step: ReplayedOp, masks: Sequence[NDArray | None]) -> None:
        replay = self._replay
        inputs = [x for x in map(replay.value, step.inputs) if x is not None]
        outputs = [y for y in map(replay.value, step.outputs) if y is not None]
        output, mask = next((replay.value(y), m) for y, m in zip(step.outputs, masks, strict=True) if m is not None)
        assert output is not None
        kind = kind_of(output, mask)
        if len(inputs) < len(step.inputs) or len(outputs) < len(step.outputs):
            self._visit_partly(order, step, kind)
            return
        reaching = self._reaching(step.op, inputs, outputs, masks)
        bad = [reach & non_finite(x) for x, reach in zip(inputs, reaching, strict=True)]
        if kind == "NaN" and any(map(np.any, bad)):
            nans = [m & np.isnan(x.numpy()) if m.any() else m for x, m in zip(inputs, bad, strict=True)]
            if any(map(np.any, nans)):
                bad = nans
            else:
                self._turned = step
        if step.op.type == "CustomGradient" and any(x not in replay.makers for x in step.inputs[: len(outputs)]):
            # Its results were computed out of the tape's sight, from its other inputs.
            bad = [non_finite(x) & (at >= len(outputs)) for at, x in enumerate(inputs)]
        if not inputs:
            self._add(kind != "NaN", order, "non_finite_input", f"{kind} is a constant here.", "check it.", step)
        elif not any(map(np.any, bad)) and not self._repeats_a_forward_fault(step):
            self._blame(order, step, inputs, output, mask)
        for identity, handle, elements in zip(step.inputs, inputs, bad, strict=True):
            if elements.any():
                self._follow(order, step, identity, handle, elements)

    def _repeats_a_forward_fault(self, step: ReplayedOp) -> bool:
        """The backward pass of a loop runs its body again. If that had failed before, follows the first time."""
        if not step.is_backward or step.position is None:
            return False
        event = self._replay.events[step.position]
        if not (graphs_in(event.op) or event.op.type == "CustomGradient"):
            return False
        values = {y: value for y in event.outputs if (value := self._replay.value(y)) is not None}
        nans = {y: np.asarray(np.isnan(value.numpy())) for y, value in values.items() if value.spec.is_inexact}
        self._masks.update({y: self._masks.get(y, False) | mask for y, mask in nans.items() if mask.any()})
        return any(mask.any() for mask in nans.values())

    def _visit_partly(self, order: int, step: ReplayedOp, kind: str) -> None:
        kept = [(x, value) for x in step.inputs if (value := self._replay.value(x)) is not None]
        suspects = [(x, value, non_finite(value)) for x, value in kept if non_finite(value).any()]
        for identity, value, elements in suspects:
            self._follow(order, step, identity, value, elements)
        if not suspects:
            what = (
                f"{kind} comes out of {self._pass(step)}. It arose there or earlier: an input of that op rests on "
                "a value that the tape did not keep."
            )
            fix = "check the op's inputs, keep them in variables until you call explain, or use check_numerics=True."
            self._add(False, order, "not_kept", what, fix, step)

    def _follow(self, order: int, step: ReplayedOp, identity: int, value: Handle, elements: NDArray) -> None:
        if identity in self._replay.makers:
            self._masks[identity] = self._masks.get(identity, False) | elements
            return
        kind = kind_of(value, elements)
        what = f"{kind} was in the {value.spec} input of {self._pass(step)} already; no op under the tape made it."
        fix = "check the data, the constants and the variables' values."
        self._add(kind != "NaN", order, "non_finite_input", what, fix, step)

    def _reaching(
        self, op: Op, inputs: Sequence[Handle], outputs: Sequence[Handle], masks: Sequence[NDArray | None]
    ) -> list[NDArray]:
        """For each input, the elements on which the masked ones of the outputs depend."""
        shapes = [x.spec.shape for x in inputs]
        everything = [np.ones(shape, bool) for shape in shapes]
        if masks[0] is not None and is_elementwise(op, [x.spec for x in inputs], [y.spec for y in outputs]):
            return [_reduced(masks[0], shape) for shape in shapes]
        if op.type == "CustomGradient":
            passed = [*masks, *[None] * (len(inputs) - len(masks))]
            return [~whole if mask is None else mask for mask, whole in zip(passed, everything, strict=True)]
        if not only_moves(op):
            return everything
        weights = [None if m is None else UNFUSED.constant(m, y.dtype) for m, y in zip(masks, outputs, strict=True)]
        with use_context(UNFUSED):
            moved = default_registry().lookup(ForwardOperation(op.type, inputs, outputs, op.attrs))(UNFUSED, weights)
        reaching = [
            ~whole if weight is None else _reduced(np.asarray(weight.numpy() != 0), whole.shape)
            for weight, whole in zip(moved, everything, strict=True)
        ]
        # A rule that compares values, as that of max does, loses its way at NaN.
        is_lost = not any((reach & non_finite(x)).any() for x, reach in zip(inputs, reaching, strict=True))
        return everything if is_lost and op.type != "Select" and _selects(op) else reaching

    def _blame(self, order: int, step: ReplayedOp, inputs: Sequence[Handle], output: Handle, mask: NDArray) -> None:
        kind, example = kind_of(output, mask), ""
        if is_elementwise(step.op, [x.spec for x in inputs], [output.spec]) and not step.is_backward:
            index = tuple(int(i) for i in np.argwhere(mask)[0])
            shown = [x for x in inputs[:_SHOWN_VALUES] if dtypes.kind(x.dtype) != dtypes.OPAQUE]
            values = ", ".join(f"{np.broadcast_to(x.numpy(), mask.shape)[index].item():.6g}" for x in shown)
            place = f" at index {list(index)}" if index else ""
            example = f": {step.op.type}({values}) = {output.numpy()[index].item():.6g}{place}"
        what = f"{kind} first arose in {self._pass(step)}, from finite inputs{example}."
        fix = fix_for(self._replay.events, step.position, step.is_backward)
        self._add(False, order, _direction(step), what, fix, step)

    def _pass(self, step: ReplayedOp) -> str:
        if step.position is None:
            return "the last sum of the backward pass"
        name = name_of(self._replay.events[step.position].op)
        return f"the {_direction(step)} pass of {name}"

    def _add(self, is_constant: bool, order: int, cause: str, what: str, fix: str, step: ReplayedOp) -> None:
        self._origins.append(_Origin(is_constant, order, self._finding(cause, what, fix, step)))

    def _finding(self, cause: str, what: str, fix: str, step: ReplayedOp) -> Finding:
        if step.position is None:
            return Finding(cause, what, fix)
        event = self._replay.events[step.position]
        return Finding(cause, what, fix, event.line, name_of(event.op), step.position)


def _direction(step: ReplayedOp) -> str:
    return "backward" if step.is_backward else "forward"


def _selects(op: Op) -> bool:
    rule = default_registry().find(op.type)
    return rule is not None and bool(rule.masking.discards)
