"""Kernels of activations and biases."""

from __future__ import annotations

import math

import numpy as np

from unified_api.backends.host import arrays
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, xp
from unified_api.backends.kernels.softmax import require_real_floating
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    broadcast,
    directly,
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


host_version("Relu")(directly(lambda x: arrays.kept(~(x <= 0), x), FLOATS))
host_version("ReluGrad")(directly(lambda g, x: arrays.kept(x > 0, g), FLOATS, 2))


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


def _gate_reciprocal(x: HostArray, square: HostArray) -> HostArray:
    """One over the approximate gate. It is written over `square`."""
    square *= -GELU_CUBIC
    square -= GELU_LINEAR
    square *= x
    np.exp(square, square)
    square += 1
    return square


def _gelu_on_numpy(x: HostArray) -> HostArray:
    if not x.min() >= -GELU_FLAT_BEYOND:
        x = np.maximum(x, -GELU_FLAT_BEYOND)
    reciprocal = _gate_reciprocal(x, x * x)
    return np.divide(x, reciprocal, reciprocal)


def _gelu_grad_on_numpy(gradients: HostArray, x: HostArray) -> HostArray:
    square = x * x
    if not square.max() <= GELU_FLAT_BEYOND**2:
        x = np.clip(x, -GELU_FLAT_BEYOND, GELU_FLAT_BEYOND)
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


@host_version("Gelu")
def _gelu_on_host(features: Spec, *, approximate: bool = True) -> HostFunction | None:
    return _gelu_on_numpy if approximate and features.dtype in FLOATS and features.size > 1 else None


@host_version("GeluGrad")
def _gelu_grad_on_host(gradients: Spec, features: Spec, *, approximate: bool = True) -> HostFunction | None:
    return _gelu_grad_on_numpy if gradients is features and _gelu_on_host(features, approximate=approximate) else None


def _channel_axis(value: Array, data_format: str) -> int:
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


@kernel("BiasAddGrad")
def bias_add_grad(out_backprop: Array, *, data_format: str = "NHWC") -> Array:
    axis, wide = _channel_axis(out_backprop, data_format), widened(out_backprop)
    return xp.sum(wide, [at for at in range(wide.ndim) if at != axis], wide.dtype).astype(out_backprop.dtype)
