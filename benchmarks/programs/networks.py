"""Networks on batches, sets, graphs and images whose sizes change at every step."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.eager import Eager, Result
from benchmarks.namespaces import Array
from benchmarks.programs.program import parameters, read, training
from benchmarks.workloads import Draws, perceptron


def sets(library: Eager, steps: int) -> Iterator[Result]:
    """Deep Sets, on eight sets of their own sizes."""
    xp, draw = library.xp, Draws()
    encoder, decoder = (parameters(library, *draw.layers(*sizes)) for sizes in ((8, 64, 64), (64, 64, 1)))

    def loss(members: list[np.ndarray], targets: np.ndarray) -> Array:
        pooled = [perceptron(xp, xp.relu, encoder, library.tensor(each)).mean(axis=0) for each in members]
        return ((perceptron(xp, xp.relu, decoder, library.module.stack(pooled)) - library.tensor(targets)) ** 2).mean()

    sizes = draw.generator.integers(5, 101, (steps, 8))
    batches = (([draw.normal(size, 8) for size in row], draw.normal(8, 1)) for row in sizes)
    return training(library.adamw(encoder + decoder, 1e-3), loss, batches)


def attention(library: Eager, steps: int) -> Iterator[Result]:
    """Causal attention with four heads, spelled out."""
    module, xp, draw = library.module, library.xp, Draws()
    weights = parameters(library, *(draw.weight(64, 64) for _ in range(4)))

    def loss(array: np.ndarray) -> Array:
        x, length = library.tensor(array), array.shape[1]
        query, key, value = ((x @ weight).reshape(4, length, 4, 16).swapaxes(1, 2) for weight in weights[:3])
        scores = module.where(library.tensor(np.tri(length, dtype=bool)), query @ key.mT / 4, -1e9)
        output = (xp.softmax(scores) @ value).swapaxes(1, 2).reshape(4, length, 64) @ weights[3]
        return ((output[:, :-1] - x[:, 1:]) ** 2).mean()

    batches = ((draw.normal(4, length, 64),) for length in draw.generator.integers(10, 129, steps))
    return training(library.adamw(weights, 1e-3), loss, batches)


def text_cnn(library: Eager, steps: int) -> Iterator[Result]:
    """Windows of three widths, and the maximum over time."""
    xp, draw = library.xp, Draws()
    words = library.parameter(draw.normal(2000, 64))
    kernels = parameters(library, *(draw.weight(window, 64, 32) for window in (3, 4, 5)))
    head = parameters(library, *draw.layers(96, 4))

    def loss(*arrays: np.ndarray) -> Array:
        tokens, labels = map(library.tensor, arrays)
        x = library.embed(words, tokens)
        features = [library.max(xp.relu(library.conv(x, kernel)), 1) for kernel in kernels]
        return xp.cross_entropy(xp.dense(library.module.concat(features, axis=1), *head), labels)

    integers = draw.generator.integers
    batches = ((integers(0, 2000, (16, length)), integers(0, 4, 16)) for length in integers(10, 81, steps))
    return training(library.adamw([words, *kernels, *head], 1e-3), loss, batches)


def maml(library: Eager, steps: int) -> Iterator[Result]:
    """Four sine waves a step. The gradient goes through one to three inner steps on each."""
    xp, draw = library.xp, Draws()
    initial = parameters(library, *draw.layers(1, 40, 40, 1))

    def error(x: Array, y: Array, *layers: Array) -> Array:
        return ((perceptron(xp, xp.tanh, layers, x) - y) ** 2).mean()

    def adapted_error(array: np.ndarray, phase: float, inner_steps: int) -> Array:
        x, y, layers = library.tensor(array), library.tensor(np.sin(array + phase)), initial
        for _ in range(inner_steps):
            gradients = library.inner_gradients(partial(error, x[::2], y[::2]), *layers)
            layers = [weight - 0.01 * gradient for weight, gradient in zip(layers, gradients, strict=True)]
        return error(x[1::2], y[1::2], *layers)

    def task() -> tuple[np.ndarray, float, int]:
        return draw.normal(draw.generator.integers(10, 41), 1), draw.generator.random(), draw.generator.integers(1, 4)

    batches = ([task() for _ in range(4)] for _ in range(steps))
    return training(library.adamw(initial, 1e-3), lambda *tasks: sum(adapted_error(*each) for each in tasks), batches)


def point_clouds(library: Eager, steps: int) -> Iterator[Result]:
    """An edge convolution over each point's eight nearest neighbours, then the maximum over the cloud."""
    xp, draw = library.xp, Draws()
    edges, points, head = (parameters(library, *draw.layers(*sizes)) for sizes in ((3, 32), (32, 64, 128), (128, 10)))

    def loss(*arrays: np.ndarray) -> Array:
        cloud, label = map(library.tensor, arrays)
        neighbours = library.top_k(-((cloud[:, None] - cloud[None]) ** 2).sum(axis=-1), 8)[1]
        local = library.max(xp.relu(xp.dense(cloud[neighbours] - cloud[:, None], *edges)), 1)
        return xp.cross_entropy(xp.dense(library.max(perceptron(xp, xp.relu, points, local), 0)[None], *head), label)

    integers = draw.generator.integers
    batches = ((draw.normal(size, 3), integers(0, 10, 1)) for size in integers(100, 501, steps))
    return training(library.adamw(edges + points + head, 1e-3), loss, batches)


