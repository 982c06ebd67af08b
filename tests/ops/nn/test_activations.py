import math

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient

# Each function, a point, and the slope there, which the textbook formula loses in float32.
TAILS = [
    (ua.nn.sigmoid, 30, math.exp(-30)),
    (ua.nn.log_sigmoid, 30, math.exp(-30)),
    (ua.nn.softplus, -30, math.exp(-30)),
    (ua.nn.elu, -30, math.exp(-30)),
    (ua.nn.silu, -30, -29 * math.exp(-30)),
    (ua.nn.mish, -30, -29 * math.exp(-30)),
    (ua.nn.soft_sign, -1e8, 1e-16),
    (ua.nn.squareplus, -1e5, 1e-10),
    (ua.nn.log1mexp, 1e-20, 1e20),
    (lambda x: ua.nn.gelu(x, False), -8, math.erfc(8 / 2**0.5) / 2 - 8 * math.exp(-32) / math.sqrt(2 * math.pi)),
]


def test_slopes_in_the_tails(run):
    points = [np.array(x, np.float32) for _, x, _ in TAILS]
    slopes = run(lambda points: [gradient(f, x) for (f, _, _), x in zip(TAILS, points, strict=True)], points)
    assert_close(slopes, [slope for _, _, slope in TAILS], rtol=1e-3, atol=0)


def test_huge_inputs_give_no_nan(run):
    functions = [ua.nn.gelu, lambda x: ua.nn.gelu(x, False), ua.nn.silu, ua.nn.mish, ua.nn.softplus, ua.nn.celu]

    def program(x):
        return [(gradient(f, x), gradient(lambda x, f=f: gradient(f, x), x)) for f in functions]

    assert_close(run(program, np.array([-1e30, 1e30], np.float32)), [([0, 1], [0, 0])] * len(functions))


def test_relu_keeps_nan_and_blocks_what_it_cuts_off(run):
    program = lambda x: (ua.nn.relu(x), gradient(lambda x: ua.sqrt(ua.nn.relu(x)), x))
    assert_close(run(program, np.array([np.nan, -1, 0, 4], np.float32)), ([np.nan, 0, 0, 4], [0, 0, 0, 0.25]))


def test_a_16_bit_bias_gradient_is_summed_in_float32(run):
    program = lambda x, bias: gradient(lambda bias: ua.nn.bias_add(x, bias), bias)
    assert_close(run(program, np.ones((1000, 1), ua.bfloat16), np.ones(1, ua.bfloat16)), [1000])


def test_dropout_at_each_end_and_between(backend):
    generator, x = ua.random.Generator(0), ua.ones(4000)

    @backend
    def program(x, rate):
        with ua.GradientTape() as tape:
            tape.watch(x)
            y = ua.nn.dropout(x, rate, generator=generator)
        return y, tape.gradient(y, x)

    assert_close(program(x, 0.0), (np.ones(4000), np.ones(4000)))
    assert_close(program(x, 1.0), (np.zeros(4000), np.zeros(4000)))
    y, slope = program(x, 0.75)
    assert set(y) == {0, 4} and abs(y.mean() - 1) < 0.1 and np.array_equal(y, slope)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ua.nn.bias_add(x, [1.0, 2.0]), r"shape \(3,\)"),
        (lambda x: ua.nn.bias_add(x[0], x[0]), "two axes"),
        (lambda x: ua.nn.bias_add(x, x[0], data_format="CHW"), "data_format"),
        (lambda x: ua.nn.glu(x), "even size"),
        (lambda x: ua.nn.relu(x * 1j), "real"),
        (lambda x: ua.nn.dropout(x, 1.5), "dropout: rate"),
        (lambda x: ua.nn.dropout(x, 0.5, generator=0), "Generator"),
        (lambda x: ua.nn.one_hot(x, 3), "integers"),
        (lambda x: ua.nn.embedding_lookup(x, [2]), "embedding_lookup: .*out of"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call(ua.zeros((2, 3)))


@pytest.mark.parametrize(
    "name",
    [
        "celu",
        "elu",
        "gelu",
        "hard_sigmoid",
        "hard_silu",
        "hard_tanh",
        "leaky_relu",
        "log1mexp",
        "log_sigmoid",
        "mish",
        "relu",
        "relu6",
        "selu",
        "sigmoid",
        "silu",
        "soft_sign",
        "softplus",
        "sparse_plus",
        "sparse_sigmoid",
        "squareplus",
    ],
)
def test_a_complex_input_is_refused_or_gives_jaxs_value(name):
    z = np.array([3 + 4j, -0.5 + 0.25j, 0.5 - 1j, -4 - 1j], np.complex64)
    try:
        found = getattr(ua.nn, name)(z)
    except TypeError:
        assert name != "soft_sign"
    else:
        assert_close(found, getattr(jax.nn, name)(z), rtol=1e-4)
