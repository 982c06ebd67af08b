"""One recorded op, as rules and explanations see it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from unified_api.core.context import AbstractContext
from unified_api.core.errors import InvalidArgumentError
from unified_api.core.handle import Handle
from unified_api.core.op import Op
from unified_api.core.spec import Spec
from unified_api.ops.tensor import Tensor
from unified_api.tape.plan import Absent, Plan
from unified_api.tape.registry import (
    GradientFunction,
    GradientRegistry,
    Gradients,
    TensorGradient,
    checked_gradients,
    missing_rule,
)

# What a tape holds for an op: `(plan, op, *input_nodes, *input_specs, *output_specs)`. A node numbers a tracked value,
# and is None for an input that is not tracked. An entry has no values in it, so it is the same at every step of a loop.
Entry: TypeAlias = tuple[Any, ...]
WATCHED: Entry = (None, "watched")
LATER_OUTPUT: Entry = (None, "a later output of the op before")

_new = object.__new__


class Record:
    """An entry with its stored values. It also serves a built-in rule as its `ForwardOperation`."""

    __slots__ = ("entry", "stored", "first_output")

    def __init__(self, entry: Entry, stored: Sequence[Any], first_output: int) -> None:
        self.entry, self.stored, self.first_output = entry, stored, first_output

    @property
    def plan(self) -> Plan:
        return self.entry[0]  # type: ignore[no-any-return]

    @property
    def op(self) -> Op:
        return self.entry[1]  # type: ignore[no-any-return]

    @property
    def input_nodes(self) -> tuple[Any, ...]:
        return self.entry[2 : 2 + self.entry[0].input_count]

    @property
    def input_specs(self) -> tuple[Spec, ...]:
        count = self.entry[0].input_count
        return self.entry[2 + count : 2 + 2 * count]

    @property
    def output_specs(self) -> tuple[Spec, ...]:
        return self.entry[2 + 2 * self.entry[0].input_count :]

    @property
    def op_type(self) -> str:
        return self.entry[1].type  # type: ignore[no-any-return]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.entry[1].attrs  # type: ignore[no-any-return]

    @property
    def registry(self) -> GradientRegistry | None:
        return self.plan.registry

    @property
    def inputs(self) -> list[Tensor]:
        return self._tensors(0, self.entry[0].input_count)

    @property
    def outputs(self) -> list[Tensor]:
        plan = self.entry[0]
        return self._tensors(plan.input_count, len(plan.places))

    def _tensors(self, start: int, stop: int) -> list[Tensor]:
        entry, tensors = self.entry, []
        places, offset = entry[0].places, 2 + entry[0].input_count
        for at in range(start, stop):
            tensor = _new(Tensor)
            if (place := places[at]) is None:
                absent = tensor.handle = _new(Absent)
                absent.spec, absent.id = entry[offset + at], -2
            else:
                tensor.handle = self.stored[place]
            tensors.append(tensor)
        return tensors

    def handles(self) -> list[Handle]:
        """The op's inputs and outputs, with absent values for those that were not kept."""
        return [tensor.handle for tensor in self._tensors(0, len(self.plan.places))]

    def gradient_function(self, handles: Sequence[Handle] | None = None) -> GradientFunction:
        """With `handles`, that of the same op on those values."""
        plan = self.plan
        if plan.rule is None and not plan.stores_function:
            raise missing_rule(self.op_type)
        function = self.stored[-1] if plan.stores_function else plan.call_factory(self.op, handles or self.handles())
        if function is None:
            raise InvalidArgumentError(
                f"The gradient passes through {self.op_type or 'an op'}, which was recorded with no gradient "
                "function. Give it one, or mark its type with registry.register_not_differentiable."
            )
        return function

    def apply(
        self,
        ctx: AbstractContext,
        needed: Sequence[int],
        gradients: Gradients,
        function: GradientFunction | None = None,
    ) -> Gradients:
        """Calls the gradient function in the current context `ctx`. What a user's gives is checked."""
        function = function or self.gradient_function()
        results = function.only(needed, gradients) if type(function) is TensorGradient else function(ctx, gradients)
        return results if self.plan.is_builtin else checked_gradients(self.op_type, results, len(needed))
