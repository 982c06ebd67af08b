"""Programs so small that the cost of each op is all there is: width 32, on 5 to 200 rows."""

from collections.abc import Iterator

import numpy as np

from benchmarks.eager import Eager, Result
from benchmarks.namespaces import Array
from benchmarks.programs.program import parameters, read, training
from benchmarks.workloads import Draws, perceptron

WIDTH = 32


def _rows(draw: Draws, steps: int) -> list[int]:
    return draw.generator.integers(5, 201, steps).tolist()


def regression(library: Eager, steps: int) -> Iterator[Result]:
    xp, draw = library.xp, Draws()
    layers = parameters(library, *draw.layers(WIDTH, WIDTH, WIDTH, 1))

    def loss(x: np.ndarray, y: np.ndarray) -> Array:
        return ((perceptron(xp, xp.tanh, layers, library.tensor(x)) - library.tensor(y)) ** 2).mean()

    batches = ((draw.normal(rows, WIDTH), draw.normal(rows, 1)) for rows in _rows(draw, steps))
    return training(library.sgd(layers, 0.01), loss, batches)


def attention(library: Eager, steps: int) -> Iterator[Result]:
    """One head over one sentence, spelled out."""
    xp, draw = library.xp, Draws()
    weights = query, key, value, head = parameters(library, *(draw.weight(WIDTH, WIDTH) for _ in range(4)))

    def loss(*arrays: np.ndarray) -> Array:
        x, labels = map(library.tensor, arrays)
        x = x + xp.softmax((x @ query) @ (x @ key).T / WIDTH**0.5) @ (x @ value)
        return xp.cross_entropy(x @ head, labels)

    batches = ((draw.normal(rows, WIDTH), draw.generator.integers(0, WIDTH, rows)) for rows in _rows(draw, steps))
    return training(library.adamw(weights, 1e-3), loss, batches)


def selection(library: Eager, steps: int) -> Iterator[Result]:
    """Logistic regression on normalised features, over the rows that a mask picks."""
    module, draw = library.module, Draws()
    weights = hidden, bias, head = parameters(library, *draw.layers(WIDTH, WIDTH), draw.bias(WIDTH))

    def loss(*arrays: np.ndarray) -> Array:
        x, signs = map(library.tensor, arrays)
        features = library.xp.relu(x @ hidden + bias)
        features = features / module.sqrt((features * features).sum(axis=1, keepdims=True) + 1e-6)
        margins = (features @ head * signs)[signs != 0]
        return module.log1p(module.exp(-margins)).mean() + 1e-3 * (head * head).sum()

    batches = ((draw.normal(rows, WIDTH), np.resize(np.float32([1, 0, -1]), rows)) for rows in _rows(draw, steps))
    return training(library.sgd(weights, 0.1), loss, batches)


def growing_cache(library: Eager, steps: int) -> Iterator[Result]:
    """A step attends from five new rows to all the rows so far, and learns nothing."""
    module, xp, draw = library.module, library.xp, Draws()
    query, key, value, *layers = parameters(
        library, *(draw.weight(WIDTH, WIDTH) for _ in range(3)), *draw.layers(WIDTH, WIDTH, WIDTH)
    )
    keys = values = library.tensor(np.zeros((0, WIDTH), np.float32))

    def step(rows: np.ndarray) -> Result:
        nonlocal keys, values
        with library.inference():
            x = library.tensor(rows)
            keys, values = module.concat([keys, x @ key]), module.concat([values, x @ value])
            x = x + xp.softmax((x @ query) @ keys.T / WIDTH**0.5) @ values
            return read(((perceptron(xp, xp.relu, layers, x) ** 2).mean(), []))

    return map(step, [draw.normal(5, WIDTH) for _ in range(steps)])


def one_op(library: Eager, steps: int) -> Iterator[Result]:
    """A step is 20 small ops and their gradient, on a length that no other step has."""
    module, draw = library.module, Draws()

    def chain(x: Array) -> Array:
        for _ in range(3):
            x = module.tanh(x * 1.01 + 0.1) * x - module.sin(x)
        return (x * x).sum()

    def step(x: np.ndarray) -> Result:
        loss, gradients = library.value_and_grad(chain, library.tensor(x))
        gradients[0][0].item()
        return read((loss, gradients))

    return map(step, [draw.normal(length) for length in draw.generator.permutation(steps) + 1])
