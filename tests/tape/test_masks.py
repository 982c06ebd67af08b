"""What is discarded never reaches a gradient; what is not, does; and a program that discards nothing pays nothing."""

from collections import Counter
from math import inf, nan

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.support import CROSSING, MODES, assert_close
from unified_api.core.graph import graphs_in
from unified_api.tape import default_registry


def in_every_mode(names):
    """The quick run takes each case through the first mode, and one in five through another too."""
    modes = [*MODES, CROSSING]
    return [
        pytest.param(mode, name, marks=[] if at == 0 or number % (5 * len(modes)) == 5 * at else [pytest.mark.slow])
        for number, name in enumerate(names)
        for at, mode in enumerate(modes)
    ]


def total(function):
    return ua.grad(lambda x: ua.sum(function(x)))


def tangent(function):
    return lambda x: ua.jvp(function, (x,), (ua.ones_like(x),))[1]


def first_row(function):
    return lambda x: ua.jacobian(function)(x)[0]


def newton_root(a):
    def step(state):
        new = (state[0] + a / state[0]) / 2
        return new, ua.sqrt(ua.sum((new - state[0]) * (new - state[0])))

    return ua.while_loop(lambda state: state[1] > 1e-9, step, (a, ua.ones(())), max_iterations=20)[0]


@ua.custom_gradient
def root(x):
    return ua.sqrt(x), lambda g: g / (2 * ua.sqrt(x))


@ua.custom_gradient
def clipped(x):
    return x, lambda g: ua.clip(g, -0.5, 0.5)


@ua.custom_gradient
def dense(x, w):
    return x @ w, lambda g: (g @ w.T, x.T @ g)


@ua.custom_gradient
def centred_gradient(x):
    return x, lambda g: g - ua.mean(g)


def by_a_rule_of_the_users(x):
    registry = default_registry().copy()
    registry.rule("Sum", replace=True)(lambda op: lambda g: g[:, None] * ua.ones_like(op.inputs[0]))
    with ua.GradientTape(registry=registry) as tape:
        tape.watch(x)
        y = ua.sum(ua.sqrt(x), axis=1)[0]
    return tape.gradient(y, x)


PADDED = np.array([[1, 2], [nan, nan]], np.float32)
FIRST = np.array([True, False])
WIDE = np.stack([np.arange(40), np.full(40, nan), *[np.ones(40)] * 38], 1).astype(np.float32)

