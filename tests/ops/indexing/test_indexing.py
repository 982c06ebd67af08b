import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient, on_backend

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ROWS, MASK = np.array([True, False, True]), X[0] % 3 == 0
s_ = np.s_

KEYS = [
    (), ..., None, -1, np.int64(1), s_[1, 2, 3], s_[:, ::-1], s_[..., 3:0:-2], s_[5:], s_[-9:9, 1:2],
    s_[None, 1, ..., None], [1, 0, 1], [],
    s_[:, [2, -3]], s_[[0, 1], :, [1, 2]], s_[0, :, [1, 2]], s_[:, 1, [1, 2]], s_[:, [[0], [2]], [1, 3]],
    s_[:, [0, 1], None, [1, 2]], s_[:, [0, 1], ..., [1, 2]], s_[::-1, np.array(1), 1:], s_[:, ROWS], s_[:, MASK],
    s_[0, :, MASK[0]], s_[:, ROWS, [0, 3]], s_[None, :, ROWS, ::2], X > 20, X < 0, True, False, s_[:, True, 1],
    s_[1, :, np.True_], s_[:, range(2)], s_[:, np.array([2, 0], np.uint8)],
]  # fmt: skip


def test_reads_are_numpys(run):
    assert_close(run(lambda x: [x[key] for key in KEYS], ua.asarray(X)), [X[key] for key in KEYS], rtol=0)


@pytest.mark.parametrize("kept_axes", [0, 1, 4], ids=["a number", "a row", "a value for each"])
def test_assignments_are_numpys(kept_axes):
    def values_for(key):
        shape = X[key].shape[-kept_axes:] if kept_axes else ()
        return -1 - np.arange(np.prod(shape), dtype=np.float32).reshape(shape)

    def assigned(x):
        copies = [x.copy() for _ in KEYS]
        for copy, key in zip(copies, KEYS, strict=True):
            copy[key] = values_for(key)
        return copies

    assert_close(on_backend("traced", assigned)(ua.asarray(X)), assigned(X), rtol=0)


def test_at_add_is_numpys_add_at():
    expected = [X.copy() for _ in KEYS]
    for copy, key in zip(expected, KEYS, strict=True):
        np.add.at(copy, key, 100)
    assert_close(on_backend("traced", lambda x: [x.at[key].add(100) for key in KEYS])(ua.asarray(X)), expected)


def test_an_assignment_changes_one_box_and_nothing_recorded():
    x = ua.asarray([1.0, 2.0, 3.0])
    with ua.GradientTape() as tape:
        tape.watch(x)
        y = x * x
        alias, part, before = y, y[:2], ua.sum(y * y)
        y[0] = 10 * x[2]
        y[1] += 1
        after = ua.sum(y)
    assert_close([alias, part], [[30, 5, 9], [1, 4]])
    assert_close(tape.gradient([before, after], x), [4, 32 + 4, 108 + 16])


def test_an_assignment_to_a_variable_assigns(backend):
    w = ua.Variable(np.zeros((2, 2), np.float32))

    def step():
        w[0, 1] = 5
        w[1] += 2

    backend(step)()
    assert_close(w, [[0, 5], [2, 2]])


def test_an_assignment_that_the_caller_would_not_see_is_refused():
    captured = ua.zeros(3)
    for body in (lambda x: x.__setitem__(0, 1), lambda x: captured.__setitem__(0, 1)):
        with pytest.raises(ua.errors.FailedPreconditionError, match=r"x\.at\[i\]\.set"):
            ua.function(body)(ua.zeros(3))


def test_the_last_of_repeated_writes_wins_in_value_and_gradient(run):
    def program(x, v, i):
        return x.at[i].set(v), gradient(lambda x, v: ua.sum(x.at[i].set(v) * ua.asarray([1.0, 2, 3])), x, v)

    found = run(program, ua.zeros(3), ua.asarray([4.0, 5, 6, 7]), ua.asarray([2, 0, -1, 0]))
    assert_close(found, ([7, 0, 6], [[0, 2, 0], [0, 0, 3, 1]]))


def overwritten(y, key):
    y[key] = 0
    return y


DISCARDING = {
    "slice": lambda y, x: y[1:],
    "integer": lambda y, x: y[1],
    "gather": lambda y, x: y[[1]],
    "take_along_axis": lambda y, x: ua.take_along_axis(y, ua.asarray([1])),
    "NumPy mask": lambda y, x: y[np.array([False, True])],
    "unstack": lambda y, x: ua.unstack(y)[1],
    "split": lambda y, x: ua.split(y, 2)[1],
    "triu": lambda y, x: ua.triu(y[None], k=1),
    "moved first": lambda y, x: ua.roll(ua.flip(ua.pad(ua.concat([y, y]), 1)), 1)[2],
    "assigned by integer": lambda y, x: overwritten(y, 0),
    "assigned by array": lambda y, x: overwritten(y, [0]),
    "assigned by mask": lambda y, x: overwritten(y, x < 0),
    "a write that loses": lambda y, x: ua.zeros(1).at[[0, 0]].set(y),
}


