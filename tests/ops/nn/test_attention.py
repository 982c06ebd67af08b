import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

attention = ua.nn.dot_product_attention
X = np.random.default_rng(0).normal(size=(1, 3, 2, 2)).astype(np.float32)
MASK = np.array([[True, True, False], [False, False, False], [True, True, True]])


@pytest.mark.parametrize("options", [{"mask": MASK}, {"bias": np.where(MASK, 0, -np.inf)}], ids=["mask", "bias"])
def test_a_query_that_may_attend_to_nothing_gives_zeros(run, options):
    def program(x):
        attend = lambda x: attention(x, x, x, **options)
        return attend(x), gradient(attend, x), gradient(lambda x: gradient(attend, x), x)

    attend = lambda x: jax.nn.dot_product_attention(x, x, x, mask=MASK) * MASK.any(1)[:, None, None]
    first = jax.grad(lambda x: attend(x).sum())
    expected = jax.jit(lambda x: (attend(x), first(x), jax.grad(lambda x: first(x).sum())(x)))(X)
    assert_close(run(program, X), expected, atol=1e-5)


def test_16_bit_logits_do_not_overflow(run):
    x = np.array([[[400]], [[-400]]], np.float16)
    found = run(lambda x: attention(x, x, x), x)
    assert found.dtype == np.float16 and np.array_equal(found, x)


def test_the_residual_is_jaxs():
    options = {"is_causal": True, "return_residual": True}
    expected = jax.jit(lambda x: jax.nn.dot_product_attention(x, x, x, **options))(X)
    assert_close(ua.function(lambda x: attention(x, x, x, **options))(X), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attention(X[0, 0], X[0, 0], X[0, 0]), "heads, size"),
        (lambda: attention(X, X, X[:, :2]), "heads, size"),
        (lambda: attention(X[:, :, :1], X, X), "divides"),
        (lambda: attention(X, X, X, MASK), "as mask="),
        (lambda: attention(X, X, X, mask=MASK * 1.0), "boolean"),
        (lambda: attention(X, X, X, mask=MASK[:2]), "mask must broadcast"),
        (lambda: attention(X, X, X, query_seq_lengths=[1, 2]), "query_seq_lengths"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize("key_heads", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {"mask": np.arange(4) < 3},
        {"mask": np.broadcast_to(np.arange(4) < 3, (2, 4, 4)), "is_causal": True},
        {"key_value_seq_lengths": [3]},
    ],
)
def test_nan_in_the_padding_of_keys_and_values_is_left_out(key_heads, options):
    rng = np.random.default_rng(0)
    query, memory = rng.normal(size=(1, 4, 2, 3)), rng.normal(size=(1, 4, key_heads, 3))
    expected = ua.nn.dot_product_attention(query, memory[:, :3], memory[:, :3], is_causal="is_causal" in options)
    memory[:, 3] = np.nan
    assert_close(ua.nn.dot_product_attention(query, memory, memory, **options), expected)
