"""The workloads, each written once against an array namespace."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.namespaces import Array, Namespace

CHANGING_STEPS = 200

Tree = int | tuple["Tree", "Tree"]


@dataclass(frozen=True)
class Workload:
    loss: Callable[..., Array]
    """Called as `loss(xp, parameters, *batch)`."""
    parameters: list[np.ndarray]
    batches: list[tuple[Any, ...]]
    """Taken in turn, one a step. Arrays and lists of arrays go to the device; the rest stays Python."""
    learning_rate: float | None = None
    """If given, a step includes the SGD update."""


class Draws:
    """Seeded float32 data, so that every contender and every process gets the same inputs."""

    def __init__(self) -> None:
        self.generator = np.random.default_rng(0)

    def normal(self, *shape: int) -> np.ndarray:
        return self.generator.standard_normal(shape, dtype=np.float32)

    def weight(self, *shape: int) -> np.ndarray:
        return self.normal(*shape) / math.sqrt(math.prod(shape[:-1]))

    def bias(self, size: int) -> np.ndarray:
        return 0.1 * self.normal(size)

    def layers(self, *sizes: int) -> list[np.ndarray]:
        return [array for m, n in pairwise(sizes) for array in (self.weight(m, n), self.bias(n))]

    def tree(self, first_leaf: int, leaves: int) -> Tree:
        if leaves == 1:
            return first_leaf
        left = int(self.generator.integers(1, leaves))
        return self.tree(first_leaf, left), self.tree(first_leaf + left, leaves - left)


def perceptron(xp: Namespace, activation: Callable[[Array], Array], layers: Sequence[Array], x: Array) -> Array:
    for i in range(0, len(layers) - 2, 2):
        x = activation(xp.dense(x, layers[i], layers[i + 1]))
    return xp.dense(x, layers[-2], layers[-1])


def chain(length: int = 100) -> Workload:
    def loss(xp: Namespace, parameters: list[Array]) -> Array:
        (x,) = parameters
        for _ in range(length):
            x = xp.tanh(x * 1.01 + 0.1)
        return xp.sum(x)

    return Workload(loss, [Draws().normal(16)], [()])


def mlp(batch: int, sizes: tuple[int, ...]) -> Workload:
    def loss(xp: Namespace, parameters: list[Array], x: Array, target: Array) -> Array:
        return xp.mean(xp.square(perceptron(xp, xp.tanh, parameters, x) - target))

    draw = Draws()
    return Workload(loss, draw.layers(*sizes), [(draw.normal(batch, sizes[0]), draw.normal(batch, sizes[-1]))])


def rnn() -> Workload:
    def loss(xp: Namespace, parameters: list[Array], hidden: Array, inputs: list[Array]) -> Array:
        input_weight, bias, hidden_weight = parameters
        for x in inputs:
            hidden = xp.tanh(xp.dense(x, input_weight, bias) + hidden @ hidden_weight)
        return xp.mean(xp.square(hidden))

    draw = Draws()
    batch = (np.zeros((16, 64), np.float32), [draw.normal(16, 32) for _ in range(50)])
    return Workload(loss, [*draw.layers(32, 64), draw.weight(64, 64)], [batch])


def upstream_mlp() -> Workload:
    def loss(xp: Namespace, parameters: list[Array], x: Array, labels: Array) -> Array:
        return xp.cross_entropy(perceptron(xp, xp.relu, parameters, x), labels)

    draw = Draws()
    batch = (draw.normal(1, 784), np.array([3], np.int32))
    # A small rate: once the example is learnt, denormal gradients would slow some contenders.
    return Workload(loss, draw.layers(784, 100, 100, 10), [batch], learning_rate=1e-5)


def transformer(length: int, width: int, batch: int = 8, heads: int = 4, blocks: int = 2) -> Workload:
    head_width = width // heads

    def attention(xp: Namespace, weights: list[Array], x: Array) -> Array:
        query, key, value = (
            xp.permute_dims(xp.reshape(x @ weight, (batch, length, heads, head_width)), (0, 2, 1, 3))
            for weight in weights[:3]
        )
        mixed = xp.softmax(xp.matmul_transposed(query, key) * head_width**-0.5) @ value
        return xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (batch, length, width)) @ weights[3]

    def loss(xp: Namespace, parameters: list[Array], x: Array, target: Array) -> Array:
        per_block = len(parameters) // blocks
        for start in range(0, len(parameters), per_block):
            block = parameters[start : start + per_block]
            x = x + attention(xp, block[2:6], xp.layer_norm(x, *block[0:2]))
            x = x + perceptron(xp, xp.gelu, block[8:12], xp.layer_norm(x, *block[6:8]))
        return xp.mean(xp.square(x - target))

    draw = Draws()
    parameters = []
    for _ in range(blocks):
        parameters += [1 + draw.bias(width), draw.bias(width), *(draw.weight(width, width) for _ in range(4))]
        parameters += [1 + draw.bias(width), draw.bias(width), *draw.layers(width, 4 * width, width)]
    return Workload(loss, parameters, [(draw.normal(batch, length, width), draw.normal(batch, length, width))])


def conv() -> Workload:
    def loss(xp: Namespace, kernels: list[Array], images: Array) -> Array:
        for kernel in kernels:
            images = xp.relu(xp.conv(images, kernel))
        return xp.mean(xp.square(images))

    draw = Draws()
    return Workload(loss, [draw.weight(3, 3, 3, 32), draw.weight(3, 3, 32, 64)], [(draw.normal(32, 32, 32, 3),)])


def tree() -> Workload:
    def encode(xp: Namespace, parameters: list[Array], leaves: list[Array], node: Tree) -> Array:
        if isinstance(node, int):
            return leaves[node]
        left_weight, bias, right_weight = parameters
        left, right = (encode(xp, parameters, leaves, child) for child in node)
        return xp.tanh(xp.dense(left, left_weight, bias) + right @ right_weight)

    def loss(xp: Namespace, parameters: list[Array], leaves: list[Array], root: Tree) -> Array:
        return xp.sum(xp.square(encode(xp, parameters, leaves, root)))

    draw = Draws()
    leaves = [draw.normal(1, 32) for _ in range(64)]
    batches = [(leaves, draw.tree(0, int(size))) for size in draw.generator.integers(16, 65, CHANGING_STEPS)]
    return Workload(loss, [*draw.layers(32, 32), draw.weight(32, 32)], batches)


def branching() -> Workload:
    def loss(xp: Namespace, parameters: list[Array], x: Array) -> Array:
        for _ in range(30):
            y = x @ parameters[0]
            x = xp.tanh(y) if xp.sum(y) > 0 else 1.2 * y
        return xp.mean(xp.square(x))

    draw = Draws()
    # A rotation favours no direction, so the branches taken never settle into a pattern.
    parameters = [np.ascontiguousarray(np.linalg.qr(draw.normal(32, 32))[0])]
    return Workload(loss, parameters, [(draw.normal(8, 32),) for _ in range(CHANGING_STEPS)])


def many_variables(count: int) -> Workload:
    def loss(xp: Namespace, parameters: list[Array], x: Array) -> Array:
        for parameter in parameters:
            x = x + xp.tanh(parameter)
        return xp.sum(xp.square(x))

    draw = Draws()
    return Workload(loss, [draw.normal(16) for _ in range(count)], [(draw.normal(16),)])


def deep_network(recompute: bool) -> Workload:
    """64 layers in 8 blocks. Its activations, 8 MB a layer, dwarf what the compiler allocates."""

    def block(xp: Namespace, weights: list[Array]) -> Callable[[Array], Array]:
        def apply(x: Array) -> Array:
            for weight in weights:
                x = xp.tanh(x @ weight)
            return x

        return xp.recompute(apply) if recompute else apply

    def loss(xp: Namespace, parameters: list[Array], x: Array) -> Array:
        for start in range(0, 64, 8):
            x = block(xp, parameters[start : start + 8])(x)
        return xp.mean(xp.square(x))

    draw = Draws()
    return Workload(loss, [draw.weight(64, 64) for _ in range(64)], [(draw.normal(32768, 64),)])


SMALL: dict[str, Callable[[], Workload]] = {
    "chain": chain,
    "small-mlp": partial(mlp, 32, (64, 64, 64, 10)),
    "rnn": rnn,
    "upstream-mlp": upstream_mlp,
    "small-transformer": partial(transformer, 32, 64),
}
LARGE: dict[str, Callable[[], Workload]] = {
    "large-mlp": partial(mlp, 256, (784, 1024, 1024, 10)),
    "large-transformer": partial(transformer, 128, 256),
    "conv": conv,
}
# These run other ops at every step, so they cannot be traced.
CHANGING: dict[str, Callable[[], Workload]] = {"tree": tree, "branching": branching}
TRACEABLE = SMALL | LARGE
WORKLOADS = TRACEABLE | CHANGING