# Name: (a derivative; where; its value).
CASES = {
    "row of a Jacobian beside a NaN": (first_row(lambda x: 2 * ua.sqrt(x)), [1, -1], [1, 0]),
    "row of stacked outputs": (first_row(lambda x: ua.stack([ua.sum(x * x), ua.sum(ua.sqrt(x))])), [1, -2], [2, -4]),
    "row of a product": (first_row(lambda w: PADDED @ w), [3, 4], [1, 2]),
    "row of a product with a large matrix": (first_row(lambda x: x @ WIDE), np.ones(40), np.arange(40)),
    "column of a tall Jacobian": (
        lambda x: ua.jacobian(lambda x: ua.sum(ua.sqrt(x)) * ua.ones(20))(x)[0, 0],
        [4, -1],
        0.25,
    ),
    "row of a Hessian": (lambda p: ua.hessian(lambda p: ua.sum(ua.special.entr(p)))(p)[0], [0.5, 0], [-2, 0]),
    "tangent of a root of relu": (tangent(lambda x: ua.sqrt(ua.nn.relu(x))), [-1, 0.25], [0, 1]),
    "tangent of a root of a mean of relu": (tangent(lambda x: ua.sqrt(ua.nn.relu(x).mean(1))), [[-1], [0.25]], [0, 1]),
    "tangent of a gradient of a floored norm": (
        tangent(ua.grad(lambda x: ua.maximum(ua.linalg.vector_norm(x), 1e-6) + ua.sum(x * x))),
        [0, 0],
        [2, 2],
    ),
    "relu over a product of roots": (
        total(lambda x: ua.nn.relu(ua.sqrt(x) @ ua.ones((1, 2)) - 1)),
        [[0], [4]],
        [[0], [0.5]],
    ),
    "hinge on an infinite margin": (total(lambda w: ua.nn.relu(1 - ua.asarray([[inf], [-1.0]]) @ w)), [1], [1]),
    "xlogy of a root": (total(lambda x: ua.special.xlogy(ua.asarray([0.0, 2.0]), ua.sqrt(x))), [0, 4], [0, 0.25]),
    "xlogy keeps its mixed derivative at zero": (
        lambda v: ua.hessian(lambda v: ua.special.xlogy(v[0], ua.exp(v[1])))(v)[0],
        [0, 1],
        [0, 1],
    ),
    "loop state that only stops the loop": (ua.grad(newton_root), 4, 0.25),
    "last state of a scan that is unused": (
        total(lambda xs: ua.scan(lambda s, x: (ua.sqrt(x), s), ua.ones(()), xs)[1]),
        [4, 0],
        [0.25, 0],
    ),
    "discarded member of a scan's state": (
        total(lambda w: ua.scan(lambda h, _: (h @ w, None), ua.asarray(PADDED), length=2)[0][0]),
        np.eye(2),
        [[2, 2], [4, 4]],
    ),
    "discarded steps of a scan": (
        total(lambda w: ua.scan(lambda h, x: (h + x * w,) * 2, ua.zeros(2), ua.asarray(PADDED))[1][0]),
        [1, 1],
        [1, 2],
    ),
    "selection inside a scan": (
        total(lambda x: ua.scan(lambda s, r: (s + ua.where(r > 0, r, 0), None), ua.zeros(()), ua.sqrt(x))[0]),
        [-1, 4],
        [0, 0.25],
    ),
    "selection inside a map": (
        total(lambda x: ua.vmap(lambda r: ua.where(r > 0, r, 0))(ua.sqrt(x))),
        [-1, 4],
        [0, 0.25],
    ),
    "shared weight of a map": (total(lambda w: ua.vmap(lambda x: x @ w)(PADDED)[0]), [1, 1], [1, 2]),
    "operand that the branch ignores": (ua.grad(lambda x: ua.cond(x > 0, lambda r: r, lambda r: x, ua.sqrt(x))), 0, 1),
    "selection around a branch": (total(lambda x: ua.cond(x[1] > 0, ua.sqrt, ua.log, x)[1]), [-1, 4], [0, 0.25]),
    "selection inside recompute_grad": (
        total(lambda x: ua.recompute_grad(lambda x, root: ua.where(x > 0, root, 0))(x, ua.sqrt(x))),
        [-1, 4],
        [0, 0.25],
    ),
    "elementwise custom gradient": (total(lambda x: ua.where(x > 0, root(x), 0)), [-1, 4], [0, 0.25]),
    "custom gradient that clips": (total(lambda x: ua.where(x > 0, clipped(ua.sqrt(x)), 0)), [-1, 4], [0, 0.125]),
    "custom gradient with products": (total(lambda w: dense(ua.asarray(PADDED), w)[0]), [[1], [1]], [[1], [2]]),
    "custom gradient that mixes": (
        lambda x: total(lambda x: centred_gradient(ua.sqrt(x))[0])(x),
        [1, 4],
        [0.25, -0.125],
    ),
    "rule of the user's": (by_a_rule_of_the_users, [[4], [-1]], [[0.25], [0]]),
    "convolution over a padded tail": (
        total(lambda k: ua.nn.conv(ua.asarray([[[1], [2], [3], [nan]]]), k, padding="VALID")[:, :2]),
        np.ones((2, 1, 1)),
        [[[3]], [[5]]],
    ),
    "running product before a NaN": (total(lambda x: ua.cumulative_prod(x * [1, 1, nan])[:2]), [2, 3, 1], [4, 2, 0]),
    "pixels that a resize skips": (
        total(lambda x: ua.nn.resize(ua.sqrt(x)[None, :, None], 1, method="nearest")),
        [-1, 4],
        [0, 0.25],
    ),
    "scale of a discarded channel": (
        total(lambda x: ua.nn.rms_norm(x, ua.asarray([1, nan]), epsilon=0.0)[0]),
        [1, 1],
        [0.5, -0.5],
    ),
    # Nothing is discarded in these.
    "a zero weight": (total(lambda w: (PADDED @ w * FIRST)[ua.asarray([0, 1])]), [1, 1], [nan, nan]),
    "a pole behind a product": (total(lambda x: (ua.sqrt(x) @ ua.ones((1, 1)))[0] ** 2), [[0], [0]], [[nan], [0]]),
    "a NaN behind relu": (total(lambda w: ua.nn.relu(PADDED * w)), [1, 1], [nan, nan]),
    "a NaN in a large matrix": (lambda x: ua.isnan(total(lambda x: (x @ WIDE)[1])(x)).all(), np.ones(40), True),
    "a zero cotangent": (lambda x: ua.vjp(ua.sqrt, x)[1](ua.asarray([1.0, 0.0]))[0], [4, 0], [0.25, nan]),
}


