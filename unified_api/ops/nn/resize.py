"""Resizing of images and other channels-last grids."""

from __future__ import annotations

from unified_api.core.errors import bad_value
from unified_api.core.op import op_of
from unified_api.ops.convert import ArrayLike, apply, as_floating, as_tensor
from unified_api.ops.nn.windows import PerAxis, per_axis, spatial_rank
from unified_api.ops.tensor import Tensor

_METHODS = ("nearest", "linear", "bilinear", "trilinear", "cubic", "bicubic", "tricubic", "lanczos3", "lanczos5")


def resize(x: ArrayLike, size: PerAxis, *, method: str = "bilinear") -> Tensor:
    """`x`, `(batch, *spatial, channels)`, with the spatial sizes `size`, by a `method` of `jax.image.resize`.

    Pixels are taken at their centres, and every method but "nearest" smooths as it shrinks.

    >>> ua.nn.resize(ua.arange(2.0).reshape(1, 2, 1), 4).ravel()
    Tensor([0.  , 0.25, 0.75, 1.  ], dtype=float32)
    """
    if method not in _METHODS:
        raise bad_value(f"method must be one of {', '.join(_METHODS)}; got {method!r}.")
    x = as_tensor(x) if method == "nearest" else as_floating(x)
    return apply(op_of("Resize", sizes=per_axis(size, spatial_rank(x), "size"), method=method), x)
