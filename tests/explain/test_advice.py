"""Where a gradient cannot be saved, `explain` names the function to use."""

import pytest

import unified_api as ua

CASES = {
    "ua.nn.softplus": (lambda x: ua.log(1 + ua.exp(x)), [100.0]),
    "ua.special.logsumexp": (lambda x: ua.log(ua.sum(ua.exp(x))), [100.0, 0.0]),
    "ua.nn.softmax": (lambda x: (ua.exp(x) / ua.sum(ua.exp(x), keepdims=True))[0], [100.0, 0.0]),
    "ua.nn.log_softmax": (lambda x: ua.log(ua.nn.softmax(x))[1], [200.0, 0.0]),
    "ua.nn.log_sigmoid": (lambda x: ua.log(1 - ua.nn.sigmoid(x)), [30.0]),
    "ua.nn.sigmoid": (lambda x: ua.exp(x) / (1 + ua.exp(x)), [100.0]),
    "ua.tanh": (lambda x: (ua.exp(2 * x) - 1) / (ua.exp(2 * x) + 1), [100.0]),
    "ua.linalg.vector_norm": (lambda x: ua.sqrt(ua.sum(x * x)), [0.0, 0.0]),
    "ua.special.xlogy": (lambda x: x * ua.log(x), [0.0]),
    "one ua.exp": (lambda x: ua.sqrt(ua.exp(x)), [-200.0]),
    "ua.linalg.matrix_function": (lambda x: ua.linalg.eigh(x)[1][0, 0], [[1.0, 0.0], [0.0, 1.0]]),
    "so close that rounding": (ua.grad(lambda x: ua.sum(ua.linalg.eigvalsh(x) ** 2)), [[1.0, 0.0], [0.0, 1.00001]]),
    "Fix: keep its input inside": (ua.sqrt, [-1.0]),
}


@pytest.mark.parametrize("advice", CASES)
def test_names_the_stable_function(advice):
    function, x = CASES[advice]
    x = ua.Variable(x)
    with ua.GradientTape() as tape:
        y = function(x)
    assert advice in tape.explain(y, x)
