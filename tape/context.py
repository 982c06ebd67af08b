"""A context that records on a tape what it passes on to another context."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from sys import _getframe
from typing import Any

from unified_api.core.cell import StateCell
from unified_api.core.context import AbstractContext, ContextWrapper, use_context
from unified_api.core.handle import Handle
from unified_api.core.op import IDENTITY, Op
from unified_api.core.operation import AbstractOperation
from unified_api.core.source_lines import library_files, user_frame
from unified_api.tape import history
from unified_api.tape.plan import Plan, plan_for
from unified_api.tape.record import Entry
from unified_api.tape.registry import GradientRegistry, default_registry
from unified_api.tape.tape import Tape

_id_of = attrgetter("id")


class TapeContext(ContextWrapper):
    """Wraps any context, another tape's too."""

    def __init__(self, parent: AbstractContext, tape: Tape, registry: GradientRegistry | None = None) -> None:
        super().__init__(parent)
        self.tape = tape
        self.registry = default_registry() if registry is None else registry
        self._is_in_factory = False

    def run(self, op: Op, inputs: Sequence[Handle]) -> Sequence[Handle]:
        outputs = self.parent.run(op, inputs)
        tape = self.tape
        if not tape.is_recording:
            return outputs
        # Every op under a tape passes through here, so the common case, one output, is
        # `Tape.add_record` and `history.note` written out.
        nodes = tape.nodes
        count = len(inputs)
        if count == 2:
            a, b = inputs
            first, second = nodes.get(a.id), nodes.get(b.id)
            key: Any = (op, a.spec.family, first is None, b.spec.family, second is None)
        elif count == 1:
            a = inputs[0]
            first = nodes.get(a.id)
            key = (op, a.spec.family, first is None)
        else:
            # For so few items, one loop is quicker than a `map` for each list.
            parts: list[Any] = [op]
            ids, used, specs = [], [], []
            for x in inputs:
                spec, first = x.spec, nodes.get(x.id)
                parts += (spec.family, first is None)
                ids.append(x.id)
                used.append(first)
                specs.append(spec)
            key = tuple(parts)
        if len(outputs) != 1:
            key = (len(outputs), *key)  # that can depend on a size
        plan = self.registry.plans.get(key) or self._plan(key, op, inputs, outputs)
        if not plan.is_simple:
            self._record(plan, op, inputs, outputs)
            return outputs
        try:
            frame = _getframe(2)
        except ValueError:
            frame = _getframe(1)
        code = frame.f_code
        if library_files.get(code.co_filename) is not False:
            frame = user_frame(frame)
            code = frame.f_code
        y = outputs[0]
        if plan.is_cut:
            tape.history += (op, code, frame.f_lasti, None, count, *map(_id_of, inputs), 1, y.id)
        elif count == 2:
            entry: Entry = (plan, op, first, second, a.spec, b.spec, y.spec)
            node = nodes[y.id] = tape.append((entry,), (plan.values_to_store((a, b, y)),))
            tape.history += (op, code, frame.f_lasti, node, 2, a.id, b.id, 1, y.id)
        elif count == 1:
            node = nodes[y.id] = tape.append(((plan, op, first, a.spec, y.spec),), (plan.values_to_store((a, y)),))
            tape.history += (op, code, frame.f_lasti, node, 1, a.id, 1, y.id)
        else:
            entry = (plan, op, *used, *specs, y.spec)
            node = nodes[y.id] = tape.append((entry,), (plan.values_to_store((*inputs, y)),))
            tape.history += (op, code, frame.f_lasti, node, count, *ids, 1, y.id)
        return outputs

    def _plan(self, key: Any, op: Op, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> Plan:
        plan = plan_for(self.registry, op, inputs, outputs, self.tape.nodes)
        if op.is_transient:
            return plan
        return self.registry.plans.put(key, plan.for_one_family())  # type: ignore[no-any-return]

    def _record(self, plan: Plan, op: Op, inputs: Sequence[Handle], outputs: Sequence[Handle]) -> None:
        tape = self.tape
        if plan.is_cut:
            history.note(tape.history, history.lasting(op), None, [x.id for x in inputs], [y.id for y in outputs])
            return
        if plan.stores_function and self._is_in_factory:
            # A factory may run the very op that it is for. That one's factory waits, or there is no end.
            plan = plan_for(self.registry, op, inputs, outputs, tape.nodes, calls_factory=False)
        node = tape.add_record(plan, op, inputs, outputs)
        if plan.stores_function:
            stored, self._is_in_factory = tape.stored[node], True
            try:
                with use_context(self):
                    stored[-1] = plan.call_factory(op, [*inputs, *outputs])
            finally:
                self._is_in_factory = False

    def read(self, cell: StateCell) -> Handle:
        value = self.parent.read(cell)
        tape = self.tape
        if not tape.is_recording:
            return value
        last = tape.cells.get(cell)
        if last is None:
            if not (cell.trainable and tape.watch_accessed_variables and cell.spec.is_inexact):
                history.note(tape.history, history.READ, None, (cell.id,), (value.id,))
                return value
            node = tape.nodes.setdefault(cell.id, tape.add_watched())
        elif last[0] == value.id and last[1] is not None:
            return last[1]
        else:
            node = tape.nodes[cell.id]
        # A copy, so that only the reads made under this tape count for it. All of them are one node.
        (own,) = self.parent.run(IDENTITY, (value,))
        identity = own.id
        tape.cells[cell] = (value.id, own)
        tape.nodes[identity] = node
        tape.roots[identity] = own
        try:
            frame = _getframe(2)
        except ValueError:
            frame = _getframe(1)
        if library_files.get(frame.f_code.co_filename) is not False:
            frame = user_frame(frame)
        tape.history += (history.READ, frame.f_code, frame.f_lasti, node, 1, cell.id, 1, identity)
        return own

    def assign(self, cell: StateCell, value: Handle) -> None:
        self.parent.assign(cell, value)
        if self.tape.is_recording:
            history.note(self.tape.history, history.ASSIGN, None, (value.id,), (cell.id,))

    def assign_all(self, cells: Sequence[StateCell], values: Sequence[Handle]) -> None:
        self.parent.assign_all(cells, values)
        if self.tape.is_recording:
            for cell, value in zip(cells, values, strict=True):
                history.note(self.tape.history, history.ASSIGN, None, (value.id,), (cell.id,))

    def initialize(self, cell: StateCell, value: Handle) -> None:
        self.parent.initialize(cell, value)
        if self.tape.should_record((value,)):
            history.note(self.tape.history, history.ASSIGN, None, (value.id,), (cell.id,))

    def is_recording(self, handle: Handle) -> bool:
        tape = self.tape
        is_own = handle.id in tape.nodes and tape.is_recording and handle.spec.is_inexact
        return is_own or self.parent.is_recording(handle)

    def note_escape(self, handle: Handle) -> None:
        if self.tape.should_record((handle,)):
            history.note(self.tape.history, history.ESCAPE, None, (handle.id,), ())
        self.parent.note_escape(handle)

    def create_operation(self) -> TapeOperation:
        return TapeOperation(self)


class TapeOperation(AbstractOperation):
    """Is recorded when executed. What concerns only the wrapped context, such as a name, goes to `backing`."""

    def __init__(self, context: TapeContext) -> None:
        super().__init__(context)
        self.backing = context.parent.create_operation()

    def reset(self, op_type: str) -> None:
        self.backing.reset(op_type)
        super().reset(op_type)

    def set_op_name(self, name: str) -> None:
        self.backing.set_op_name(name)

    def executing(self) -> AbstractContextManager[None]:
        return self.backing.executing()
