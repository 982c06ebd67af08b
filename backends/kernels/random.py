"""Kernels of random draws. Each takes a generator's state, the raw data of a threefry key, and is pure."""

from __future__ import annotations

import math

import jax
import numpy as np

from unified_api.backends.host import random as host_random
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.kernels.namespaces import lax, on_numpy, random, xp
from unified_api.backends.kernels.table import (
    FLOATS,
    Array,
    HostFunction,
    broadcast_to,
    host_version,
    kernel,
    require_same_dtype,
)
from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.errors import InvalidTypeError
from unified_api.core.spec import Shape, Spec

_FOR_NEXT_STATE, _FOR_DRAW, _FOR_LOW_BITS = range(3)


def _key(state: Array, purpose: int = _FOR_DRAW) -> Array:
    key: Array = random.fold_in(random.wrap_key_data(state, impl="threefry2x32"), purpose)
    return key


def _isolated(x: Array) -> Array:
    """Keeps XLA from merging a draw's arithmetic with that around it, which would change its last bits."""
    isolated: Array = lax.optimization_barrier(x)
    return isolated


def _unit(state: Array, shape: Shape, dtype: DType) -> Array:
    """Uniform on [0, 1). A float64 draw is the float32 one with more digits, so both precisions see one stream."""
    if dtype != dtypes.float64:
        return random.uniform(_key(state), shape, dtype)
    coarse = random.uniform(_key(state), shape, dtypes.float32).astype(dtype)
    low_bits = random.bits(_key(state, _FOR_LOW_BITS), shape, dtypes.uint32) >> 3
    return coarse + low_bits.astype(dtype) * 2.0**-52


@kernel("NextRandomState")
def next_state(state: Array) -> Array:
    return random.key_data(_key(state, _FOR_NEXT_STATE))


@host_version("NextRandomState", any_size=True)
def _next_state_on_host(state: Spec) -> HostFunction:
    return lambda state: host_random.key_data(host_random.fold_in(host_random.wrap_key_data(state), _FOR_NEXT_STATE))


@kernel("RandomStateOfKey", portable=False)
def state_of_key(key: Array) -> Array:
    return random.bits(key, (2,), dtypes.uint32)


kernel("StatelessRandomKey", portable=False)(lambda state: _key(state))


@host_version("RandomStateOfKey")
def _state_of_key_on_host(key: Spec) -> HostFunction | None:
    def run(key: Array) -> HostArray:
        with jax.core.eval_context():
            data = np.asarray(jax.random.key_data(key))
        return host_random.bits(host_random.wrap_key_data(data), (2,), dtypes.uint32)

    return run if host_random.is_threefry(key.dtype) and not key.ndim else None


@host_version("StatelessRandomKey")
def _key_on_host(state: Spec) -> HostFunction:
    def run(state: HostArray) -> Array:
        """NumPy has no typed keys, so this one is JAX's. Wrapping its data compiles nothing."""
        data = host_random.key_data(on_numpy(_key)(state))
        with jax.core.eval_context():
            key: Array = jax.random.wrap_key_data(jax.device_put(data), impl="threefry2x32")
        return key

    return run


@kernel("StatelessRandomNormal", slowness=30)
def normal(state: Array, *, shape: Shape, dtype: DType) -> Array:
    if not dtypes.is_inexact(dtype):
        raise InvalidTypeError("dtype must be floating or complex")
    if dtype == dtypes.float64:
        return _isolated(math.sqrt(2) * lax.erf_inv(xp.maximum(2 * _unit(state, shape, dtype) - 1, 2.0**-52 - 1)))
    # Drawn in 16 bits, there would be only a few hundred values, and no tails.
    return _isolated(random.normal(_key(state), shape, dtypes.accumulator_of(dtype)).astype(dtype))


@kernel("StatelessRandomUniform", slowness=30)
def uniform(state: Array, minval: Array, maxval: Array, *, shape: Shape) -> Array:
    require_same_dtype(minval, maxval)
    wide = dtypes.accumulator_of(minval.dtype)
    low, high = (broadcast_to(_isolated(bound).astype(wide), shape) for bound in (minval, maxval))
    unit = _unit(state, shape, minval.dtype).astype(wide)
    return _isolated((low + unit * (high - low)).astype(minval.dtype))