def images(library: Eager, steps: int) -> Iterator[Result]:
    """A convolutional classifier, on images of any height and width."""
    xp, draw = library.xp, Draws()
    kernels = parameters(library, draw.weight(3, 3, 3, 16), draw.weight(3, 3, 16, 32), draw.weight(3, 3, 32, 32))
    biases = parameters(library, draw.bias(16), draw.bias(32), draw.bias(32))
    head = parameters(library, *draw.layers(32, 10))

    def loss(*arrays: np.ndarray) -> Array:
        x, labels = map(library.tensor, arrays)
        for kernel, bias in zip(kernels, biases, strict=True):
            x = library.halve(xp.relu(library.conv(x, kernel) + bias))
        return xp.cross_entropy(xp.dense(x.mean(axis=(1, 2)), *head), labels)

    integers = draw.generator.integers
    batches = ((draw.normal(4, *size, 3), integers(0, 10, 4)) for size in integers(24, 65, (steps, 2)))
    return training(library.adamw(kernels + biases + head, 1e-3), loss, batches)


def experts(library: Eager, steps: int) -> Iterator[Result]:
    """A mixture of eight experts. Each token goes to the one that its gate likes best."""
    module, xp, draw = library.module, library.xp, Draws()
    gate = library.parameter(draw.weight(64, 8))
    networks = [parameters(library, *draw.layers(64, 128, 64)) for _ in range(8)]

    def loss(*arrays: np.ndarray) -> Array:
        x, targets = map(library.tensor, arrays)
        shares = xp.softmax(x @ gate)
        choices, errors = shares.argmax(axis=1), []
        for number, layers in enumerate(networks):
            mine = choices == number
            output = perceptron(xp, xp.gelu, layers, x[mine]) * shares[mine][:, number : number + 1]
            errors.append(output - targets[mine])
        return (module.concat(errors) ** 2).mean() + 0.1 * (shares.mean(axis=0) ** 2).sum()

    batches = ((draw.normal(rows, 64), draw.normal(rows, 64)) for rows in draw.generator.integers(128, 513, steps))
    return training(library.adamw([gate, *(weight for layers in networks for weight in layers)], 1e-3), loss, batches)


def vae(library: Eager, steps: int) -> Iterator[Result]:
    """A variational autoencoder, on batches of any size."""
    module, xp, draw = library.module, library.xp, Draws()
    encoder, decoder = (parameters(library, *draw.layers(*sizes)) for sizes in ((196, 128, 32), (16, 128, 196)))

    def loss(*arrays: np.ndarray) -> Array:
        x, noise = map(library.tensor, arrays)
        code = perceptron(xp, xp.relu, encoder, x)
        mean, log_variance = code[:, :16], code[:, 16:]
        logits = perceptron(xp, xp.relu, decoder, mean + module.exp(0.5 * log_variance) * noise)
        divergence = -0.5 * (1 + log_variance - mean**2 - module.exp(log_variance)).sum()
        return (library.binary_cross_entropies(logits, x).sum() + divergence) / x.shape[0]

    sizes = draw.generator.integers(16, 129, steps)
    batches = ((np.float32(draw.normal(rows, 196) > 0.5), draw.normal(rows, 16)) for rows in sizes)
    return training(library.adamw(encoder + decoder, 1e-3), loss, batches)


def graph_attention(library: Eager, steps: int) -> Iterator[Result]:
    """Two layers with four heads, and a softmax over each node's edges."""
    module, xp, draw = library.module, library.xp, Draws()
    layers = [parameters(library, draw.weight(64, 64), draw.weight(4, 16), draw.weight(4, 16)) for _ in range(2)]
    head = parameters(library, *draw.layers(64, 7))

    def loss(*arrays: np.ndarray) -> Array:
        x, senders, receivers, labels = map(library.tensor, arrays)
        nodes = x.shape[0]
        for weight, source, target in layers:
            x = (x @ weight).reshape(nodes, 4, 16)
            scores = (x * source).sum(axis=-1)[senders] + (x * target).sum(axis=-1)[receivers]
            scores = module.exp(module.where(scores > 0, scores, 0.2 * scores))
            shares = scores / library.segment_sum(scores, receivers, nodes)[receivers]
            x = xp.relu(library.segment_sum((shares[:, :, None] * x[senders]).reshape(-1, 64), receivers, nodes))
        return xp.cross_entropy(xp.dense(x, *head), labels)

    integers = draw.generator.integers
    sizes = integers(50, 401, steps)
    batches = ((draw.normal(n, 64), *integers(0, n, (2, 5 * n)), integers(0, 7, n)) for n in sizes)
    return training(library.adamw([*layers[0], *layers[1], *head], 1e-3), loss, batches)


