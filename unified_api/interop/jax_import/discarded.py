"""Masks inside a `custom_vjp` rule in which JAX itself differentiates, as it does the steps of Diffrax's solvers.

For `where(x > 0, sqrt(x), 0)`, JAX's backward pass selects a zero and then multiplies it by the slope of the root,
which is NaN. Our tape never sees that `sqrt`. So while such a rule is imported, the zeros that a `select` puts in are
followed, and where JAX's backward pass multiplies or divides one, it stays zero. Masks that nothing uses are dropped.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from unified_api.backends.jax_interop.jaxprs import inner_jaxprs
from unified_api.core import dtypes
from unified_api.core.handle import Handle, Literal, literal
from unified_api.interop.jax_import.building import broadcast, builder, cast, number, run

# These only copy and add up their floating inputs, so running one on masks tells which outputs may not be zero.
_MOVING = frozenset({
    "select_n", "add_any", "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "dynamic_slice",
    "dynamic_update_slice", "pad", "concatenate", "split", "stack", "unstack", "reduce_sum", "scatter-add", "copy",
})  # fmt: skip
_NOTHING = literal(False, dtypes.bool_)


def is_in_backward_pass(equation: Any) -> bool:
    """Whether JAX made the equation by transposing a derivative. It notes that in the names of its scopes."""
    return "transpose(" in str(equation.source_info.name_stack)


def has_backward_pass(jaxpr: Any) -> bool:
    return any(is_in_backward_pass(equation) for each in (jaxpr, *inner_jaxprs(jaxpr)) for equation in each.eqns)


def keeping_zeros(
    name: str,
    inputs: Sequence[Handle],
    outputs: Sequence[Handle],
    translate: Callable[[list[Handle]], Sequence[Handle]],
) -> Sequence[Handle]:
    """The outputs of a primitive, whose masks it notes. `translate` runs the primitive on other inputs."""
    building = builder()
    masks = [_mask_of(x) for x in inputs]
    if not any(masks) or not all(dtypes.kind(y.dtype) == dtypes.FLOATING for y in outputs):
        return outputs
    found: Sequence[Handle | None] = ()
    if name in ("neg", "convert_element_type"):
        found = masks
    elif name in _MOVING:
        weights = [_weights(x, mask) for x, mask in zip(inputs, masks, strict=True)]
        found = [run("NotEqual", y, number(0, y)) for y in translate(weights)]
    elif name in ("mul", "div"):
        # A zero that the user wrote as a factor discards nothing.
        factors = [mask for mask in masks[: 1 if name == "div" else 2] if mask and mask is not _NOTHING]
        found = [functools.reduce(functools.partial(run, "BitwiseAnd"), factors)] if factors else ()
        if factors and building.is_in_backward_pass:
            outputs = [run("Select", mask, y, number(0, y)) for y, mask in zip(outputs, found, strict=True) if mask]
    building.masks.update({y.id: mask for y, mask in zip(outputs, found, strict=False) if mask})
    return outputs


def _mask_of(x: Handle) -> Handle | None:
    if type(x) is Literal:
        return _NOTHING if x.spec.is_inexact and x.numpy() == 0 else None
    return builder().masks.get(x.id)


def _weights(x: Handle, mask: Handle | None) -> Handle:
    if not x.spec.is_inexact:
        return x
    return broadcast(number(1, x) if mask is None else cast(mask, x.dtype), x.spec.shape)
