"""Rules of the ops that pass values on."""

from __future__ import annotations

from typing import NoReturn

from unified_api.core.errors import FailedPreconditionError
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Masking,
)
from unified_api.tape.registry import ForwardOperation, WithMasks, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, unchanged

not_differentiable("StopGradient", "Const", "RaiseFailure", "Require")


@rule("Identity", Masking.LINEAR)
@rule("CheckNumerics", Masking.LINEAR)
def identity(op: ForwardOperation) -> Backward:
    return unchanged


@rule("IdentityN", Masking(None))
@rule("Barrier", Masking(None))
def identity_n(op: ForwardOperation) -> Backward:
    return WithMasks(lambda need, gradients, masks: (gradients, masks))


@rule("ReadAfterAssign", Masking.LINEAR)
def read_after_assign(op: ForwardOperation) -> Backward:
    return None, unchanged


@rule("RefuseGradient", Masking.LINEAR)
def refuse_gradient(op: ForwardOperation) -> Backward:
    message = op.attrs["message"]

    def refuse(g: Tensor) -> NoReturn:
        raise FailedPreconditionError(message)

    return unchanged, *[refuse] * (len(op.inputs) - 1)