def factorisation(library: Eager, steps: int) -> Iterator[Result]:
    """A matrix of ratings as a product of two, from any number of ratings a step."""
    draw = Draws()
    weights = parameters(library, 0.1 * draw.normal(1000, 32), 0.1 * draw.normal(1700, 32), draw.bias(1700))

    def loss(*arrays: np.ndarray) -> Array:
        users, items, ratings = map(library.tensor, arrays)
        tastes, traits = library.embed(weights[0], users), library.embed(weights[1], items)
        errors = (tastes * traits).sum(axis=1) + weights[2][items] - ratings
        return (errors**2).mean() + 0.01 * ((tastes**2).mean() + (traits**2).mean())

    integers = draw.generator.integers
    batches = ((integers(0, 1000, n), integers(0, 1700, n), draw.normal(n)) for n in integers(100, 2001, steps))
    return training(library.adamw(weights, 1e-2), loss, batches)


def dqn(library: Eager, steps: int) -> Iterator[Result]:
    """A step takes one to eight greedy actions, then learns from a batch, of which only unfinished games go on."""
    module, xp, draw = library.module, library.xp, Draws()
    online, frozen = (parameters(library, *draw.layers(4, 128, 128, 3)) for _ in range(2))
    train = library.adamw(online, 1e-3)

    def loss(*arrays: np.ndarray) -> Array:
        states, actions, rewards, successors, goes_on = map(library.tensor, arrays)
        with library.inference():
            future = library.max(perceptron(xp, xp.relu, frozen, successors[goes_on]), 1)
        chosen = perceptron(xp, xp.relu, online, states)[module.arange(states.shape[0]), actions]
        errors = abs(module.concat([(chosen - rewards)[goes_on] - 0.99 * future, (chosen - rewards)[~goes_on]]))
        return module.where(errors < 1, 0.5 * errors**2, errors - 0.5).mean()

    def step(visited: np.ndarray, *batch: np.ndarray) -> Result:
        with library.inference():
            for state in visited:
                perceptron(xp, xp.relu, online, library.tensor(state)).argmax().item()
        return read(train(partial(loss, *batch)))

    def experience(size: int) -> tuple[np.ndarray, ...]:
        visited, actions = draw.normal(draw.generator.integers(1, 9), 4), draw.generator.integers(0, 3, size)
        return visited, draw.normal(size, 4), actions, draw.normal(size), draw.normal(size, 4), draw.normal(size) < 1

    batches = [experience(min(16 + 2 * number, 128)) for number in range(steps)]
    return (step(*batch) for batch in batches)


def detection(library: Eager, steps: int) -> Iterator[Result]:
    """A detector's head. Anchors are matched to any number of boxes, and the hardest of the rest count against it."""
    module, xp, draw = library.module, library.xp, Draws()
    layers = parameters(library, *draw.layers(32, 64, 5))

    def boxes(count: int) -> np.ndarray:
        corners = draw.generator.random((count, 2), np.float32)
        return np.hstack([corners, corners + 0.2 + 0.2 * draw.generator.random((count, 2), np.float32)])

    def area(box: Array) -> Array:
        return (box[:, 2] - box[:, 0]) * (box[:, 3] - box[:, 1])

    def loss(*arrays: np.ndarray) -> Array:
        features, anchors, truth = map(library.tensor, arrays)
        low = module.maximum(anchors[:, None, :2], truth[None, :, :2])
        sides = xp.relu(module.minimum(anchors[:, None, 2:], truth[None, :, 2:]) - low)
        shared = sides[..., 0] * sides[..., 1]
        overlaps = shared / (area(anchors)[:, None] + area(truth)[None] - shared)
        matched = library.max(overlaps, 1) > 0.4
        output = perceptron(xp, xp.relu, layers, features)
        hits, offsets = output[matched], (truth[overlaps.argmax(axis=1)] - anchors)[matched]
        misses = library.softplus(output[~matched][:, 4])
        hardest = library.top_k(misses, min(3 * hits.shape[0], misses.shape[0]))[0]
        return abs(hits[:, :4] - offsets).mean() + library.softplus(-hits[:, 4]).mean() + hardest.mean()

    def scene(anchor_count: int, box_count: int) -> tuple[np.ndarray, ...]:
        anchors = boxes(anchor_count)
        return draw.normal(anchor_count, 32), anchors, anchors[:box_count] + 0.01 * draw.normal(box_count, 4)

    batches = map(scene, draw.generator.integers(300, 1501, steps), draw.generator.integers(1, 13, steps))
    return training(library.adamw(layers, 1e-3), loss, batches)
