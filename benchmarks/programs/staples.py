"""A transformer, a graph network, an agent, a filter, a sampler and a large table."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.eager import Eager, Result
from benchmarks.namespaces import Array
from benchmarks.programs.program import read, training
from benchmarks.workloads import Draws, perceptron


def _block_weights(draw: Draws, width: int) -> list[np.ndarray]:
    attention = [*draw.layers(width, 3 * width), *draw.layers(width, width)]
    norms = [[1 + draw.bias(width), draw.bias(width)] for _ in range(2)]
    return [*norms[0], *attention, *norms[1], *draw.layers(width, 4 * width, width)]


def _block(library: Eager, weights: list[Array], x: Array, heads: int, attend: Callable[..., Array]) -> Array:
    xp = library.xp
    projected = xp.dense(xp.layer_norm(x, *weights[0:2]), *weights[2:4]).reshape(*x.shape[:2], 3, heads, -1)
    attended = attend(projected[:, :, 0], projected[:, :, 1], projected[:, :, 2])
    x = x + xp.dense(attended.reshape(x.shape), *weights[4:6])
    return x + perceptron(xp, xp.gelu, weights[8:12], xp.layer_norm(x, *weights[6:8]))


def tagger(library: Eager, steps: int, *, padded: bool) -> Iterator[Result]:
    """A transformer of two blocks. A batch is as long as its longest sentence, or else padded to 64."""
    batch, width, vocabulary, tags, longest = 16, 64, 1000, 10, 64
    xp, draw = library.xp, Draws()
    words, positions = (library.parameter(0.1 * draw.normal(rows, width)) for rows in (vocabulary, longest))
    blocks = [[*map(library.parameter, _block_weights(draw, width))] for _ in range(2)]
    head = [*map(library.parameter, draw.layers(width, tags))]
    train = library.adamw([words, positions, *blocks[0], *blocks[1], *head], 1e-3)

    def sentences(length: int) -> tuple[np.ndarray, ...]:
        lengths = draw.generator.integers(length // 2, length + 1, (batch, 1))
        lengths[0] = length
        shape = (batch, longest if padded else length)
        tokens = draw.generator.integers(0, vocabulary, shape)
        return tokens, tokens % tags, np.arange(shape[1]) < lengths

    def loss(*arrays: np.ndarray) -> Array:
        tokens, labels, mask = map(library.tensor, arrays)
        x = library.embed(words, tokens) + positions[: tokens.shape[1]]
        for weights in blocks:
            x = _block(library, weights, x, 4, partial(library.attention, mask=mask[:, None, None, :]))
        logits = xp.dense(x, *head)
        if padded:
            return xp.cross_entropy(logits[mask], labels[mask])
        losses = library.cross_entropies(logits.reshape(-1, tags), labels.reshape(-1))
        return (losses * mask.reshape(-1)).sum() / mask.sum()

    batches = [sentences(length) for length in draw.generator.integers(10, longest + 1, steps)]
    return training(train, loss, batches)


def graphs(library: Eager, steps: int) -> Iterator[Result]:
    """Three rounds of message passing, on a new graph at each step."""
    features, width, classes = 16, 64, 7
    xp, draw = library.xp, Draws()
    layers = [
        [*map(library.parameter, [*draw.layers(size, width), *draw.layers(size, width)])]
        for size in (features, width, width)
    ]
    head = [*map(library.parameter, draw.layers(width, classes))]
    train = library.adamw([*(weight for layer in layers for weight in layer), *head], 1e-3)

    def graph(nodes: int) -> tuple[np.ndarray, ...]:
        senders, receivers = draw.generator.integers(0, nodes, (2, 4 * nodes))
        return draw.normal(nodes, features), senders, receivers, draw.generator.integers(0, classes, nodes)

    def loss(*arrays: np.ndarray) -> Array:
        x, senders, receivers, labels = map(library.tensor, arrays)
        for layer in layers:
            messages = xp.dense(x[senders], *layer[:2])
            x = xp.relu(xp.dense(x, *layer[2:]) + 0.25 * library.segment_sum(messages, receivers, x.shape[0]))
        return xp.cross_entropy(xp.dense(x, *head), labels)

    batches = [graph(nodes) for nodes in draw.generator.integers(50, 501, steps)]
    return training(train, loss, batches)


def agent(library: Eager, episodes: int) -> Iterator[Result]:
    """REINFORCE. The episodes' lengths are drawn beforehand, so that every library does the same work."""
    xp, draw = library.xp, Draws()
    policy = [*map(library.parameter, draw.layers(4, 32, 2))]
    train = library.adamw(policy, 1e-3)

    def loss(gusts: np.ndarray) -> Array:
        state, chosen, rewards = gusts[0], [], []
        for gust in gusts:
            logits = perceptron(xp, xp.tanh, policy, library.tensor(state))
            action = library.draw(logits)
            chosen.append(library.log_softmax(logits)[action])
            state = 0.9 * state + 0.2 * gust + 0.1 * (2 * action - 1)
            rewards.append(1 - abs(state[0]))
        returns = np.cumsum(rewards[::-1], dtype=np.float32)[::-1]
        return -(library.module.stack(chosen) * library.tensor((returns - returns.mean()) / returns.std())).sum()

    weather = [draw.normal(length, 4) for length in draw.generator.integers(10, 201, episodes)]
    return (read(train(partial(loss, gusts))) for gusts in weather)


