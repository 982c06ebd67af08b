"""Dicts keep the user's order, which JAX's own trees do not."""

import collections
import dataclasses

import jax
import numpy as np
import optax
import pytest

import unified_api as ua
from tests.support import assert_close

Pair = collections.namedtuple("Pair", "first second")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: dict


def tree(z=1.0):
    inner = collections.defaultdict(list, q=ua.asarray(2.0), p=ua.asarray(3.0))
    return {"z": ua.asarray(z), "m": [Pair(inner, None)], "a": Layer({"y": ua.asarray(4.0), "x": ua.asarray(5.0)})}


def in_order(t):
    """The keys and the leaves of such a tree, as Python meets them."""
    inner, weights = t["m"][0].first, t["a"].weights
    return "".join([*t, *inner, *weights]), [t["z"], *inner.values(), *weights.values()]


def total(t):
    keys, leaves = in_order(t)
    assert keys == "zmaqpyx"
    return sum(leaf * (at + 1) for at, leaf in enumerate(leaves))


def same(t):
    total(t)
    return t


def taped(t, ask):
    with ua.GradientTape() as tape:
        tape.watch(t)
        y = total(t)
    return getattr(tape, ask)(y, t)


CALLS = {
    "gradient": lambda t: taped(t, "gradient"),
    "tape jacobian": lambda t: taped(t, "jacobian"),
    "grad": ua.grad(total),
    "jacfwd": ua.jacfwd(total),
    "hessian": lambda t: ua.hessian(total)(t)["z"],
    "vjp": lambda t: ua.vjp(same, t)[1](t)[0],
    "jvp": lambda t: ua.jvp(same, (t,), (t,))[1],
    "function": ua.function(same),
    "keywords": lambda t: ua.function(lambda **t: same(t))(**t),
    "cond": lambda t: ua.cond(True, same, same, t),
    "scan": lambda t: ua.scan(lambda c, _: (same(c), c), t, length=1)[0],
    "while_loop": lambda t: ua.while_loop(lambda s: total(s) < 0, same, t),
    "vmap": lambda t: ua.vmap(same, None, None, axis_size=1)(t),
    "custom_gradient": ua.custom_gradient(lambda t: (same(t), lambda *g: g)),
    "recompute_grad": ua.recompute_grad(same),
    "stop_gradient": ua.stop_gradient,
    "variables": ua.variables,
    "unwrap": ua.unwrap,
    "from_jax": ua.from_jax(same),
}


@pytest.mark.parametrize("name", CALLS)
def test_dicts_keep_their_order(name):
    keys, leaves = in_order(CALLS[name](tree()))
    assert keys == "zmaqpyx"
    assert_close(leaves, [0] * 5 if name == "hessian" else [1, 2, 3, 4, 5])


def test_the_order_is_part_of_a_signature():
    stacked = ua.function(lambda features: ua.stack(list(features.values())))
    assert stacked({"w": 1.0, "h": 2.0}).tolist() == [1, 2]
    assert stacked({"h": 2.0, "w": 1.0}).tolist() == [2, 1]
    named = ua.function(lambda a, b: a - b)
    assert (named(a=3.0, b=1.0), named(b=1.0, a=3.0), named.trace_count) == (2, 2, 1)


def test_trees_that_differ_only_in_order_pair_up_by_key():
    state, _ = ua.scan(lambda c, _: ({"a": c["a"] + 1, "b": c["b"]}, None), {"b": 10.0, "a": 0.0}, length=2)
    assert [(key, value.item()) for key, value in state.items()] == [("b", 10), ("a", 2)]
    model = ua.variables({"w": np.float32(0), "b": np.float32(0)})
    ua.Optimizer(optax.sgd(1.0), model).apply_gradients({"b": 1.0, "w": 2.0})
    assert_close(model, {"w": -2, "b": -1})


def test_a_custom_gradient_that_could_mistake_the_order_raises():
    def slopes(result_of, gradient_of):
        f = ua.custom_gradient(lambda p: (result_of(p), lambda *gs: gradient_of(p, gs)))
        return ua.grad(lambda p: sum(jax.tree.leaves(f(p))))({"w": ua.asarray(2.0), "b": ua.asarray(3.0)})

    total = lambda p: sum(p.values())
    assert_close(slopes(total, lambda p, gs: {k: gs[0] * x for k, x in p.items()}), {"w": 2, "b": 3})
    with pytest.raises(ua.errors.InvalidArgumentError, match="sorted order"):
        slopes(total, lambda p, gs: [gs[0] * x for x in p.values()])
    with pytest.raises(ua.errors.InvalidArgumentError, match="sorted order"):
        slopes(dict, lambda p, gs: dict(zip(p, gs, strict=True)))


def test_a_static_dict_is_left_as_it_is():
    options = {"b": 1, "a": 2}
    seen = ua.function(lambda options, x: "".join([*options, *x]), static_argnames="options")
    assert seen(options, {"z": 1.0, "y": 2.0}) == "bazy" and list(options) == ["b", "a"]


@pytest.mark.filterwarnings("ignore:Python iterable type .generator", "error:Python iterable type .dict_values")
def test_views_and_generators_count_as_lists():
    model = {"w": ua.Variable(3.0), "b": ua.Variable(1.0)}
    optimizer = ua.Optimizer(optax.sgd(1.0), model.values())
    with ua.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(model.values())
        losses = {"first": 2 * model["w"], "second": model["b"] * 1}
    assert_close(tape.gradient(losses.values(), model.values()), [2, 1])
    assert_close(tape.gradient(losses, {"nested": (w for w in model.values())}), {"nested": [2, 1]})
    optimizer.apply_gradients(tape.gradient(losses, model).values())
    assert_close(model, {"w": 1, "b": 0})