def test_what_is_discarded_has_no_effect_on_the_gradient(run):
    def derivatives(x, discard):
        first = lambda x: gradient(lambda x: ua.sum(discard(ua.sqrt(x), x)), x)
        return first(x), gradient(lambda x: ua.sum(first(x)), x)

    found = run(lambda x: {name: derivatives(x, f) for name, f in DISCARDING.items()}, ua.asarray([-1.0, 4.0]))
    assert_close(found, dict.fromkeys(DISCARDING, ([0, 0.25], [0, -0.03125])))


def test_a_computed_mask_reads_and_keeps_nan_out():
    assert_close(gradient(lambda x: ua.sum(ua.sqrt(x)[x > 0]), [-1.0, 4.0]), [0, 0.25])


def test_what_needs_values_says_so_under_tracing():
    x, i = ua.ones(4), ua.asarray(1)
    for body in (lambda x, i: x[x > 0], lambda x, i: x.at[x > 0].set(x), lambda x, i: ua.segment_sum(x[0], i)):
        with pytest.raises(ua.errors.FailedPreconditionError, match="data-dependent shape"):
            ua.function(body)(x, i)
    with pytest.raises(ua.errors.FailedPreconditionError, match=r"start \+ ua\.arange"):
        ua.function(lambda x, i: x[i : i + 2])(x, i)


OUT_OF_RANGE = {
    "read": lambda x, i: x[i],
    "take": lambda x, i: ua.take(x, i),
    "take_along_axis": lambda x, i: ua.take_along_axis(x, i),
    "set": lambda x, i: x.at[i].set(1),
    "add": lambda x, i: x.at[i].add(1),
    "segment_sum": lambda x, i: ua.segment_sum(x[:2], i, 3),
}


@pytest.mark.parametrize("use", OUT_OF_RANGE.values(), ids=OUT_OF_RANGE)
def test_out_of_range_is_never_clamped(use):
    x = ua.ones(3)
    for indices in ([0, 3], [0, -4], np.array([0, 2**32]), ua.asarray([-1, 2]) + 1):
        with pytest.raises(IndexError, match="out of range for an axis of size 3"):
            use(x, indices)
    with pytest.raises(IndexError, match="out of range"):
        ua.function(lambda x: use(x, [0, 3]))(x)
    for indices in (ua.asarray([0, 3]), np.array([1, 2**32 + 1])):
        with pytest.raises(IndexError, match="out of range for an axis of size 3"):
            ua.function(use)(x, indices).numpy()


def test_inside_a_jax_transform_what_is_out_of_range_is_marked():
    def in_jax(f):
        return lambda *args: ua.asarray(jax.jit(ua.to_jax(f))(*ua.unwrap(args)))

    read = in_jax(lambda x, i: x[i])
    assert read(ua.arange(3), ua.asarray([1, 3])).tolist() == [1, -(2**31)]
    assert read(ua.arange(3, dtype=ua.uint8), np.array([1, 3])).tolist() == [1, 255]
    write = in_jax(lambda x, i: x.at[i].set(1))
    assert write(ua.zeros(5000), ua.asarray(4999)).numpy().sum() == 1
    assert np.isnan(write(ua.zeros(5000), ua.asarray(5000)).numpy()).all()
    assert write(ua.arange(2), ua.asarray(2)).tolist() == [-(2**31)] * 2
    found = in_jax(lambda x, i: gradient(lambda x: x[i], x))(ua.ones(3), ua.asarray(3))
    assert np.isnan(found.numpy()).all()


def test_narrow_indices_reach_into_long_axes():
    assert ua.arange(300)[ua.asarray([-1, 127], dtype=ua.int8)].tolist() == [299, 127]


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "__getitem__: index 2 is out of range for an axis of size 2"),
        (s_[0, -4], IndexError, "from -3 to 2"),
        (s_[0, 0, 0, 0], IndexError, "too many indices"),
        (s_[..., 0, ...], IndexError, "one ellipsis"),
        (s_[[0, 1], [0, 1, 2]], IndexError, "broadcast together"),
        ([[0], [0, 1]], IndexError, "rectangular"),
        (ROWS, IndexError, r"mask of shape \(3,\)"),
        (1.0, IndexError, "got 1.0"),
        ("a", TypeError, "got 'a'"),
        ([0.5], TypeError, "array of float"),
        (s_[0.5:], TypeError, "bounds of a slice"),
        (s_[::0], ValueError, "must not be zero"),
    ],
)
def test_a_bad_key_is_explained(key, error, message):
    with pytest.raises(error, match=message):
        ua.asarray(X)[key]


