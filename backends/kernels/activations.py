"""Kernels of activations and biases."""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host import arrays, special
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.softmax import require_real_floating
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    Directly,
    HostFunction,
    broadcast,
    host_version,
    kernel,
    require_same_dtype,
    widened,
)
from unified_api.core import dtypes
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Spec
from unified_api.ops.nn.activations import GELU_CUBIC, GELU_FLAT_BEYOND, GELU_LINEAR


@kernel("Relu")
def relu(features: Array) -> Array:
    if dtypes.kind(features.dtype) not in (dtypes.INTEGER, dtypes.FLOATING):
        raise InvalidTypeError("the input must be real; cast it first")
    return xp.where(features <= 0, 0, features)


@kernel("ReluGrad")
def relu_grad(gradients: Array, features: Array) -> Array:
    require_same_dtype(gradients, features)
    gradients, features = broadcast(gradients, features)
    return xp.where(features > 0, gradients, 0)


host_version("Relu")(Directly(lambda x: np.maximum(x, 0), FLOATS))
host_version("ReluGrad")(Directly(lambda g, x: arrays.kept(x > 0, g), FLOATS))


def _gelu_gate(x: Array, approximate: bool) -> Array:
    """As a sigmoid or an erfc, since `1 + tanh` and `1 + erf` cancel on the left."""
    if approximate:
        return lax.logistic(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    return 0.5 * lax.erfc(-math.sqrt(0.5) * x)


@kernel("Gelu", slowness=6)
def gelu(features: Array, *, approximate: bool = True) -> Array:
    require_real_floating(features)
    x = xp.maximum(widened(features), -GELU_FLAT_BEYOND)
    return (x * _gelu_gate(xp.minimum(x, GELU_FLAT_BEYOND), approximate)).astype(features.dtype)


@kernel("GeluGrad", slowness=6)
def gelu_grad(gradients: Array, features: Array, *, approximate: bool = True) -> Array:
    require_real_floating(gradients, features)
    # Without a barrier, XLA would keep the forward op's intermediates in memory rather than compute them again.
    gradients, features = lax.optimization_barrier((gradients, features))
    x = xp.clip(widened(features), -GELU_FLAT_BEYOND, GELU_FLAT_BEYOND)
    if approximate:
        gate = _gelu_gate(x, approximate)
        slope = gate * (1 + x * (1 - gate) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x))
    else:
        slope = _gelu_gate(x, approximate) + x * lax.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return xp.multiply(*broadcast(widened(gradients), slope)).astype(gradients.dtype)


def _flattened(x: HostArray) -> HostArray:
    is_inside = arrays.lies_within(x, -GELU_FLAT_BEYOND, GELU_FLAT_BEYOND)
    return x if is_inside else np.clip(x, -GELU_FLAT_BEYOND, GELU_FLAT_BEYOND)


def _gate_reciprocal(x: HostArray, square: HostArray) -> HostArray:
    """One over the approximate gate. It is written over `square`."""
    square *= -GELU_CUBIC
    square -= GELU_LINEAR
    square *= x
    np.exp(square, square)
    square += 1
    return square


@arrays.in_chunks
def _approximate_gelu(x: HostArray) -> HostArray:
    if not x.item(x.argmin()) >= -GELU_FLAT_BEYOND:
        x = np.maximum(x, -GELU_FLAT_BEYOND)
    reciprocal = _gate_reciprocal(x, x * x)
    return np.divide(x, reciprocal, reciprocal)


@arrays.in_chunks
def _approximate_gelu_grad(gradients: HostArray, x: HostArray) -> HostArray:
    x = _flattened(x)
    square = x * x
    slope = square * (3 * GELU_CUBIC)
    slope += GELU_LINEAR
    slope *= x
    reciprocal = _gate_reciprocal(x, square)
    slope -= slope / reciprocal
    slope += 1
    slope /= reciprocal
    slope *= gradients
    return slope


@arrays.in_chunks
def _exact_gelu(x: HostArray) -> HostArray:
    z = np.abs(_flattened(x))
    z *= math.sqrt(0.5)
    # How far it lies below relu.
    gap = special.scaled_erfc(z)
    gap *= z
    gap *= np.exp(-z * z)
    gap *= math.sqrt(0.5)
    return np.copysign(np.maximum(x, 0) - gap, x)


@arrays.in_chunks
def _exact_gelu_grad(gradients: HostArray, x: HostArray) -> HostArray:
    z = np.abs(_flattened(x))
    z *= math.sqrt(0.5)
    # How far the slope lies above 1 on the right, and below 0 on the left.
    excess = z * math.sqrt(1 / math.pi)
    excess -= 0.5 * special.scaled_erfc(z)
    excess *= np.exp(-z * z)
    return gradients * arrays.select(x > 0, 1 + excess, 0 - excess)


@host_version("Gelu", any_size=True)
def _gelu_on_host(features: Spec, *, approximate: bool = True) -> HostFunction | None:
    if features.dtype not in FLOATS or features.size < 2:
        return None
    return _approximate_gelu if approximate else _exact_gelu if features.dtype is dtypes.float32 else None


@host_version("GeluGrad", any_size=True)
def _gelu_grad_on_host(gradients: Spec, features: Spec, *, approximate: bool = True) -> HostFunction | None:
    if gradients is not features or not _gelu_on_host(features, approximate=approximate):
        return None
    return _approximate_gelu_grad if approximate else _exact_gelu_grad


def _channel_axis(value: Array | Spec, data_format: str) -> int:
    if data_format not in ("NHWC", "NCHW"):
        raise ValueError('data_format must be "NHWC", for channels last, or "NCHW"')
    if value.ndim < 2:
        raise ValueError("the value needs at least two axes, for the batch and the channels; add vectors with +")
    return value.ndim - 1 if data_format == "NHWC" else 1


@kernel("BiasAdd")
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    require_same_dtype(value, bias)
    axis = _channel_axis(value, data_format)
    if bias.shape != (value.shape[axis],):
        raise ValueError(f"the bias must have shape ({value.shape[axis]},), one element for each channel")
    return value + xp.expand_dims(bias, [at for at in range(value.ndim) if at != axis])


@host_version("BiasAdd", any_size=True)
def _bias_add_on_host(value: Spec, bias: Spec, *, data_format: str = "NHWC") -> HostFunction | None:
    fits = _channel_axis(value, data_format) == value.ndim - 1 and bias.shape == value.shape[-1:]
    return np.add if fits and value.dtype is bias.dtype and value.dtype in FLOATS else None


@kernel("BiasAddGrad")
def bias_add_grad(out_backprop: Array, *, data_format: str = "NHWC") -> Array:
    axis, wide = _channel_axis(out_backprop, data_format), widened(out_backprop)
    return xp.sum(wide, [at for at in range(wide.ndim) if at != axis], wide.dtype).astype(out_backprop.dtype)
