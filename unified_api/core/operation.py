"""Building an op step by step, as upstream does."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from unified_api.core.errors import FailedPreconditionError
from unified_api.core.handle import Handle
from unified_api.core.upstream import is_stateful


class AbstractOperation:
    """An op under construction: `reset`, then inputs and attributes, then `execute`."""

    def __init__(self, context: Any) -> None:
        # The `AbstractContext` that made it.
        self.context = context
        self.op_type: str | None = None
        self.inputs: list[Handle] = []
        self.attrs: dict[str, Any] = {}

    def reset(self, op_type: str) -> None:
        """Starts over as an op, or a registered function, of this name."""
        self.op_type, self.inputs, self.attrs = op_type, [], {}

    def set_op_name(self, name: str) -> None:
        """Suggests a name for the op's node in a trace. Other contexts have no nodes, and ignore it."""

    def add_input(self, handle: Handle) -> None:
        self.started()
        self.inputs.append(handle)

    def add_input_list(self, handles: Iterable[Handle]) -> None:
        for handle in handles:
            self.add_input(handle)

    def set_attr(self, name: str, value: Any) -> None:
        self.started()
        self.attrs[name] = value

    @property
    def is_stateful(self) -> bool:
        """Whether the op reads or changes state."""
        return is_stateful(self.context, self.started())

    def execute(self) -> Sequence[Handle]:
        op_type = self.started()
        with self.executing():
            outputs: Sequence[Handle] = self.context.execute(op_type, self.inputs, **self.attrs)
        return outputs

    def executing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def started(self) -> str:
        if self.op_type is None:
            raise FailedPreconditionError("The operation has no type yet; call reset(op_type) first.")
        return self.op_type
