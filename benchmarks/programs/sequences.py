"""Python loops over sequences of any length."""

from collections.abc import Iterator

import numpy as np

from benchmarks.eager import Eager, Result
from benchmarks.namespaces import Array
from benchmarks.programs.program import parameters, read, training
from benchmarks.workloads import Draws


def _gru_weights(library: Eager, draw: Draws, inputs: int, width: int) -> list[Array]:
    return parameters(library, *draw.layers(inputs, 3 * width), draw.weight(width, 3 * width))


def _gru(library: Eager, weights: list[Array], x: Array, hidden: Array) -> Array:
    new, old = library.chunks(library.xp.dense(x, *weights[:2]), 3), library.chunks(hidden @ weights[2], 3)
    reset, update = library.sigmoid(new[0] + old[0]), library.sigmoid(new[1] + old[1])
    return update * hidden + (1 - update) * library.xp.tanh(new[2] + reset * old[2])


def crf(library: Eager, steps: int) -> Iterator[Result]:
    """The likelihood of a sentence's tags under a linear-chain conditional random field."""
    draw = Draws()
    weights = emission, transitions = parameters(library, draw.weight(32, 12), draw.weight(12, 12))

    def loss(*arrays: np.ndarray) -> Array:
        features, tags = map(library.tensor, arrays)
        scores = features @ emission
        forward = scores[0]
        for score in scores[1:]:
            forward = library.logsumexp(forward[:, None] + transitions, 0) + score
        gold = scores[library.module.arange(len(tags)), tags].sum() + transitions[tags[:-1], tags[1:]].sum()
        return library.logsumexp(forward, 0) - gold

    integers = draw.generator.integers
    batches = ((draw.normal(length, 32), integers(0, 12, length)) for length in integers(5, 61, steps))
    return training(library.adamw(weights, 1e-2), loss, batches)


def hmm(library: Eager, steps: int) -> Iterator[Result]:
    """A hidden Markov model with Gaussian emissions, by the scaled forward algorithm."""
    module, xp, draw = library.module, library.xp, Draws()
    weights = start, moves, means, log_scales = parameters(
        library, draw.bias(6), draw.weight(6, 6), draw.normal(6), draw.bias(6)
    )

    def loss(series: np.ndarray) -> Array:
        densities = module.exp(-0.5 * ((library.tensor(series) - means) / module.exp(log_scales)) ** 2 - log_scales)
        belief, transition, total = xp.softmax(start), xp.softmax(moves), 0.0
        for density in densities:
            joint = belief * density
            evidence = joint.sum()
            belief, total = (joint / evidence) @ transition, total - module.log(evidence)
        return total

    batches = ((draw.normal(length, 1),) for length in draw.generator.integers(20, 151, steps))
    return training(library.adamw(weights, 1e-2), loss, batches)


def lstm(library: Eager, steps: int) -> Iterator[Result]:
    """A model of characters, with its cell spelled out."""
    module, xp, draw = library.module, library.xp, Draws()
    weights = parameters(library, draw.normal(50, 32), *draw.layers(96, 256), *draw.layers(64, 50))

    def loss(array: np.ndarray) -> Array:
        tokens, outputs = library.tensor(array), []
        hidden = memory = library.tensor(np.zeros((array.shape[1], 64), np.float32))
        for x in library.embed(weights[0], tokens[:-1]):
            admit, keep, show, new = library.chunks(xp.dense(module.concat([x, hidden], axis=1), *weights[1:3]), 4)
            memory = library.sigmoid(keep) * memory + library.sigmoid(admit) * xp.tanh(new)
            hidden = library.sigmoid(show) * xp.tanh(memory)
            outputs.append(hidden)
        return xp.cross_entropy(xp.dense(module.concat(outputs), *weights[3:]), tokens[1:].reshape(-1))

    integers = draw.generator.integers
    batches = ((integers(0, 50, shape),) for shape in integers((10, 4), (61, 17), (steps, 2)))
    return training(library.adamw(weights, 1e-3), loss, batches)


def seq2seq(library: Eager, steps: int) -> Iterator[Result]:
    """An encoder, and a decoder that attends to it, on one pair of sentences."""
    module, xp, draw = library.module, library.xp, Draws()
    words, *head = parameters(library, draw.normal(200, 64), *draw.layers(64, 200))
    encoder, decoder = _gru_weights(library, draw, 64, 64), _gru_weights(library, draw, 128, 64)

    def loss(*arrays: np.ndarray) -> Array:
        source, target = map(library.tensor, arrays)
        hidden, states, total = library.tensor(np.zeros((1, 64), np.float32)), [], 0.0
        for x in library.embed(words, source):
            hidden = _gru(library, encoder, x, hidden)
            states.append(hidden)
        memory = module.concat(states)
        for x, label in zip(library.embed(words, target[:-1]), target[1:], strict=True):
            context = xp.softmax(hidden @ memory.T) @ memory
            hidden = _gru(library, decoder, module.concat([x, context], axis=1), hidden)
            total = total + xp.cross_entropy(xp.dense(hidden, *head), label)
        return total / len(target)

    integers = draw.generator.integers
    batches = ([integers(0, 200, (length, 1)) for length in pair] for pair in integers(5, 31, (steps, 2)))
    return training(library.adamw([words, *head, *encoder, *decoder], 1e-3), loss, batches)


def beam_search(library: Eager, sentences: int) -> Iterator[Result]:
    """Decoding with a beam that shrinks as hypotheses end. A step gives the best score."""
    module, xp, draw, vocabulary = library.module, library.xp, Draws(), 500
    words, *head = parameters(library, draw.normal(vocabulary, 64), 4 * draw.weight(64, vocabulary), draw.bias(500))
    cell = _gru_weights(library, draw, 64, 64)

    def decode(state: np.ndarray, width: int) -> Result:
        hidden, texts = library.tensor(state), library.tensor(np.zeros((1, 1), np.int64))
        scores, finished = library.tensor(np.zeros(1, np.float32)), []
        with library.inference():
            while width and texts.shape[1] < 30:
                hidden = _gru(library, cell, library.embed(words, texts[:, -1]), hidden)
                totals = scores[:, None] + library.log_softmax(xp.dense(hidden, *head))
                scores, best = library.top_k(totals.reshape(-1), width)
                parents, tokens = best // vocabulary, best % vocabulary
                texts, goes_on = module.concat([texts[parents], tokens[:, None]], axis=1), tokens >= 25
                finished.append(scores[~goes_on])
                texts, hidden, scores = texts[goes_on], hidden[parents][goes_on], scores[goes_on]
                width = len(scores)
            return read((module.concat([*finished, scores]).max(), []))

    widths = draw.generator.integers(3, 11, sentences).tolist()
    return map(decode, [draw.normal(1, 64) for _ in widths], widths)
