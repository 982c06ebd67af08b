"""Convolution, over any number of spatial axes."""

from __future__ import annotations

from typing import Any

from unified_api.core.errors import bad_value
from unified_api.core.op import op_of
from unified_api.ops.arguments import as_int
from unified_api.ops.autocasting import product_operands
from unified_api.ops.convert import ArrayLike, apply
from unified_api.ops.manipulation import flip, permute_dims, reshape
from unified_api.ops.nn.windows import Padding, PerAxis, as_padding, per_axis, spatial_rank
from unified_api.ops.tensor import Tensor


def _attributes(
    x: Tensor, kernel: Tensor, strides: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> dict[str, Any]:
    rank = spatial_rank(x)
    if kernel.ndim != x.ndim:
        raise bad_value(
            "the input must be (batch, *spatial, channels) and the kernel (*window, in, out), with as many axes; "
            f"got shapes {x.shape} and {kernel.shape}."
        )
    if as_int(groups, "groups") < 1:
        raise bad_value(f"groups must be positive; got {groups}.")
    return {
        "strides": per_axis(strides, rank, "strides"),
        "padding": as_padding(padding, rank),
        "dilations": per_axis(dilation, rank, "dilation"),
        "groups": int(groups),
    }


def conv(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    strides: PerAxis = 1,
    padding: Padding = "VALID",
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slides `kernel`, `(*window, channels

    groups, out)`, over `x`, `(batch, *spatial, channels)`, unflipped.

    Args:
        strides: The step from one window to the next: one number, or one for each spatial axis.
        padding: "VALID", "SAME", a number, or a number or `(before, after)` pair for each spatial axis.
        dilation: The step between the elements of a window, given as `strides` is.
        groups: Into how many groups the channels fall, each with its own share of the outputs.

    >>> ua.nn.conv(ua.ones((1, 8, 8, 3)), ua.ones((3, 3, 3, 16)), strides=2, padding="SAME").shape
    (1, 4, 4, 16)
    """
    x, kernel = product_operands(x, kernel, floating=True)
    return apply(op_of("Conv", **_attributes(x, kernel, strides, padding, dilation, groups)), x, kernel)


def conv_transpose(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    strides: PerAxis = 1,
    padding: Padding = "VALID",
    dilation: PerAxis = 1,
    groups: int = 1,
    transpose_kernel: bool = False,
) -> Tensor:
    """Enlarges `x` as `conv` with the same `strides`, `padding`, `dilation` and `groups` shrinks it.

    It is `jax.lax.conv_transpose`. `kernel` is `(*window, channels

    groups, out)`. With `transpose_kernel` it is that of the convolution to undo, `(*window, out

    groups, channels)`, and the result is that convolution's gradient by its input.

    >>> ua.nn.conv_transpose(ua.ones((1, 4, 4, 16)), ua.ones((3, 3, 16, 3)), strides=2, padding="SAME").shape
    (1, 8, 8, 3)
    """
    x, kernel = product_operands(x, kernel, floating=True)
    attrs = _attributes(x, kernel, strides, padding, dilation, groups)
    *window, rows, columns = kernel.shape
    takes = columns if transpose_kernel else rows * groups
    if x.shape[-1] != takes or columns % groups:
        raise bad_value(
            f"the input has {x.shape[-1]} channels, and a kernel of shape {kernel.shape} takes {takes} with "
            f"groups={groups}; those must be equal, and groups must divide the kernel's last size."
        )
    rank = len(window)
    if not transpose_kernel:
        by_group = reshape(flip(kernel, axis=tuple(range(rank))), (*window, rows, groups, columns // groups))
        swapped = permute_dims(by_group, (*range(rank), rank + 2, rank + 1, rank))
        kernel = reshape(swapped, (*window, columns // groups, takes))
    sizes = []
    for axis, (count, step) in enumerate(zip(x.shape[1:-1], attrs["strides"], strict=True)):
        span = (window[axis] - 1) * attrs["dilations"][axis] + 1
        if isinstance(attrs["padding"], str):
            sizes.append(count * step + (max(span - step, 0) if attrs["padding"] == "VALID" else 0))
        else:
            sizes.append((count - 1) * step + span - sum(attrs["padding"][axis]))
    if min(sizes) < 1:
        raise bad_value(f"padding {padding} leaves a result of spatial sizes {tuple(sizes)}; pad less.")
    return apply(op_of("ConvBackpropInput", sizes=tuple(sizes), **attrs), x, kernel)