def test_bad_values_are_explained():
    with pytest.raises(ValueError, match=r"shape \(2,\) do not broadcast"):
        ua.zeros(3)[:] = [1, 2]
    with pytest.raises(TypeError, match="fractional part"):
        ua.arange(3)[0] = 0.5
    with pytest.raises(TypeError, match="imaginary part"):
        ua.zeros(3)[0] = 1j
    with pytest.raises(IndexError, match="from 0 to 2"):
        ua.segment_sum([1.0], [-1], 3)


@pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float16])
def test_16_bit_scatters_accumulate_in_float32(run, dtype):
    def sums(ones, ids):
        x = ones[:1]
        return ua.segment_sum(ones, ids, 1), (0 * x).at[ids].add(ones), gradient(lambda x: ua.sum(x[ids]), x)

    assert_close(run(sums, ua.ones(4096, dtype=dtype), ua.zeros(4096, dtype=ua.int32)), ([4096],) * 3)


def test_a_moving_index_compiles_nothing_new():
    def visit(x, t):
        return [y.numpy() for y in (x[t], x[t : t + 4], x[:, t % 3], x.at[t].set(0), ua.roll(x, t, axis=0))]

    compilations = []

    def listen(event, duration, **kwargs):
        compilations.append(event)

    data = np.arange(60, dtype=np.float32).reshape(20, 3)
    with ua.use_context(ua.ImmediateContext(fuse=False)):
        x = ua.asarray(data)
        x.jax()
        visit(x, 0)
        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            found = [visit(x, t) for t in range(1, 10)]
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
    assert not [event for event in compilations if "backend_compile" in event]
    assert_close([results[:2] for results in found], [[data[t], data[t : t + 4]] for t in range(1, 10)])


def test_a_long_tensor_can_be_iterated_and_stacked():
    values = np.arange(1000, dtype=np.float32)
    assert [row.item() for row in ua.asarray(values)] == values.tolist()
    assert_close(gradient(lambda x: ua.stack(list(x)[::-1]) @ values[:130], values[:130]), values[:130][::-1])


def test_random_keys_can_be_indexed():
    keys = jax.random.split(jax.random.key(0), 3)
    for key in (1, s_[1:], np.array([2, 0])):
        assert_close(jax.random.key_data(ua.asarray(keys)[key].jax()), jax.random.key_data(keys[key]))


def test_segment_sum_counts_its_segments():
    assert_close(ua.segment_sum([1.0, 2, 4], ua.asarray([2, 0, 2])), [2, 0, 5])


@pytest.mark.parametrize("make", [ua.asarray, ua.Variable])
@pytest.mark.parametrize(
    "statement",
    [
        *("x[0][1] = 5", "x[0][1] += 5", "row = x[:, 0]; row[1] = 5", "for row in x: row[0] = 5", "x[0].flat[1] = 5"),
        *("x.T[0] = 5", "x.mT[0][1] = 5", "x.reshape(-1)[:2] = 5", "x.ravel()[::3] = 5", "x.real[0] = 5"),
        *("ua.transpose(x)[0] = 5", "ua.flip(x)[0] = 5", "ua.split(x, 2)[0][0] = 5", "x[np.int64(0)][1] = 5"),
    ],
)
def test_a_write_into_a_slice_raises(statement, make):
    x = make(np.zeros((2, 2)))
    with pytest.raises(ua.errors.FailedPreconditionError, match=r"x\[i, j\] = v.*\.copy\(\)"):
        exec(statement, {"x": x, "ua": ua, "np": np})
    assert not x.any()


def test_what_numpy_would_copy_takes_writes_and_so_does_a_part_of_nothing():
    x = ua.zeros((2, 2))
    for own in (x[0].copy(), x.flatten(), x[[0, 1]], ua.arange(4.0).reshape(2, 2), ua.tile(x, 1), x[0] + 1):
        own[0] = 5
        assert own.max() == 5
    assert not x.any()


def test_a_write_to_a_tensor_in_a_list():
    x, rows = ua.zeros(3), [ua.zeros(2)]
    for _ in range(20):
        x[0] += 1
        rows[0][1] = 2
        x.__setitem__(1, 3)
    assert (x.tolist(), rows[0].tolist()) == ([20, 3, 0], [0, 2])


def test_keys_that_are_equal_in_python_stay_apart():
    x = ua.asarray([[1, 2], [3, 4]])
    assert (x[1, :].shape, x[True, :].shape, x[:1].shape) == ((2,), (1, 2, 2), (1, 2))
    assert (x[0:1, 1].tolist(), x[(0, 1, 0), 1].tolist()) == ([2], [2, 4, 2])
    for key in ((1.0, slice(None)), slice(None, 1.0)):
        with pytest.raises(TypeError):
            x[key]
