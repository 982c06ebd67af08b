"""The functions of `jax.random` that kernels use. A key is a pair of Python integers; the bits are JAX's."""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np

from unified_api.backends.host import special, threefry
from unified_api.backends.host.arrays import HostArray
from unified_api.backends.host.threefry import Key
from unified_api.core import dtypes
from unified_api.core.dtypes import DType
from unified_api.core.spec import Shape

_TINY = 2.0**-126


def is_partitionable() -> bool:
    """Whether each number has a counter of its own, which is JAX's default."""
    return bool(jax.config.jax_threefry_partitionable)  # type: ignore[attr-defined]


def is_threefry(dtype: DType) -> bool:
    return str(dtype) == "key<fry>"


def wrap_key_data(data: HostArray, *, impl: str = "threefry2x32") -> Key:
    if data.shape != (2,) or data.dtype != dtypes.uint32:
        raise TypeError("the data of a key must be two uint32")
    high, low = data.tolist()
    return high, low


def key_data(key: Key) -> HostArray:
    return np.array(key, np.uint32)


def fold_in(key: Key, data: int) -> Key:
    return threefry.first_keys(key)[data] if data < 2 else threefry.hashed_pair(key, 0, data)


def _words_by_halves(key: Key, count: int) -> HostArray:
    """The older scheme, which pairs the first half of the counters with the second."""
    counters = np.arange(count + count % 2, dtype=np.uint32)
    counters[count:] = 0
    return np.concatenate(threefry.hashed(key, *counters.reshape(2, -1)))[:count]


def split(key: Key, count: int = 2) -> list[Key]:
    halves = threefry.counted(key, count) if is_partitionable() else _words_by_halves(key, 2 * count).reshape(-1, 2).T
    return list(zip(halves[0].tolist(), halves[1].tolist(), strict=True))


def bits(key: Key, shape: Shape, dtype: DType) -> HostArray:
    count = math.prod(shape)
    if is_partitionable():
        high, low = threefry.counted(key, count)
    elif dtype.itemsize == 8:
        high, low = _words_by_halves(key, 2 * count).reshape(2, count)
    else:
        words = _words_by_halves(key, -(-count * dtype.itemsize // 4)).astype("<u4")
        return words.view(dtype.newbyteorder("<"))[:count].astype(dtype).reshape(shape)
    if dtype.itemsize == 8:
        return (high.astype(dtype) << 32 | low).reshape(shape)
    return (high ^ low).astype(dtype, copy=False).reshape(shape)


def uniform(key: Key, shape: Shape, dtype: DType) -> HostArray:
    """On [0, 1), with as many random digits as the dtype has after the point."""
    if dtype == dtypes.float32:
        return np.multiply(bits(key, shape, dtypes.uint32) >> 9, 2.0**-23, dtype=dtype)
    if not dtypes.is_half(dtype):
        raise NotImplementedError(f"the host draws no {dtype} directly")
    digits = jax.numpy.finfo(dtype).nmant
    source = dtypes.uint8 if digits < 8 else dtypes.uint16
    return ((bits(key, shape, source) >> (8 * source.itemsize - digits)) * 2.0**-digits).astype(dtype)


def normal(key: Key, shape: Shape, dtype: DType) -> HostArray:
    if dtypes.is_complex(dtype):
        real, imag = (normal(part, shape, dtypes.real_of(dtype)) for part in split(key))
        return ((real + 1j * imag) / math.sqrt(2)).astype(dtype)
    if dtype == dtypes.float64:
        return math.sqrt(2) * special.erf_inv((bits(key, shape, dtypes.uint64) >> 12) * 2.0**-51 + (2.0**-53 - 1))
    return math.sqrt(2) * special.erf_inv(uniform(key, shape, dtype) * 2 + (2.0**-24 - 1))


def _is_fine(mode: str) -> bool:
    if mode not in ("low", "high"):
        raise NotImplementedError(f"the host has no mode {mode!r}")
    return mode == "high"


def bernoulli(key: Key, p: HostArray, mode: str = "low") -> HostArray:
    if not _is_fine(mode):
        return uniform(key, p.shape, dtypes.float32) < p
    coarse, fine = uniform(key, (2, *p.shape), dtypes.float32)
    return fine * 2.0**-23 < p - coarse


def gumbel(key: Key, shape: Shape, dtype: DType, mode: str = "low") -> HostArray:
    if not _is_fine(mode):
        return -np.log(-np.log(uniform(key, shape, dtype) + _TINY))
    coarse, fine = uniform(key, (2, *shape), dtype)
    return -np.log(-np.log1p(-np.where(coarse >= 0.5, coarse, coarse + 2.0**-23 * fine + _TINY)))


def _clipped(x: HostArray, dtype: DType) -> HostArray:
    own, limits = np.iinfo(x.dtype), np.iinfo(dtype)
    return np.minimum(np.maximum(x, max(own.min, limits.min)), min(own.max, limits.max)).astype(dtype)


def randint(key: Key, shape: Shape, low: HostArray, high: HostArray, dtype: DType) -> HostArray:
    """Twice as many bits as the dtype has, modulo the span."""
    limits = np.iinfo(dtype)
    if dtype.itemsize < 4:
        low, high = low.astype(np.int32), high.astype(np.int32)
        low, high = low.clip(limits.min, limits.max), high.clip(limits.min, limits.max + 1)
        return randint(key, shape, low, high, dtypes.int32).astype(dtype)
    unsigned, is_beyond = np.dtype(f"u{dtype.itemsize}"), high > limits.max
    low, high = _clipped(low, dtype), _clipped(high, dtype)
    span = np.where(high > low, (high - low).astype(unsigned) + is_beyond, 1)

    def reduced(x: Any) -> HostArray:
        # A span of 0 is the whole range.
        return x % span if span.all() else np.where(span == 0, x, x % span)

    upper, lower = (bits(part, shape, unsigned) for part in split(key))
    weight = reduced(reduced(unsigned.type(1 << limits.bits // 2)) ** 2)
    return low + reduced(reduced(upper) * weight + reduced(lower)).astype(dtype)


def permutation(key: Key, x: HostArray, axis: int, *, independent: bool) -> HostArray:
    """Sorts each slice by random words, as often as it takes for ties to be improbable."""
    if not independent:
        raise NotImplementedError("the host shuffles each slice on its own")
    for _ in range(math.ceil(3 * math.log(max(1, x.size)) / math.log(threefry.WORD))):
        key, drawing = split(key)
        x = np.take_along_axis(x, bits(drawing, x.shape, dtypes.uint32).argsort(axis, "stable"), axis)
    return x
