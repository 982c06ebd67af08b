"""Checks of the arguments that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from unified_api.core.errors import bad_value
from unified_api.core.spec import Shape
from unified_api.ops.arguments import as_ints
from unified_api.ops.tensor import Tensor

# One number for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
# "VALID", "SAME", a number for both ends of every axis, or for each axis a number or a (before, after) pair.
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]


def spatial_rank(x: Tensor) -> int:
    if x.ndim < 3:
        raise bad_value(
            f"the input must be (batch, *spatial, channels), with at least one spatial axis; got shape {x.shape}."
        )
    return x.ndim - 2


def per_axis(value: PerAxis, rank: int, name: str) -> Shape:
    numbers = as_ints(value, name)
    if not isinstance(value, Sequence) and getattr(value, "ndim", 0) == 0:
        numbers *= rank
    if len(numbers) != rank or min(numbers) < 1:
        raise bad_value(
            f"{name} must be a positive integer, or one for each of the {rank} spatial axes of an input that is "
            f"(batch, *spatial, channels); got {value}."
        )
    return numbers


def as_padding(padding: Padding, rank: int) -> str | tuple[tuple[int, int], ...]:
    if isinstance(padding, str):
        if padding.upper() in ("VALID", "SAME"):
            return padding.upper()
    else:
        axes = [as_ints(item, "padding") for item in (padding if isinstance(padding, Sequence) else [padding] * rank)]
        if len(axes) == rank and all(len(ends) in (1, 2) and min(ends) >= 0 for ends in axes):
            return tuple((ends[0], ends[-1]) for ends in axes)
    raise bad_value(
        f'padding must be "VALID", "SAME", a number, or a number or (before, after) pair for each of the {rank} '
        f"spatial axes, none negative; got {padding!r}."
    )
