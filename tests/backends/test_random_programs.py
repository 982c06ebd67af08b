"""Random programs, with fan-out, broadcasting, mixed dtypes and reads midway, agree in every mode and with JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unified_api as ua
from tests.support import MODES, across_hand_overs, assert_close, needs_host, on_backend

# All keep their values moderate and smooth, so that one tolerance suits every program. `c` changes at each step.
STEPS = [
    lambda xp, a, b, c: a + b,
    lambda xp, a, b, c: a - c * b,
    lambda xp, a, b, c: xp.tanh(a) * b,
    lambda xp, a, b, c: a / (1 + b * b),
    lambda xp, a, b, c: xp.sin(a * c),
    lambda xp, a, b, c: xp.sqrt(1 + a**2),
    lambda xp, a, b, c: xp.logaddexp(a, b) - 1,
    lambda xp, a, b, c: xp.where(xp.asarray([True, False, True]), a, xp.cos(b)),
    lambda xp, a, b, c: xp.mean(a * xp.ones(3, dtype=a.dtype), axis=-1, keepdims=True) + b,
    lambda xp, a, b, c: xp.stack([xp.sum(a), xp.mean(b), xp.sum(a)]) / 4,
    lambda xp, a, b, c: xp.broadcast_to(a, (2, 3))[1, ::-1] * c,
    lambda xp, a, b, c: xp.broadcast_to(a, (2, 3)) @ xp.tanh(xp.broadcast_to(b, (2, 3))[0, :, None]) / 3,
    lambda xp, a, b, c: xp.astype(a, xp.float32) * xp.asarray([1, 2, -1], dtype=xp.int32) / 2,
]
SHAPES = [(), (3,), (2, 1), (2, 3)]

inputs = st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from([np.float32, np.float64])), min_size=1, max_size=3)
earlier = st.integers(1, 4)
steps = st.lists(st.tuples(st.integers(0, len(STEPS) - 1), earlier, earlier, st.booleans()), min_size=3, max_size=9)


def evaluate(xp, program, arrays, c, read=lambda value: None):
    values = list(arrays)
    for step, left, right, is_read in program:
        values.append(STEPS[step](xp, values[-left % len(values)], values[-right % len(values)], c))
        if is_read:
            read(values[-1])
    return sum(xp.sum(xp.sin(value)) for value in values[-3:])


@pytest.mark.parametrize("count", [5, pytest.param(25, marks=pytest.mark.slow)])
def test_all_modes_agree_with_jax(count):
    settings(max_examples=count)(given(inputs, steps)(check_in_all_modes))()


def check_in_all_modes(specs, program):
    def with_tape(arrays, c):
        with ua.GradientTape() as tape:
            tape.watch(arrays)
            loss = evaluate(ua, program, arrays, c, read=lambda value: value.handle.is_concrete and value.numpy())
        return loss, tape.gradient(loss, arrays, unconnected_gradients="zero")

    reference = jax.jit(jax.value_and_grad(lambda arrays, c: evaluate(jnp, program, arrays, c)))
    modes = [on_backend(mode, with_tape) for mode in MODES]
    rng = np.random.default_rng(0)
    # A traced backward pass must follow new values, and scalars that
    # happen to equal others in the program.
    for c in (1.0, 0.5, -1.25):
        arrays = [rng.uniform(-1, 1, shape).astype(dtype) for shape, dtype in specs]
        with jax.enable_x64(True):
            expected = jax.device_get(reference(arrays, c))
        for mode in modes:
            found = mode([ua.asarray(array) for array in arrays], c)
            assert [g.dtype for g in found[1]] == [array.dtype for array in arrays]
            assert_close(found, expected, rtol=1e-4, atol=1e-4)


@needs_host
@settings(max_examples=10)
@given(inputs, steps)
def test_a_program_keeps_its_results_as_it_crosses_from_the_host_to_xla(specs, program):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, shape).astype(dtype) for shape, dtype in specs]
    with jax.enable_x64(True):
        expected = jax.device_get(jax.jit(jax.grad(lambda arrays: evaluate(jnp, program, arrays, 0.5)))(arrays))
    weights, start = [ua.Variable(array) for array in arrays], ua.stats()

    def step():
        with ua.GradientTape() as tape:
            loss = evaluate(ua, program, weights, 0.5)
        return tape.gradient(loss, weights, unconnected_gradients="zero")

    for found in across_hand_overs(step):
        assert_close(found, expected, rtol=1e-4, atol=1e-4)
    did = ua.stats() - start
    assert did.ops_on_host and did.ops_fused
