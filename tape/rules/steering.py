"""Rules of the ops that pass values on."""

from __future__ import annotations

from typing import NoReturn

from unified_api.core.errors import FailedPreconditionError
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import Masking, Routing
from unified_api.tape.registry import ForwardOperation, WithMasks, not_differentiable, rule
from unified_api.tape.rules.shared import Backward, unchanged
from unified_api.tape.scaling import Scaling

not_differentiable("StopGradient", routing=Routing.KEEPS)
not_differentiable("AllFinite", "Const", "RaiseFailure", "Require")


@rule("Identity", Masking.LINEAR, Scaling.PASSES, routing=Routing.KEEPS)
@rule("CheckNumerics", Masking.LINEAR)
def identity(op: ForwardOperation) -> Backward:
    return unchanged


@rule("IdentityN", Masking(None))
@rule("Barrier", Masking(None))
def identity_n(op: ForwardOperation) -> Backward:
    return WithMasks(lambda need, gradients, masks: (gradients, masks))


@rule("PlainOrCareful", Masking.LINEAR)
@rule("ReadAfterAssign", Masking.LINEAR)
def to_the_second(op: ForwardOperation) -> Backward:
    return None, unchanged


@rule("RefuseGradient", Masking.LINEAR)
def refuse_gradient(op: ForwardOperation) -> Backward:
    message = op.attrs["message"]

    def refuse(g: Tensor) -> NoReturn:
        raise FailedPreconditionError(message)

    return unchanged, *[refuse] * (len(op.inputs) - 1)
