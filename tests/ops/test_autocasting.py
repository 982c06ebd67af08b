"""Mixed precision. The references round with NumPy."""

import threading
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close

rng = np.random.default_rng(0)
X, W = rng.normal(size=(3, 4)).astype(np.float32), rng.normal(size=(4, 4)).astype(np.float32)
HALVES = pytest.mark.parametrize("dtype", [ua.bfloat16, ua.float16], ids=str)


def rounded(x, dtype=ua.bfloat16):
    return np.asarray(x).astype(dtype).astype(np.float32)


def narrow_product(x, w, dtype=ua.bfloat16):
    return rounded(rounded(x, dtype) @ rounded(w, dtype), dtype)


@HALVES
def test_products_are_narrow_and_gradients_are_wide(run, dtype):
    w = ua.Variable(W)

    def step(x):
        with ua.GradientTape() as tape, ua.autocast(dtype):
            h = x @ w
            loss = ua.sum(h)
        return h, loss, tape.gradient(loss, w)

    h, loss, gradient = run(step, ua.asarray(X))
    assert [h.dtype, loss.dtype, gradient.dtype, w.dtype] == [dtype, ua.float32, ua.float32, ua.float32]
    assert_close(h.astype(np.float32), narrow_product(X, W, dtype))
    assert_close(gradient, narrow_product(X.T, np.ones((3, 4)), dtype))


PRODUCTS = {
    "matmul": ua.matmul,
    "a NumPy array on the left": lambda x, w: X @ w,
    "a list": lambda x, w: w @ [1.0, 2.0, 3.0, 4.0],
    "bias_add": lambda x, w: ua.nn.bias_add(x @ w, w[0]),
    "dot": ua.dot,
    "einsum": lambda x, w: ua.einsum("ij,jk,kl->il", x, w, w),
    "tensordot": lambda x, w: ua.tensordot(x, w, 1),
    "conv": lambda x, w: ua.nn.conv(x[None], w[None]),
    "conv_transpose": lambda x, w: ua.nn.conv_transpose(x[None], w[None]),
    "attention": lambda x, w: ua.nn.dot_product_attention(x[:, None], w[:, None], w[:, None]),
    "from_jax": ua.from_jax(jnp.matmul),
    "an imported convolution": ua.from_jax(lambda x, w: jax.lax.conv(x[:, :, None], w[:, :, None], (1,), "VALID")),
    "function": ua.function(ua.matmul),
    "vmap": lambda x, w: ua.vmap(lambda row: row @ w)(x),
    "scan": lambda x, w: ua.scan(lambda _, row: (None, row @ w), None, x)[1],
    "recompute_grad": ua.recompute_grad(ua.matmul),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_product_is_narrowed_only_inside_the_block(name):
    x, w = ua.asarray(X), ua.Variable(W)

    def step():
        with ua.GradientTape() as tape:
            y = PRODUCTS[name](x, w)
        return y, tape.gradient(y, w)

    before = step()
    with ua.autocast(ua.bfloat16):
        inside = step()
    assert [y.dtype for y in (*before, *inside, *step())] == [ua.float32] * 2 + [ua.bfloat16] + [ua.float32] * 3
    assert_close(inside, before, rtol=0.05, atol=0.15)


WIDE = {
    **{name: getattr(ua, name) for name in ("sum", "mean", "prod", "var", "std", "cumsum")},
    **{name: getattr(ua.nn, name) for name in ("softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm")},
    "segment_sum": lambda h: ua.segment_sum(h, [0, 1, 0], 2),
    "a method": lambda h: h.sum(),
    "norm": ua.linalg.norm,
    "group_norm": lambda h: ua.nn.group_norm(h, 2),
    "batch_norm": lambda h: ua.nn.batch_norm(h)[0],
    "sparse loss": lambda h: ua.nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 1, 2], logits=h),
    "dense loss": lambda h: ua.nn.softmax_cross_entropy_with_logits(labels=ua.abs(h), logits=h),
    "binary loss": lambda h: ua.nn.sigmoid_cross_entropy_with_logits(labels=h > 0, logits=h),
    "JAX's softmax": ua.from_jax(jax.nn.softmax),
}


@pytest.mark.parametrize("name", WIDE)
def test_sums_softmax_normalisations_and_losses_are_wide(name):
    with ua.autocast(ua.bfloat16):
        found = WIDE[name](ua.asarray(X) @ W)
    assert found.dtype == ua.float32
    assert_close(found, WIDE[name](ua.asarray(narrow_product(X, W))))


@pytest.mark.parametrize("dtype", [ua.float64, ua.complex64, ua.int32], ids=str)
def test_other_dtypes_are_left_alone(dtype):
    x = ua.ones((2, 2), dtype=dtype)
    with ua.autocast(ua.bfloat16):
        assert (x @ x).dtype == ua.from_jax(jnp.matmul)(x, x).dtype == dtype


