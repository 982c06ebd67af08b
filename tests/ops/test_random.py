import copy
import itertools
import threading
from unittest import mock

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.autodiff.interrupts import in_files, interrupted_everywhere, run_with_handler
from tests.support import MODES, assert_close, on_backend, to_numpy


def draws(generator):
    normal = generator.normal((50,), ua.float32)
    return [
        normal,
        generator.uniform((50,), ua.float32, -0.3, 1.7),
        generator.randint((50,), -4, 1000),
        generator.bernoulli(0.3, (50,)),
        generator.categorical([0.1, 1.0, -1.0], shape=(50,)),
        generator.permutation(50),
    ], normal * 0.3 + 1


def test_every_mode_draws_the_same_bits_and_fresh_ones_at_each_call():
    generator, results = ua.random.Generator(), []
    for mode in MODES:
        generator.seed(7)
        call = on_backend(mode, draws)
        results.append([call(generator)[0] for _ in range(2)])
    assert not any(np.array_equal(a, b) for a, b in zip(*results[0], strict=True))
    on_host, *on_xla = results
    for other in on_xla[1:]:
        assert_close(other, on_xla[0], rtol=0, atol=0)
    # NumPy rounds the floats that it makes of the bits in its own way.
    for found, expected in zip(on_host, on_xla[0], strict=True):
        assert_close(found[:2], expected[:2])
        assert_close(found[2:], expected[2:], rtol=0, atol=0)


def test_x64_does_not_change_the_numbers():
    expected = to_numpy(draws(ua.random.Generator(7))[0])
    with jax.enable_x64(True):
        assert_close(draws(ua.random.Generator(7))[0], expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["normal", "uniform"])
def test_a_float64_draw_is_the_float32_one_with_more_digits(name):
    narrow, wide = (getattr(ua.random.Generator(7), name)((50,), dtype).numpy() for dtype in (ua.float32, ua.float64))
    assert_close(wide, narrow, atol=1e-4)
    assert wide.dtype == np.float64 and np.all(wide != wide.astype(np.float32))


def test_seed_reaches_a_function_that_is_compiled_already():
    draw = ua.function(lambda: ua.random.normal((50,)))
    draw()
    ua.random.seed(3)
    assert_close(draw(), on_backend("fused", ua.random.Generator(3).normal)((50,)), rtol=0, atol=0)


def test_the_default_generator_can_start_inside_a_trace():
    firsts, traces = [], []

    def draw():
        traces.append(None)
        return ua.random.uniform((4,))

    for _ in range(2):
        with mock.patch("unified_api.ops.random._default", []):
            firsts.append(ua.function(lambda: draw())().numpy())
    assert len(traces) == 2 and not np.array_equal(*firsts)


def test_all_64_bits_of_a_seed_count():
    seeds = [0, 1, 2**32, 2**32 + 1, 2**63, -1]
    assert len({ua.random.Generator(seed).uniform().item() for seed in seeds}) == len(seeds)


def test_a_copy_goes_its_own_way():
    generator = ua.random.Generator(1)
    twin = copy.deepcopy(generator)
    assert [generator.uniform().item() for _ in range(2)] == [twin.uniform().item() for _ in range(2)]


def test_keys_pass_to_and_from_jax():
    key = ua.random.Generator(0).key().jax()
    assert jax.random.normal(key, (2,)).shape == (2,)
    inside = jax.jit(lambda key: ua.random.Generator(key).uniform().jax())(key)
    assert inside == ua.random.Generator(key).uniform().item()


def test_threads_never_share_a_draw():
    generator, seen = ua.random.Generator(0), []
    work = lambda: seen.extend(generator.randint((), 0, 2**31).item() for _ in range(30))
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(seen)) == 90


def test_distributions():
    generator, count = ua.random.Generator(0), 20_000
    for dtype in (ua.bfloat16, ua.float64):
        normal = generator.normal(count, dtype).numpy().astype(np.float64)
        assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03 and np.abs(normal).max() > 3.5
    assert set(generator.randint(count, 0, 256, ua.uint8).tolist()) == set(range(256))
    classes = generator.categorical([1e9, -np.inf, 1e9], shape=count).numpy()
    assert_close(np.bincount(classes) / count, [0.5, 0, 0.5], atol=0.02)
    distinct = generator.categorical(np.zeros((4, 2), np.float32), axis=0, shape=(4, 2), replace=False)
    assert_close(np.sort(distinct.numpy(), 0).T, [[0, 1, 2, 3]] * 2)
    rows = generator.permutation(np.arange(12).reshape(6, 2)).numpy()
    assert sorted(rows.tolist()) == np.arange(12).reshape(6, 2).tolist() != rows.tolist()


def test_random_uniform_by_name_is_stateful():
    tracing = ua.TracingContext("draw")
    function = tracing.finalize(tracing.execute("RandomUniform", [], shape=(37, 1), dtype=ua.float32))
    assert function.op_def.is_stateful
    first, second = (function.call(ua.current_context(), [])[0].numpy() for _ in range(2))
    assert first.shape == (37, 1) and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.seed(1.5), "seed must be an integer"),
        (lambda g: g.seed(2**64), "64 bits"),
        (lambda g: g.normal((-1,)), "negative"),
        (lambda g: g.normal((2,), ua.int32), "floating"),
        (lambda g: g.uniform((2,), minval=2, maxval=1), "minval"),
        (lambda g: g.uniform((2,), minval=[0, 0, 0]), "broadcast"),
        (lambda g: g.randint((2,), 3, 3), "less than maxval"),
        (lambda g: g.randint((2,), 0, 300, ua.uint8), "wider dtype"),
        (lambda g: g.bernoulli(1.5), "probability"),
        (lambda g: g.categorical([1.0, 2.0], shape=3, replace=False), "too few"),
        (lambda g: g.permutation(2.5), "integer"),
    ],
)
def test_a_refused_call_leaves_the_stream_alone(call, message):
    generator = ua.random.Generator(5)
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(generator)
    assert generator.state.tolist() == [0, 5]


def stream(count):
    generator = ua.random.Generator(5)
    return [generator.uniform().item() for _ in range(count)]


def test_an_interrupted_draw_is_made_whole_or_not_at_all():
    generator, expected = ua.random.Generator(5), stream(2)
    for _ in interrupted_everywhere(generator.uniform, within=in_files("ops/random.py")):
        assert generator.uniform().item() in expected
        generator.seed(5)


def test_a_signal_handler_that_draws_repeats_no_number():
    for point in itertools.count():
        generator, drawn = ua.random.Generator(5), []

        def draw(count=1, generator=generator, drawn=drawn):
            for _ in range(count):
                drawn.append(generator.uniform())

        if not run_with_handler(draw, point, lambda: draw(2), instructions=True, within=in_files("ops/random.py")):
            break
        draw(3)
        assert len({x.item() for x in drawn}) == 6, point
    assert point > 50


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: ua.random.uniform((2,), minval=x),
        lambda x: ua.random.randint((2,), x.astype(ua.int32), 2),
        ua.random.bernoulli,
        lambda x: ua.random.poisson(1 - x),
        lambda x: ua.random.choice(2, p=1 - x),
    ],
    ids=["uniform", "randint", "bernoulli", "poisson", "choice"],
)
def test_a_tensor_of_bad_parameters_raises(draw, backend):
    draw = backend(draw)
    draw(ua.asarray([0.0, 1.0]))
    with pytest.raises(ua.errors.InvalidArgumentError, match="must"):
        draw(ua.asarray([0.0, 2.0]))
