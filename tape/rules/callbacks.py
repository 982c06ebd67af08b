"""Rules of values that are computed outside the library."""

from __future__ import annotations

from collections.abc import Sequence

from unified_api.ops.callbacks import Incoming
from unified_api.ops.tensor import Tensor
from unified_api.tape.forward_mode import for_its_values
from unified_api.tape.masking import Masking, Risk, mixes_all
from unified_api.tape.registry import ForwardOperation, Selective, not_differentiable, rule
from unified_api.tape.rules.shared import Backward

not_differentiable("Callback")


@rule("Solved", Masking(mixes_all, Risk.POLES))
def solved(op: ForwardOperation) -> Backward:
    count, derivative = op.attrs["result_count"], op.attrs["derivative"]
    sources, outputs, registry = op.inputs[count:], op.outputs, op.registry

    def backward(needed: Sequence[int], *gradients: Tensor | None) -> list[Tensor | None]:
        wanted = [bool(need) and x.handle.spec.is_inexact for need, x in zip(needed[count:], sources, strict=True)]
        if not any(wanted):
            return [None] * len(needed)
        with for_its_values():
            return [*[None] * count, *derivative(Incoming(wanted, sources, outputs, gradients, registry))]

    return Selective(backward)
