"""Imported code has the values, the dtypes and the number of traces that it has under `jax.jit`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import unified_api as ua
from tests.support import assert_close, gradient

X, I = np.float32([1, 2, 4]), np.int32([0, 7, -1, -9])  # noqa: E741


def test_values_where_our_own_ops_would_refuse(run):
    def function(x, i):
        return (
            *(x[i], x[i[1]], jnp.take(x, i), jnp.take(i, i), x.at[i].set(9), x.at[i].add(1, mode="clip")),
            *(x.at[i].max(3, mode="clip"), lax.dynamic_slice(x, (i[1],), (2,)), jax.nn.one_hot(i, 3)),
            *(jax.ops.segment_sum(jnp.ones(4), i, 3), i // 0, i % 0, 5 // i, i**i, jnp.max(x[:0], initial=-1)),
            *(lax.reduce_max(x[:0], (0,)), lax.rem(-x, 3.0), lax.select_n(i, i, -i, 2 * i), lax.cbrt(-x), jnp.exp2(x)),
        )

    found, expected = run(ua.from_jax(function), ua.asarray(X), ua.asarray(I)), jax.jit(function)(X, I)
    assert_close(found, expected)
    assert [y.dtype for y in found] == [y.dtype for y in expected]


@pytest.mark.parametrize("function", [lambda x: jnp.mod(x, 2.0), lambda x: lax.rem(x, -2.0), jnp.cbrt])
def test_the_slope_at_either_zero_is_jaxs(function):
    x = np.float32([-0.0, 0.0, -0.5, 3.0])
    assert_close(gradient(ua.from_jax(function), x), jax.grad(lambda x: function(x).sum())(x))


def test_whole_window_sums_stay_whole(run):
    def function(x):
        return [lax.reduce_window(x, 0.0, lax.add, (size,), (1,), "SAME") for size in (41, 47, 55)]

    x = np.ones(60, np.float32)
    np.testing.assert_array_equal(run(ua.from_jax(function), ua.asarray(x)), function(x))


@pytest.mark.parametrize("triangle", "LU")
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_eigenvectors_have_jaxs_signs(triangle, imaginary, run):
    function = lambda a: jnp.linalg.eigh(a, UPLO=triangle, symmetrize_input=False)[1]
    real, other = np.random.default_rng(0).normal(size=(2, 5, 5)).astype(np.float32)
    a = real + imaginary * (other - np.diag(np.diag(other)))
    assert_close(run(ua.from_jax(function), ua.asarray(a)), function(a), 1e-4, 1e-4)


def test_a_clipped_maximum_has_the_gradient_that_jax_misses():
    assert_close(gradient(ua.from_jax(lambda u: jnp.zeros(2).at[I[:2]].max(u, mode="clip")), X[:2]), [1, 1])


def test_a_closed_over_float32_model_of_int64_tokens_stays_float32():
    model = lambda tokens: lax.conv(jax.nn.one_hot(tokens, 2)[None], np.ones((1, 3, 2), np.float32), (1,), "VALID")
    assert ua.from_jax(model)(np.array([0, 1, 1])).dtype == ua.float32


def test_no_large_integer_is_cut():
    large, both = np.array([2**40, 1]), ua.from_jax(lambda x, n: (x * 2, n + 1))
    assert both(X, large % 5)[1].dtype == ua.int32
    assert both(X, large)[1].tolist() == both(X, ua.asarray(large) * 1)[1].tolist() == [2**40 + 1, 2]
    assert ua.from_jax(lambda n: n * 2**20)(np.array([2**20])).tolist() == [2**40]
    with pytest.raises(ua.errors.InvalidArgumentError, match="32 bits"):
        ua.function(both)(X, ua.asarray(large))


def test_float64_stays_float64_but_does_not_creep_in():
    scale = ua.from_jax(lambda x, c: x * c)
    wide, narrow = ua.asarray(X, dtype=ua.float64), ua.asarray(X)
    assert (
        scale(wide, 0.1)[0].item() == scale(wide, 0.2)[0].item() / 2 == ua.function(scale)(wide, 0.1)[0].item() == 0.1
    )
    for c in (0.1, np.float64(0.1), np.float64([0.1])):
        assert scale(narrow, c).dtype == ua.function(scale)(narrow, c).dtype == ua.float32
    assert ua.function(scale)(narrow.astype(ua.bfloat16), 0.1).dtype == ua.bfloat16
    weak = ua.from_jax(jnp.sqrt)(np.float64(2))
    assert weak.item() == np.sqrt(2) and (weak * narrow).dtype == ua.float32


def counted(function):
    traces = []
    return ua.from_jax(lambda *args: (traces.append(None), function(*args))[1]), traces


def test_a_float_that_changes_does_not_recompile():
    logpdf, traces = counted(jax.scipy.stats.norm.logpdf)
    before = ua.stats()
    for i in range(20):
        scale = 1 + i / 100
        assert_close(logpdf(ua.ones(3), 0.0, scale), [-0.5 / scale**2 - np.log(scale * np.sqrt(2 * np.pi))] * 3)
    assert len(traces) == 2 and (ua.stats() - before).compilations <= 2


def test_a_float_whose_value_is_needed_is_static_and_others_are_not():
    function, traces = counted(lambda x, a, b: x * a if b > 1 else x + a)
    for a, b in [(1.0, 0.0), (2.0, 2.0), (3.0, 0.0)]:
        assert_close(function(X, a, b), X * a if b > 1 else X + a)
    count = len(traces)
    assert_close([function(X, 5.0, 2.0), function(X, 6.0, 0.0)], [X * 5, X + 6])
    assert len(traces) == count


def test_a_float_that_is_returned_or_that_a_rule_closes_over_stays_a_float():
    passing = ua.from_jax(lambda x, rate: (x, rate))
    assert [type(passing(X, rate)[1]) for rate in (0.1, 0.2, 0.3)] == [float] * 3

    @ua.from_jax
    def scaled(x, factor):
        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, g: (g * factor,))
        return identity(x)

    assert [gradient(lambda x, c=c: scaled(x, c), 1.0).item() for c in (1.0, 2.0, 3.0)] == [1, 2, 3]


def test_ints_and_bools_are_static():
    assert ua.from_jax(lambda x, n, flip: x[:n][:: -1 if flip else 1])(X, 2, True).tolist() == [2, 1]


def test_dicts_keep_their_order():
    seen = []
    function = lambda d: (seen.append(list(d)), {"z": d["b"], "a": d["a"]})[1]
    for bridge in (ua.from_jax, ua.to_jax):
        assert list(bridge(function)({"b": X, "a": X})) == ["z", "a"]
    assert seen == [["b", "a"]] * 2


@ua.from_jax
def doubled(x):
    return 2 * x


def test_it_can_be_pickled():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(ua.from_jax(abs)))(-X)[0].item() == 1


def test_it_binds_as_a_method():
    class Model:
        factor = 2

        @ua.from_jax
        def apply(self, x):
            return x * self.factor

    assert_close(Model().apply(X), 2 * X)


def test_shard_map_on_a_default_mesh():
    mesh = jax.make_mesh((len(jax.devices()),), ("d",))
    total = jax.shard_map(lambda a: lax.psum(a, "d"), mesh=mesh, in_specs=P("d"), out_specs=P())
    x = jax.device_put(np.ones(2 * mesh.size, np.float32), NamedSharding(mesh, P("d")))
    assert ua.from_jax(total)(x).tolist() == total(x).tolist()
    assert gradient(ua.from_jax(total), x).tolist() == [1] * x.size


def test_the_users_donation_deletes_nothing_of_ours():
    donating, table = jax.jit(lambda a: a + 1, donate_argnums=0), jnp.ones(1000)
    w, given = ua.Variable(jnp.ones(1000)), jnp.ones(1000)
    closing = ua.from_jax(lambda x: x * table)
    results = [ua.from_jax(donating, opaque=opaque)(w) - 1 for opaque in (False, True)]
    results += [closing(w), ua.from_jax(lambda x: x)(given), ua.from_jax(jnp.abs)(given)]
    for array in (table, given, ua.to_jax(lambda: w + 0)(), ua.to_jax(lambda: w)(), ua.to_jax(w.read_value)()):
        donating(array)
    assert [y.numpy().sum() for y in (*results, w, closing(w))] == [1000] * 7