@kernel("StatelessRandomUniformInt", slowness=30)
def randint(state: Array, minval: Array, maxval: Array, *, shape: Shape, dtype: DType) -> Array:
    if not (dtypes.is_integer(minval.dtype) and dtypes.is_integer(maxval.dtype)):
        raise InvalidTypeError("the bounds must be integers")
    # Whether the default integer has 32 bits or 64, the numbers are the same.
    drawn = dtypes.int32 if dtype == dtypes.int64 and minval.dtype == maxval.dtype == dtypes.int32 else dtype
    low, high = broadcast_to(minval, shape), broadcast_to(maxval, shape)
    return random.randint(_key(state), shape, low, high, drawn).astype(dtype)


@kernel("StatelessRandomBernoulli", slowness=30)
def bernoulli(state: Array, p: Array, *, shape: Shape | None = None, mode: str = "low") -> Array:
    if dtypes.is_complex(p.dtype):
        raise InvalidTypeError("the probability must be real")
    p = broadcast_to(p.astype(dtypes.float32), p.shape if shape is None else shape)
    return random.bernoulli(_key(state), p, mode=mode)


@kernel("StatelessMultinomial", slowness=30)
def categorical(
    state: Array, logits: Array, *, axis: int, shape: Shape | None, replace: bool, mode: str, dtype: DType
) -> Array:
    if dtypes.kind(logits.dtype) != dtypes.FLOATING:
        raise InvalidTypeError("the logits must be real floating")
    logits = xp.moveaxis(_isolated(logits), axis, -1)
    batch, classes = logits.shape[:-1], logits.shape[-1]
    shape = batch if shape is None else shape
    draws = math.prod(shape[: max(len(shape) - len(batch), 0)])
    if classes < (1 if replace else draws):
        raise ValueError(f"{classes} classes are too few for {draws} draws{'' if replace else ' without replacement'}")
    logits = logits.astype(dtypes.promote(logits.dtype, dtypes.float32))
    # Beside huge logits the noise would be lost to rounding.
    logits = logits - xp.max(logits, -1, keepdims=True)
    broadcast_to(logits, (*shape, classes))
    noisy_shape = (*(shape if replace else shape[len(shape) - len(batch) :]), classes)
    noisy = logits + random.gumbel(_key(state), noisy_shape, dtypes.float32, mode=mode).astype(logits.dtype)
    if replace:
        return lax.argmax(noisy, noisy.ndim - 1, dtype)
    return xp.moveaxis(lax.top_k(noisy, draws)[1], -1, 0).reshape(shape).astype(dtype)


@host_version("StatelessMultinomial", any_size=True)
def _categorical_on_host(
    state: Spec, logits: Spec, *, axis: int, shape: Shape | None, replace: bool, mode: str, dtype: DType
) -> HostFunction | None:
    def run(state: HostArray, logits: HostArray) -> HostArray:
        key = host_random.fold_in(host_random.wrap_key_data(state), _FOR_DRAW)
        noisy = logits - (logits[logits.argmax()] if logits.ndim == 1 else logits.max(-1, keepdims=True))
        noisy += host_random.gumbel(key, logits.shape, dtypes.float32, mode)
        return noisy.argmax(-1).astype(dtype)

    return run if replace and shape is None and axis == logits.ndim - 1 and logits.dtype in FLOATS else None


@kernel("StatelessShuffle", slowness=30)
def shuffle(state: Array, x: Array, *, axis: int, independent: bool = False, inverse: bool = False) -> Array:
    """With `inverse`, undoes the shuffle that this state gives."""
    if x.size == 0:
        return x
    shape = tuple(size if independent or at == axis else 1 for at, size in enumerate(x.shape))
    positions = lax.broadcasted_iota(dtypes.int32, shape, axis)
    order = random.permutation(_key(state), positions, axis, independent=True)
    if inverse:
        order = lax.sort_key_val(order, positions, axis)[1]
    return xp.take_along_axis(x, order, axis, mode="promise_in_bounds")