@pytest.mark.parametrize(("mode", "name"), in_every_mode(CASES))
def test_derivative(run, name):
    derivative, x, expected = CASES[name]
    assert_close(run(derivative, ua.asarray(x, dtype=ua.float32)), expected, rtol=1e-4)


def tagger_loss(xp, parameters, x, is_real):
    nn, (scale, projection, head) = jax.nn if xp is jnp else ua.nn, parameters
    centred = x @ projection[:, :4] - xp.mean(x, axis=-1, keepdims=True)
    h = scale * centred / xp.sqrt(xp.mean(centred**2, axis=-1, keepdims=True) + 0.1)
    parts = (h @ projection).reshape(*x.shape[:2], 3, 2, 2)
    mixed = nn.dot_product_attention(*[parts[:, :, at] for at in range(3)], mask=is_real[:, None, None, :])
    logits = nn.relu(h + mixed.reshape(x.shape)) @ head
    return xp.sum(xp.where(is_real, nn.log_softmax(logits)[..., 0], 0))


@pytest.mark.parametrize(("mode", "padding"), in_every_mode([nan, inf]))
def test_a_transformer_ignores_what_its_batch_is_padded_with(run, padding):
    rng = np.random.default_rng(0)
    x, *parameters = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 3, 4), (4,), (4, 12), (4, 3)])
    is_real = np.arange(3) < np.array([[3], [2]])

    def derivatives(xp, grad, jvp, parameters, x, is_real):
        return jvp(grad(lambda p: tagger_loss(xp, p, x, is_real)), (parameters,), (parameters,))

    expected = jax.jit(lambda *args: derivatives(jnp, jax.grad, jax.jvp, *args))(parameters, x, is_real)
    padded = jax.tree.map(ua.asarray, (parameters, np.where(is_real[..., None], x, np.float32(padding)), is_real))
    assert_close(run(lambda *args: derivatives(ua, ua.grad, ua.jvp, *args), *padded), expected, rtol=2e-3, atol=1e-3)


def ops_of(function, *shapes):
    """How often each op type is in the trace of a function, with those of its bodies."""

    def types(graph):
        for node in graph.nodes:
            yield node.signature.op.type
            for inner in graphs_in(node.signature.op):
                yield from types(inner)

    ctx = ua.TracingContext("counted")
    with ua.use_context(ctx):
        results = function([ua.Tensor(ctx.add_parameter(ua.float32, shape=shape)) for shape in shapes])
    return Counter(types(ctx.finalize([y.handle for y in results]).graph))


def perceptron(activation):
    return lambda p: ua.mean(ua.nn.layer_norm(activation(activation(p[0] @ p[1]) @ p[2]) @ p[2]))


def recurrent(p):
    def step(state, x):
        gate, new = ua.split(state[0] @ ua.concat([p[1], p[2]], axis=1) + x[0], 2, axis=1)
        cell = ua.nn.sigmoid(gate) * state[1] + ua.tanh(new)
        return (hidden := ua.tanh(cell), cell), hidden

    return ua.sum(ua.scan(step, (p[0], p[0]), p[0])[1] ** 2)


