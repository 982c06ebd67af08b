"""The host draws JAX's bits."""

import jax
import jax.extend.random
import numpy as np
import pytest

import unified_api as ua
from tests.backends.host.support import call, disagreements, on_host, on_xla
from tests.support import needs_host
from unified_api.backends.host import random, threefry

STATE = np.array([0xDEADBEEF, 0xFFFFFFFF], np.uint32)


def test_threefry_gives_the_answers_that_jax_does():
    for key, pair in [((0, 0), (0, 0)), ((2**32 - 1,) * 2, (2**32 - 1,) * 2), ((0x13198A2E, 3), (0x243F6A88, 5))]:
        wanted = jax.extend.random.threefry_2x32(tuple(np.uint32(key)), np.uint32(pair)).tolist()
        assert list(threefry.hashed_pair(key, *pair)) == wanted
        assert np.concatenate(threefry.hashed(key, *np.uint32(pair)[:, None])).tolist() == wanted


@pytest.mark.parametrize("partitionable", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_bits(partitionable):
    cases = [((), ua.uint32), ((128,), ua.uint32), ((3, 7001), ua.uint32), ((5,), ua.uint8), ((3,), ua.uint64)]
    with jax.threefry_partitionable(partitionable), jax.enable_x64(True):
        key = jax.random.wrap_key_data(STATE)
        for shape, dtype in cases:
            found = random.bits(random.wrap_key_data(STATE), shape, dtype)
            np.testing.assert_array_equal(found, jax.random.bits(key, shape, dtype), strict=True)
        wanted = jax.random.key_data(jax.random.split(key, 3)).tolist()
        assert [list(key) for key in random.split(random.wrap_key_data(STATE), 3)] == wanted


@pytest.mark.slow
def test_draws():
    shape, logits = (200,), np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    exact = [call("NextRandomState", STATE), call("StatelessShuffle", STATE, np.arange(2000, dtype=np.int32), axis=0)]
    exact += [call("SplitRandomState", STATE, count=count) for count in (0, 3, 200)]
    for dtype in (ua.bfloat16, ua.float16, ua.float32, ua.float64):
        exact.append(call("StatelessRandomUniform", STATE, dtype.type(0), dtype.type(1), shape=shape))
    for low, high, dtype in [(-5, 2**31 - 1, ua.int32), (3, 3, ua.int32), (0, 256, ua.uint8), (-9, 999, ua.int8)]:
        exact.append(call("StatelessRandomUniformInt", STATE, np.int32(low), np.int32(high), shape=shape, dtype=dtype))
    for low, high, dtype in [(-(2**62), 2**62 + 5, ua.int64), (0, 2**32, ua.uint32), (0, 100_000, ua.int32)]:
        exact.append(call("StatelessRandomUniformInt", STATE, np.int64(low), np.int64(high), shape=shape, dtype=dtype))
    for mode in ("low", "high"):
        exact.append(call("StatelessRandomBernoulli", STATE, np.float32(0.3), shape=shape, mode=mode))
        options = {"axis": 1, "mode": mode, "dtype": ua.int32}
        exact.append(call("StatelessMultinomial", STATE, logits, shape=None, replace=True, **options))
        exact.append(call("StatelessMultinomial", STATE, logits, shape=(2, 3), replace=False, **options))
    for made, (wanted,) in zip(exact, on_xla(exact), strict=True):
        np.testing.assert_array_equal(on_host(made)[0], wanted, strict=True, err_msg=str(made))
    every_float = (ua.bfloat16, ua.float32, ua.float64, ua.complex64, ua.complex128)
    assert disagreements([call("StatelessRandomNormal", STATE, shape=(5000,), dtype=x) for x in every_float]) == []


def test_one_draw_from_a_few_classes_follows_jax():
    logits, states = np.float32([0.3, -1, 0, 0.5, -0.2]), np.arange(200, dtype=np.uint32).reshape(-1, 2)
    options = {"axis": 0, "shape": None, "replace": True, "mode": "low", "dtype": ua.int32}
    found = [on_host(call("StatelessMultinomial", state, logits, **options))[0] for state in states]
    draw = lambda state: jax.random.categorical(jax.random.fold_in(jax.random.wrap_key_data(state), 1), logits)
    assert found == jax.jit(jax.vmap(draw))(states).tolist()


@needs_host
def test_typed_keys_come_and_go_without_a_compilation():
    def keys():
        return jax.random.key_data(ua.random.Generator(seed).key().jax()).tolist()

    seed = jax.random.key(7)
    with ua.use_context(ua.ImmediateContext(host=False)):
        wanted = keys()
    ua.clear_caches()
    with ua.use_context(ua.ImmediateContext()):
        before = ua.stats().compilations
        assert keys() == wanted
        assert ua.stats().compilations == before
