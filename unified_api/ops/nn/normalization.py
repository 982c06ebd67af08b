"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations

import math

from unified_api.core import dtypes
from unified_api.core.errors import bad_value
from unified_api.core.op import op_of
from unified_api.ops import logic, reductions
from unified_api.ops.arguments import Axes, as_int, many_axes
from unified_api.ops.autocasting import kept_wide
from unified_api.ops.convert import ArrayLike, apply, as_floating, asarray, cast, promote, to_handle, widened
from unified_api.ops.manipulation import broadcast_to, reshape
from unified_api.ops.nn.softmax import as_mask
from unified_api.ops.powers import sqrt, square
from unified_api.ops.tensor import Tensor, box


def _operands(x: ArrayLike, scale: ArrayLike | None, bias: ArrayLike | None) -> list[Tensor]:
    return list(map(kept_wide, promote(x, 1 if scale is None else scale, 0 if bias is None else bias, floating=True)))


def _as_epsilon(epsilon: ArrayLike, x: Tensor) -> Tensor:
    if isinstance(epsilon, (int, float)) and not epsilon >= 0:
        raise bad_value(f"epsilon must not be negative; got {epsilon}.")
    return box(to_handle(epsilon, dtypes.accumulator_of(x.dtype)))


def _along(parameter: Tensor, axes: tuple[int, ...], ndim: int) -> Tensor:
    """A parameter that has just the normalised axes, with axes of size 1 for the others."""
    if parameter.ndim != len(axes) or not axes or axes[0] == ndim - len(axes):
        return parameter
    sizes = dict(zip(axes, parameter.shape, strict=True))
    return reshape(parameter, [sizes.get(axis, 1) for axis in range(ndim)])


def _normalize(
    x: ArrayLike, scale: ArrayLike | None, bias: ArrayLike | None, axis: Axes, epsilon: ArrayLike, center: bool
) -> Tensor:
    x, scale, bias = _operands(x, scale, bias)
    ndim = x.ndim
    axes = many_axes(axis, ndim) if type(axis) is int else tuple(sorted(many_axes(axis, ndim)))
    op = op_of("Normalize", axis=axes, center=center)
    return apply(op, x, _along(scale, axes, ndim), _along(bias, axes, ndim), _as_epsilon(epsilon, x))


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axes = -1,
    epsilon: ArrayLike = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with the statistics taken along `axis`.

    A `scale` or `bias` with as many axes as `axis` names lies along those; any other broadcasts to `x`.

    >>> ua.nn.layer_norm([1.0, 2.0, 3.0])
    Tensor([-1.2247,  0.    ,  1.2247], dtype=float32)
    """
    return _normalize(x, scale, bias, axis, epsilon, center=True)


def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Axes = -1,
    epsilon: ArrayLike = 1e-5,
) -> Tensor:
    """`x / sqrt(mean(x ** 2) + epsilon) * scale + bias`, with the mean taken along `axis`; otherwise as `layer_norm`.

    >>> ua.nn.rms_norm([3.0, 4.0])
    Tensor([0.8485, 1.1314], dtype=float32)
    """
    return _normalize(x, scale, bias, axis, epsilon, center=False)


def group_norm(
    x: ArrayLike,
    num_groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    epsilon: ArrayLike = 1e-5,
) -> Tensor:
    """`layer_norm` of each example of `x`, `(batch, *spatial, channels)`, within each of `num_groups` runs of channels.

    `scale` and `bias` have one element for each channel, and `epsilon` is added to the variance.

    >>> ua.nn.group_norm([[1.0, 3.0, 10.0, 20.0]], 2)
    Tensor([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    x, scale, bias = _operands(x, scale, bias)
    groups = as_int(num_groups, "num_groups")
    if x.ndim < 2 or groups < 1 or x.shape[-1] % groups:
        raise bad_value(
            "the input must be (batch, ..., channels), with channels that num_groups divides; "
            f"got shape {x.shape} and {groups} groups."
        )
    batch, *spatial, channels = x.shape
    for name, value in (("scale", scale), ("bias", bias)):
        if value.shape not in ((), (channels,)):
            raise bad_value(f"{name} must have shape {(channels,)}, as the input's last axis; got {value.shape}.")
    split = groups, channels // groups
    scale, bias = (reshape(value, (1, 1, *split)) if value.ndim else value for value in (scale, bias))
    grouped = reshape(x, (batch, math.prod(spatial), *split))
    return reshape(_normalize(grouped, scale, bias, (1, 3), epsilon, center=True), x.shape)


def batch_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
) -> tuple[Tensor, Tensor, Tensor]:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias` for each channel, the last axis: `(y, mean, variance)`.

    Without `mean` and `variance` it uses and returns the batch's, which are float32 for a 16-bit input. The variance is
    the biased one. Running averages are the caller's to keep.

    >>> y, mean, variance = ua.nn.batch_norm([[1.0], [5.0]])
    >>> mean, variance
    (Tensor([3.], dtype=float32), Tensor([4.], dtype=float32))
    """
    x, scale, bias = _operands(x, scale, bias)
    if x.ndim < 2:
        raise bad_value(f"the input must be (batch, ..., channels); got shape {x.shape}.")
    if (mean is None) != (variance is None):
        raise bad_value("give both mean and variance, for inference, or neither, to use the batch's.")
    wide, epsilon = widened(x), _as_epsilon(epsilon, x)
    if mean is None:
        axes = tuple(range(x.ndim - 1))
        y = apply(op_of("Normalize", axis=axes, center=True), x, scale, bias, epsilon)
        return y, reductions.mean(wide, axis=axes), reductions.var(wide, axis=axes)
    mean, variance = (asarray(value, dtype=wide.dtype, copy=True) for value in (mean, variance))
    channels = x.handle.shape[-1:] if x.handle.shape else ()
    for name, value in (("scale", scale), ("bias", bias), ("mean", mean), ("variance", variance)):
        if value.shape not in ((), channels) and channels != (None,):
            raise bad_value(f"{name} must have shape {channels}, as the input's last axis; got {value.shape}.")
    return cast((wide - mean) * (scale / sqrt(variance + epsilon)) + bias, x.dtype), mean, variance


def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)`. Statistics that are not given are taken along `axis`.

    They come from the elements in `where`. Either `algorithm` computes the variance in the stable way.

    >>> ua.nn.standardize([1.0, 2.0, 3.0])
    Tensor([-1.2247,  0.    ,  1.2247], dtype=float32)
    """
    if algorithm not in ("fast", "stable"):
        raise bad_value(f'algorithm must be "fast" or "stable"; got {algorithm!r}.')
    if mean is None and variance is None and where is None:
        return layer_norm(x, axis=axis, epsilon=epsilon)
    x = kept_wide(as_floating(x))
    wide = widened(x)
    mask = broadcast_to(as_mask(True if where is None else where, "where"), x.shape)
    count = reductions.sum(cast(mask, wide.dtype), axis=axis, keepdims=True)

    def average(values: Tensor) -> Tensor:
        return reductions.sum(logic.where(mask, values, 0), axis=axis, keepdims=True) / count

    centered = wide - (average(wide) if mean is None else mean)
    variance = average(square(centered)) if variance is None else variance
    return cast(centered / sqrt(_as_epsilon(epsilon, x) + variance), x.dtype)