PLAIN = {
    "tanh": perceptron(ua.tanh),
    "roots": perceptron(ua.sqrt),
    "relu between products": perceptron(ua.nn.relu),
    "embedding": lambda p: ua.sum(ua.tanh(p[0][ua.asarray([0, 0, 2])] @ p[1])),
    "every part used": lambda p: sum(ua.sum(row) for row in ua.sqrt(p[0])),
    "a selection beside a whole use": lambda p: ua.sum((y := ua.sqrt(p[0] @ p[1])) + y[0]),
    "map": lambda p: ua.sum(ua.vmap(lambda x: ua.sqrt(x @ p[1]))(ua.exp(p[0]))),
    "scan": recurrent,
}


@pytest.mark.parametrize("name", PLAIN)
def test_a_program_that_needs_no_mask_has_no_op_for_one(name):
    ops = ops_of(ua.grad(PLAIN[name]), (3, 4), (4, 4), (4, 4))
    assert not {"Masked", "Select", "Any", "NotEqual", "LogicalAnd", "LogicalOr", "LogicalNot", "Rescale"} & set(ops)


def test_the_ops_of_a_plain_gradient_are_those_of_its_rules():
    ops = ops_of(ua.grad(lambda p: ua.sum(ua.nn.relu(ua.nn.relu(p[0] @ p[1]) @ p[2]))), (3, 4), (4, 4), (4, 4))
    del ops["Identity"], ops["Const"]
    assert ops == {"BatchMatMul": 6, "Relu": 2, "ReluGrad": 2, "BroadcastTo": 1} | ({"Sum": 1} if "Sum" in ops else {})


def test_no_matrix_is_copied_for_each_row_of_a_jacobian():
    def largest(graph):
        for node in graph.nodes:
            op = node.signature.op
            yield from (spec.size for spec in node.signature.output_specs)
            if op.type == "Vmap":
                body, mapped = op.attrs["body"], {at for at, is_mapped in enumerate(op.attrs["mapped"]) if is_mapped}
                varying = [slot for slot in range(len(body.slot_specs)) if body.inputs_of([slot]) & mapped]
                yield from (op.attrs["size"] * body.slot_specs[slot].size for slot in varying)

    ctx = ua.TracingContext("jacobian")
    with ua.use_context(ctx):
        x, w = (ua.Tensor(ctx.add_parameter(ua.float32, shape=shape)) for shape in [(100,), (100, 100)])
        jacobian = ua.jacobian(lambda x: ua.tanh(x @ w))(x)
    assert max(largest(ctx.finalize([jacobian.handle]).graph)) == 100 * 100


@pytest.mark.parametrize("padded_tail", [False, True])
@pytest.mark.parametrize("mode", ["host", pytest.param("traced", marks=pytest.mark.slow)])
def test_the_groups_of_a_convolution_are_kept_apart(padded_tail, run):
    """`jax.vmap` makes such groups of a batch whose members have filters of their own."""
    rng = np.random.default_rng(0)
    x, filters, scales = rng.normal(size=(2, 5, 6)), rng.normal(size=(2, 2, 9)), rng.normal(size=(2, 3))
    kept = slice(2 if padded_tail else None)

    def loss(x, filters, scales, convolve):
        y = convolve(x * scales[0].repeat(2), filters * scales[1].repeat(3))
        return (y[:, kept, 3:] ** 2).sum()

    def in_jax(x, filters):
        return jax.lax.conv_general_dilated(x, filters, (1,), "VALID", None, None, ("NHC", "HIO", "NHC"), 3)

    with jax.enable_x64():
        slope = jax.jit(jax.grad(lambda scales: loss(x, filters, scales, in_jax)))
        expected = slope(scales), jax.jit(jax.jacfwd(slope))(scales)
    x[..., :2] = filters[..., :3] = nan
    x[:, 3:] += nan if padded_tail else 0

    def poisoned(scales):
        return loss(x, filters, scales, ua.from_jax(in_jax))

    assert_close(run(ua.grad(poisoned), scales), expected[0])
    assert_close(run(ua.hessian(poisoned), scales), expected[1])
