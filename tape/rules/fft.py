"""Rules of Fourier transforms. The adjoint of each is the transform in the other direction, at the same scale."""

from __future__ import annotations

from unified_api.core import dtypes
from unified_api.core.op import op_of
from unified_api.ops.convert import apply, cast
from unified_api.ops.creation import arange
from unified_api.ops.fft import OPPOSITE_NORM
from unified_api.ops.manipulation import reshape
from unified_api.ops.tensor import Tensor
from unified_api.tape.masking import (
    Masking,
    along,
)
from unified_api.tape.registry import ForwardOperation, rule
from unified_api.tape.rules.shared import Backward


def _adjoint_norm(op: ForwardOperation) -> str:
    return OPPOSITE_NORM[op.attrs.get("norm", "backward")]


@rule("FFT", Masking(along(-1, "axes")))
@rule("IFFT", Masking(along(-1, "axes")))
def complex_transform(op: ForwardOperation) -> Backward:
    other = op_of("IFFT" if op.op_type == "FFT" else "FFT", axes=op.attrs.get("axes", (-1,)), norm=_adjoint_norm(op))
    return lambda g: apply(other, g)


def _multiplicity(half: Tensor, axis: int, length: int) -> Tensor:
    """How many frequencies of the whole spectrum each one of the half stands for: itself, and maybe its mirror."""
    frequency = arange(half.shape[axis], dtype=dtypes.int32)
    has_mirror = (frequency > 0) & (frequency < (length + 1) // 2)
    return reshape(cast(has_mirror, half.dtype) + 1, (-1, *[1] * (half.ndim - 1 - axis % half.ndim)))


@rule("RFFT", Masking(along(-1)))
def real_transform(op: ForwardOperation) -> Backward:
    axis = op.attrs.get("axis", -1)
    length = op.inputs[0].shape[axis]
    inverse = op_of("IRFFT", axis=axis, fft_length=length, norm=_adjoint_norm(op))
    return lambda g: apply(inverse, g / _multiplicity(g, axis, length))


@rule("IRFFT", Masking(along(-1)))
def inverse_real_transform(op: ForwardOperation) -> Backward:
    axis, length = op.attrs.get("axis", -1), op.attrs["fft_length"]
    forward = op_of("RFFT", axis=axis, norm=_adjoint_norm(op))

    def backward(g: Tensor) -> Tensor:
        half = apply(forward, g)
        return half * _multiplicity(half, axis, length)

    return backward
