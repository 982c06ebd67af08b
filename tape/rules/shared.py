"""What rules share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from unified_api.ops.elementwise import conj
from unified_api.ops.tensor import Tensor, box
from unified_api.tape.masking import (
    Discards,
    Masking,
    Risk,
    elementwise,
)
from unified_api.tape.masks import both
from unified_api.tape.registry import ForwardOperation, Gradients, Selective

# A function from output gradients to input gradients, a tuple of one such function per input, or `Selective`.
Backward: TypeAlias = Any


def adjoint(slope: Tensor) -> Tensor:
    """The conjugate, at no cost for a real tensor. A complex gradient is `g * adjoint(slope)`."""
    return conj(slope) if slope.handle.spec.dtype.kind == "c" else slope


def in_handles(backward: Callable[[Sequence[bool], Gradients], Gradients]) -> Selective:
    """For a rule that moves whole lists of values about, and so is simpler in handles than in tensors."""

    def in_tensors(needed: Sequence[bool], *gradients: Tensor | None) -> list[Tensor | None]:
        found = backward(needed, [None if g is None else g.handle for g in gradients])
        return [None if g is None else box(g) for g in found]

    return Selective(in_tensors)


def selecting(
    discards: Discards, counts: Callable[[ForwardOperation, int], Tensor | None], risk: Any = Risk.NONE
) -> Masking:
    """For an elementwise op that discards: `counts(op, position)` says which elements of an input do not go."""

    def reach(op: ForwardOperation, mask: Tensor | None, position: int) -> Tensor | None:
        own = counts(op, position)
        return mask if own is None else both(mask, own)

    return Masking(elementwise, risk, discards, reach)


def unchanged(g: Tensor) -> Tensor:
    return g
