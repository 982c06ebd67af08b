"""Keeps the second derivative of a function of eigenvalues or singular values from being finite and wrong.

It holds the quotient `(g[i] - g[j]) / (values[i] - values[j])` for each pair of values. As they meet, that tends to a
curvature of the target which no rule can see, and well before, it is lost to rounding. There it is NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from unified_api.core import dtypes
from unified_api.core.handle import Handle, literal
from unified_api.core.op import op_of
from unified_api.ops import reductions
from unified_api.ops.convert import apply, apply_multiple
from unified_api.ops.creation import eye
from unified_api.ops.elementwise import abs, maximum
from unified_api.ops.linalg.decompositions import epsilon
from unified_api.ops.linalg.linalg import hermitian_transpose
from unified_api.ops.logic import logical_or
from unified_api.ops.manipulation import broadcast_to
from unified_api.ops.tensor import Tensor, box, boxes
from unified_api.tape.mask_following import MASKED
from unified_api.tape.mask_needs import Need
from unified_api.tape.masking import PER_MATRIX
from unified_api.tape.registry import ForwardOperation, Gradients, Selective, WithMasks, rule
from unified_api.tape.rules.shared import Backward


class Spectral(NamedTuple):
    """The gradient of a factorisation's input, and what it was made from."""

    gradient: Tensor
    values: Tensor
    bases: Sequence[Tensor]
    # The gradient of the vectors, in their own basis, if they have one.
    within: Tensor | None = None


def guarded(backward: Callable[..., Spectral], of_values: Callable[[], Sequence[Tensor]] | None = None) -> WithMasks:
    """For a factorisation whose outputs are the values and then their vectors, as columns.

    `of_values()` gives the values and their orthonormal bases, which is all it takes if only the values are used.
    """

    def with_masks(need: Need, gradients: Gradients, masks: Gradients) -> tuple[Gradients, Gradients]:
        g_values, *g_vectors = boxes(gradients)
        if of_values is None or any(gradients[1:]):
            gradient, values, bases, within = backward(g_values, *g_vectors)
        else:
            (values, *bases), within = of_values(), None
            gradient = _along_bases(g_values, masks[0], bases)
        used = [
            _by_value(box(mask or literal(True, dtypes.bool_)), g.spec.shape, at > 0, values.shape[-1])
            for at, (g, mask) in enumerate(zip(gradients, masks, strict=True))
            if g is not None
        ]
        zero = box(literal(0, values.dtype))
        sides = [zero if x is None else x for x in (g_values, functools.reduce(logical_or, used), within)]
        return [apply(op_of("SpectralGradient"), gradient, values, *sides, *bases).handle], [None]

    return WithMasks(with_masks)


def _along_bases(g: Tensor, mask: Handle | None, bases: Sequence[Tensor]) -> Tensor:
    if mask is not None and mask.spec.ndim:
        # At the next order, the vectors of values that are not used then need no derivative.
        bases = [apply(MASKED, box(mask)[..., None, :], basis) for basis in bases]
    return (bases[0] * g[..., None, :]) @ hermitian_transpose(bases[-1])


def _by_value(mask: Tensor, shape: tuple[int, ...], is_of_vectors: bool, count: int) -> Tensor:
    if not (is_of_vectors and mask.ndim):
        return mask
    return reductions.any(broadcast_to(mask, shape), -2)[..., :count]


def _pairs(x: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    x = broadcast_to(x, shape)
    return x[..., :, None], x[..., None, :]


def _is_unsound(values: Tensor, g: Tensor, is_used: Tensor, within: Tensor, bases: Sequence[Tensor]) -> Tensor:
    """For each matrix, whether the quotient of some pair of values that the target uses has under half its digits."""
    shape, half = values.shape, math.sqrt(epsilon(values.dtype))
    (a, b), (g_a, g_b) = _pairs(values, shape), _pairs(g, shape)
    is_same, is_zero = apply_multiple(op_of("CoincidentValues"), values, *bases)
    gap, size = abs(a - b), maximum(abs(a), abs(b))
    is_lost = is_same | (gap < half * size)
    if g.ndim:
        largest = reductions.max(size, (-2, -1), keepdims=True)
        is_lost |= (gap < half * largest) & (abs(g_a - g_b) <= half * maximum(abs(g_a), abs(g_b)))
    if within.ndim:
        # If the target hardly minds the vectors turning into one another, it is two gaps that divide the rounding.
        quarter, mirrored = math.sqrt(half), hermitian_transpose(within)
        is_lost |= (gap < quarter * size) & (abs(within - mirrored) < 4 * quarter * (abs(within) + abs(mirrored)))
    # A singular value also meets its own negative, or the zeros of a matrix that is not square.
    has_partner = len(bases) == 2 and (bases[0].shape != bases[1].shape or dtypes.is_complex(bases[0].dtype))
    is_own = eye(shape[-1], dtype=dtypes.bool_)
    is_lost = (is_lost & ~is_own) | (is_own & is_zero[..., None] & has_partner)
    return reductions.any(is_lost & logical_or(*_pairs(is_used, shape)), (-2, -1), keepdims=True)


@rule("SpectralGradient", PER_MATRIX)
def spectral_gradient(op: ForwardOperation) -> Backward:
    _, values, g, is_used, within, *bases = op.inputs

    def backward(needed: Sequence[int], h: Tensor) -> list[Tensor | None]:
        # Unless the values move, and the target's slopes with them, there is no such quotient.
        if values.size and needed[1] and (needed[2] or within.ndim):
            is_unsound, one = _is_unsound(values, g, is_used, within, bases), box(literal(1, h.dtype))
            h = h * apply(op_of("UndefinedWhere"), is_unsound, one)
        return [h, *[None] * (len(needed) - 1)]

    return Selective(backward)