UNCHANGED = {
    "lstsq": lambda w: ua.linalg.lstsq(w, w.T)[0],
    "matrix_power": lambda w: ua.linalg.matrix_power(w, 3),
    "polar": lambda w: ua.linalg.polar(w)[1],
    "matrix_function": lambda w: ua.linalg.matrix_function(w + w.T, ua.tanh),
    "a draw": lambda w: ua.random.Generator(0).multivariate_normal(w[0], ua.eye(4) + 0.3),
    "a backward pass": ua.grad(lambda w: ua.sum(ua.linalg.inv(w) * W)),
    "forward mode": lambda w: ua.jvp(ua.linalg.inv, (w,), (w.T,))[1],
    "a Jacobian": ua.jacrev(ua.linalg.inv),
    "an explicit precision": ua.from_jax(lambda w: jnp.matmul(w, w, precision="highest")),
    "a block that turns it off": ua.autocast(None)(lambda w: w @ w),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_what_needs_its_digits_keeps_them(name):
    with ua.autocast(ua.bfloat16):
        found = UNCHANGED[name](ua.asarray(W))
    assert_close(found, UNCHANGED[name](ua.asarray(W)))


def test_a_custom_gradient_runs_outside_the_block(run):
    passing = ua.custom_gradient(lambda x: (x, lambda g: g @ W))
    found = run(ua.autocast(ua.bfloat16)(ua.grad(lambda x: ua.sum(passing(x) * X))), ua.asarray(X))
    assert_close(found, X @ W)


def assigned(x, w):
    variable = ua.Variable(x)
    variable.assign(x @ w)
    return variable


AGREEING = {
    "wide loop state": lambda x, w: ua.scan(lambda h, _: (h @ w, None), x, length=1)[0],
    "narrow loop state": lambda x, w: ua.scan(lambda h, _: (h + ua.zeros(4), None), x @ w, length=1)[0],
    "while_loop": lambda x, w: ua.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] @ w), (0, x))[1],
    "the first branch": lambda x, w: ua.cond(ua.asarray(True), lambda: x @ w, lambda: x),
    "the second branch": lambda x, w: ua.cond(ua.asarray(False), lambda: x, lambda: x @ w),
    "an assignment": assigned,
}


@pytest.mark.parametrize("name", AGREEING)
def test_a_narrow_value_is_widened_where_it_must_agree_with_a_wide_one(name):
    with ua.autocast(ua.bfloat16):
        found = AGREEING[name](ua.asarray(X), ua.Variable(W))
    assert found.dtype == ua.float32
    assert_close(found, narrow_product(X, W), rtol=1e-2)


def test_a_function_is_traced_once_for_each_setting():
    w = ua.Variable(W)
    function = ua.function(lambda x: x @ w)
    for dtype in [None, ua.bfloat16, ua.float16] * 2:
        with ua.autocast(dtype):
            assert function(X).dtype == (dtype or ua.float32)
    assert function.trace_count == 3


def test_imported_loops_are_narrowed_and_what_follows_a_product_is_wide(run):
    def model(w, x):
        state, _ = jax.lax.scan(lambda h, _: (jnp.tanh(h @ w), None), x, length=2)
        return jax.nn.softmax(state @ w)

    found = run(ua.autocast(ua.bfloat16)(ua.from_jax(model)), ua.asarray(W), ua.asarray(X))
    weights = np.exp(narrow_product(np.tanh(narrow_product(np.tanh(narrow_product(X, W)), W)), W))
    assert found.dtype == ua.float32
    assert_close(found, weights / weights.sum(-1, keepdims=True), rtol=1e-4)


@pytest.mark.parametrize("product", [ua.matmul, ua.from_jax(jnp.matmul)], ids=["own", "imported"])
def test_a_weight_is_cast_once_in_a_step(product):
    w = ua.Variable(W)

    @ua.function
    def step(h):
        with ua.GradientTape() as tape, ua.autocast(ua.bfloat16):
            for _ in range(5):
                h = ua.tanh(product(h, w))
        return tape.gradient(h, w)

    nodes = [node.signature for node in step.graph(X).graph.nodes]
    casts = Counter(node.output_specs[0] for node in nodes if node.op.type == "Cast")
    # The gradient, summed in float32, passes back through the one cast.
    assert [count for spec, count in casts.items() if (spec.shape, spec.dtype) == (W.shape, ua.bfloat16)] <= [2]


def test_a_shared_cast_follows_assignments_and_tapes():
    w, x = ua.Variable(W), ua.asarray(X)
    with ua.autocast(ua.bfloat16):
        first = x @ w
        w.assign(2 * W)
        assert_close(x @ w, 2 * first)
        with ua.GradientTape() as outer, ua.GradientTape() as inner:
            outer.watch(x)
            unseen = x @ w
            inner.watch(x)
            y = x @ w + unseen
        assert_close(inner.gradient(y, x), narrow_product(np.ones((3, 4)), 2 * W.T))


def test_a_block_around_a_whole_loop_trains():
    w = ua.Variable(ua.zeros((4, 4)))
    optimizer = ua.Optimizer(optax.sgd(0.3), w)
    with ua.autocast(ua.bfloat16):
        for _ in range(100):
            with ua.GradientTape() as tape:
                loss = ua.mean((X @ w - X @ W) ** 2)
            optimizer.apply_gradients(tape.gradient(loss, w))
    assert w.dtype == ua.float32 and loss.item() < 0.02


def test_an_optimisers_own_products_are_not_narrowed():
    w = ua.Variable(W)
    squaring = optax.stateless(lambda gradient, _: gradient @ gradient)
    with ua.autocast(ua.bfloat16):
        ua.Optimizer(squaring, w).apply_gradients(ua.asarray(W))
    assert_close(w, W + W @ W)


def test_the_setting_is_of_one_thread():
    seen = []
    with ua.autocast(ua.bfloat16):
        thread = threading.Thread(target=lambda: seen.append((ua.asarray(X) @ W).dtype))
        thread.start()
        thread.join()
    assert seen == [ua.float32]


@pytest.mark.parametrize("dtype", [ua.float32, ua.int8])
def test_a_dtype_that_is_not_a_half_is_refused(dtype):
    with pytest.raises(ua.errors.InvalidArgumentError, match="bfloat16"):
        ua.autocast(dtype)
