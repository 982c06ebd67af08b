"""The Threefry-2x32 hash of 20 rounds (Salmon et al., 2011), from which JAX's random bits come."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from unified_api.backends.host.arrays import HostArray
from unified_api.core.caches import cached

Key: TypeAlias = tuple[int, int]

WORD = 0xFFFFFFFF
_PARITY = 0x1BD11BDA
# Five groups of four rounds. After each, the key is added again.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24)) * 2 + ((13, 15, 26, 6),)
# NumPy takes twice as long over a Python integer.
_SHIFTS = [np.array(by, np.uint32) for by in range(32)]
# Up to this many counters, one long Python integer is quicker than a hundred NumPy calls.
_MOST_LANES = 128
# So many words stay in the processor's cache through all the rounds.
_CHUNK = 1 << 14


def _in_lanes(key: Key, x: int, y: int, ones: int) -> tuple[int, int]:
    """Hashes many pairs at once. Each word of `x` and `y` lies in 64 bits of its own, where `ones` has a 1."""
    mask = ones * WORD
    a, b, c = key[0] * ones, key[1] * ones, (key[0] ^ key[1] ^ _PARITY) * ones
    x, y = x + a, (y + b) & mask
    for count, rotations in enumerate(_ROTATIONS, 1):
        for by in rotations:
            x += y
            y = ((y << by | y >> (32 - by)) ^ x) & mask
        a, b, c = b, c, a
        x, y = x + a, (y + b + count * ones) & mask
    return x & mask, y


def _in_place(key: Key, x: HostArray, y: HostArray) -> None:
    a, b, c = key[0], key[1], key[0] ^ key[1] ^ _PARITY
    x += a
    y += b
    spare = np.empty_like(y)
    for count, rotations in enumerate(_ROTATIONS, 1):
        for by in rotations:
            x += y
            np.right_shift(y, _SHIFTS[32 - by], spare)
            y <<= _SHIFTS[by]
            y |= spare
            y ^= x
        a, b, c = b, c, a
        x += a
        y += (b + count) & WORD


def hashed_pair(key: Key, x: int, y: int) -> Key:
    return _in_lanes(key, x, y, 1)


def hashed(key: Key, x: HostArray, y: HostArray) -> tuple[HostArray, HostArray]:
    """The two words for each pair from these vectors of uint32."""
    x, y = x.copy(), y.copy()
    for start in range(0, len(x), _CHUNK):
        _in_place(key, x[start : start + _CHUNK], y[start : start + _CHUNK])
    return x, y


@cached(_MOST_LANES + 1)
def _lanes(count: int) -> tuple[int, int]:
    """A 1 in each lane, and in each lane its number."""
    return sum(1 << 64 * at for at in range(count)), sum(at << 64 * at for at in range(count))


def counted(key: Key, count: int) -> tuple[HostArray, HostArray]:
    """The two words for each of the 64-bit counters from 0 to `count`."""
    if count > WORD:
        raise NotImplementedError("so many numbers need the counter's high word")
    if count > _MOST_LANES:
        return hashed(key, np.zeros(count, np.uint32), np.arange(count, dtype=np.uint32))
    ones, counters = _lanes(count)
    x, y = _in_lanes(key, 0, counters, ones)
    words = np.frombuffer((x | y << 32).to_bytes(8 * count, "little"), "<u4")
    return words[::2], words[1::2]


@cached(16)
def first_keys(key: Key) -> tuple[Key, Key]:
    """The hashes of the counters 0 and 1. A draw needs both, and they cost no more than one."""
    x, y = _in_lanes(key, 0, 1 << 64, 1 << 64 | 1)
    return (x & WORD, y & WORD), (x >> 64, y >> 64)
