"""A tree that JAX cannot flatten is refused before JAX overflows its stack, which would spoil later calls."""

import functools

import optax
import pytest

import unified_api as ua


def cyclic():
    tree = {"w": ua.Variable(1.0), "parts": []}
    tree["parts"] += [tree, (tree,)]
    return tree


def deep():
    return functools.reduce(lambda inner, _: [inner], range(100_000), ua.Variable(1.0))


CALLS = {
    "grad": ua.grad(lambda tree: 1.0),
    "function": ua.function(lambda tree: 1.0),
    "result": lambda tree: ua.function(lambda: tree)(),
    "from_jax": ua.from_jax(lambda tree: 1.0),
    "vmap": ua.vmap(lambda tree: 1.0),
    "scan": lambda tree: ua.scan(lambda carry, _: (carry, None), tree, length=1),
    "source": lambda tree: ua.GradientTape().watch(tree),
    "target": lambda tree: ua.GradientTape().gradient(tree, ua.ones(1)),
    "stop_gradient": ua.stop_gradient,
    "variables": ua.variables,
    "optimizer": lambda tree: ua.Optimizer(optax.sgd(1.0), tree),
    "checkpoint": lambda tree: ua.save_checkpoint("memory://cycle.safetensors", tree),
}


@pytest.mark.parametrize(("make", "call"), [(deep, "grad"), *[(cyclic, call) for call in CALLS]])
def test_it_is_refused_and_the_stack_is_whole(make, call):
    def room():
        try:
            return 1 + room()
        except RecursionError:
            return 0

    before = room()
    with pytest.raises(ua.errors.InvalidArgumentError, match="holds itself"):
        CALLS[call](make())
    assert room() == before