def kalman_filter(library: Eager, gradients: int, length: int = 100) -> Iterator[Result]:
    """The likelihood of a linear model with four states, by a Python loop."""
    module, draw, eye = library.module, Draws(), np.eye(4, dtype=np.float32)
    arrays = [0.8 * eye + 0.1 * draw.weight(4, 4), eye + 0.1 * draw.weight(4, 4), draw.bias(4), draw.bias(4)]
    parameters = transition, emission, process_noise, sensor_noise = [*map(library.parameter, arrays)]
    differentiate = library.gradients(parameters)

    def loss(series: np.ndarray) -> Array:
        identity, mean, total = library.tensor(eye), library.tensor(np.zeros(4, np.float32)), 0.0
        covariance, process, sensor = (
            identity,
            identity * module.exp(process_noise),
            identity * module.exp(sensor_noise),
        )
        for observed in library.tensor(series):
            mean, covariance = transition @ mean, transition @ covariance @ transition.T + process
            surprise, spread = observed - emission @ mean, emission @ covariance @ emission.T + sensor
            gain = module.linalg.solve(spread, emission @ covariance).T
            mean, covariance = mean + gain @ surprise, (identity - gain @ emission) @ covariance
            total = total + 0.5 * (surprise @ module.linalg.solve(spread, surprise) + module.linalg.slogdet(spread)[1])
        return total

    def step(series: np.ndarray) -> Result:
        result = read(differentiate(partial(loss, series)))
        for gradient in result[1]:  # no optimiser uses them
            gradient.tolist()
        return result

    return map(step, [draw.normal(length, 4) for _ in range(gradients)])


def sampling(library: Eager, count: int, width: int = 768, vocabulary: int = 50257) -> Iterator[Result]:
    """A model of DistilGPT2's shape, with random weights, and a cache that grows. A step gives its logits."""
    xp, draw = library.xp, Draws()
    words, positions = (library.parameter(0.02 * draw.normal(rows, width)) for rows in (vocabulary, 1024))
    blocks = [[*map(library.parameter, _block_weights(draw, width))] for _ in range(6)]
    norm = [library.parameter(1 + draw.bias(width)), library.parameter(draw.bias(width))]
    caches: list[list[Array]] = [[] for _ in blocks]
    tokens = draw.generator.integers(0, vocabulary, 8).tolist()

    def attend(cache: list[Array], query: Array, *new: Array) -> Array:
        is_prompt = not cache
        cache[:] = new if is_prompt else [library.module.concat(pair, axis=1) for pair in zip(cache, new, strict=True)]
        return library.attention(query, *cache, is_causal=is_prompt)

    def step() -> Result:
        seen = len(tokens) - 1 if caches[0] else 0
        with library.inference():
            x = library.embed(words, library.tensor(np.array([tokens[seen:]]))) + positions[seen : len(tokens)]
            for weights, cache in zip(blocks, caches, strict=True):
                x = _block(library, weights, x, 12, partial(attend, cache))
            logits = xp.layer_norm(x[0, -1], *norm) @ words.T
            tokens.append(library.draw(logits / 0.7))
        return logits, []

    return (step() for _ in range(count))


def embedding(library: Eager, steps: int, rows: int = 500_000) -> Iterator[Result]:
    """SGD on a few rows of a large table."""
    xp, draw = library.xp, Draws()
    table = library.parameter(draw.normal(rows, 64))
    train = library.sgd([table], 0.1)

    def loss(ids: np.ndarray, targets: np.ndarray) -> Array:
        return xp.mean(xp.square(library.embed_sparsely(table, library.tensor(ids)) - library.tensor(targets)))

    batches = [(draw.generator.integers(0, rows, 256), draw.normal(256, 64)) for _ in range(steps)]
    return training(train, loss, batches)
