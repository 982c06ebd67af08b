"""Physics and statistics: sizes that change, and loops whose lengths depend on their values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.eager import Eager, Result
from benchmarks.namespaces import Array
from benchmarks.programs.program import parameters, read, training
from benchmarks.workloads import Draws, perceptron


def particles(library: Eager, steps: int) -> Iterator[Result]:
    """Fits gravity and drag, through 5 to 20 steps of any number of bodies."""
    draw = Draws()
    weights = gravity, drag = parameters(library, np.float32([0.5]), np.float32([0.1]))

    def loss(length: int, *arrays: np.ndarray) -> Array:
        positions, velocities, goal = map(library.tensor, arrays)
        for _ in range(length):
            offsets = positions[None] - positions[:, None]
            pull = (offsets * ((offsets**2).sum(axis=-1, keepdims=True) + 0.1) ** -1.5).mean(axis=1)
            velocities = velocities + 0.05 * (gravity * pull - drag * velocities)
            positions = positions + 0.05 * velocities
        return ((positions - goal) ** 2).mean()

    sizes = draw.generator.integers((5, 10), (21, 81), (steps, 2))
    batches = ((length, *draw.normal(3, bodies, 3)) for length, bodies in sizes)
    return training(library.adamw(weights, 1e-2), loss, batches)


def neural_ode(library: Eager, steps: int) -> Iterator[Result]:
    """The gradient through the Bogacki-Shampine method, which halves or doubles its step by its error."""
    xp, draw = library.xp, Draws()
    layers = parameters(library, *draw.layers(4, 64, 4))
    slope = partial(perceptron, xp, xp.tanh, layers)

    def loss(remaining: float, *arrays: np.ndarray) -> Array:
        y, goal = map(library.tensor, arrays)
        first, step = slope(y), 0.1
        while remaining > 0:
            step = min(step, remaining)
            second = slope(y + 0.5 * step * first)
            third = slope(y + 0.75 * step * second)
            trial = y + step / 9 * (2 * first + 3 * second + 4 * third)
            last = slope(trial)
            error = step / 72 * abs(6 * second + 8 * third - 5 * first - 9 * last).max().item()
            if error < 1e-4:
                y, first, remaining = trial, last, remaining - step
            step *= 2 if error < 1e-5 else 1 if error < 1e-4 else 0.5
        return ((y - goal) ** 2).mean()

    sizes = draw.generator.integers(8, 65, steps)
    batches = ((draw.generator.uniform(1, 3), *draw.normal(2, rows, 4)) for rows in sizes)
    return training(library.adamw(layers, 1e-3), loss, batches)


def molecules(library: Eager, steps: int) -> Iterator[Result]:
    """Molecular dynamics of 125 Lennard-Jones atoms. The forces are a gradient, over the pairs that are near now."""
    module, draw = library.module, Draws()
    lattice = 1.15 * np.indices((5, 5, 5), np.float32).reshape(3, -1).T
    positions, velocities = library.tensor(lattice + 0.02 * draw.normal(125, 3)), library.tensor(draw.normal(125, 3))
    first, second = map(library.tensor, np.triu_indices(125, 1))

    def energy(left: Array, right: Array, x: Array) -> Array:
        sixth = ((x[left] - x[right]) ** 2).sum(axis=1) ** -3
        return 4 * (sixth * sixth - sixth).sum()

    def step() -> Result:
        nonlocal positions, velocities
        near = module.sqrt(((positions[first] - positions[second]) ** 2).sum(axis=1)) < 2.5
        potential, gradients = library.value_and_grad(partial(energy, first[near], second[near]), positions)
        velocities = velocities - 0.004 * gradients[0]
        positions = positions + 0.004 * velocities
        return read((potential, gradients))

    return (step() for _ in range(steps))


def hmc(library: Eager, samples: int) -> Iterator[Result]:
    """Hamiltonian Monte Carlo for a logistic regression, with paths of 5 to 25 leaps."""
    draw = Draws()
    features, labels = library.tensor(draw.normal(200, 10)), library.tensor(np.float32(draw.normal(200) > 0))
    current = library.tensor(draw.bias(10))

    def potential(weights: Array) -> Array:
        logits = features @ weights
        return (library.softplus(logits) - labels * logits).sum() + 0.5 * (weights**2).sum()

    def step(kick: np.ndarray, leaps: int, allowance: float) -> Result:
        nonlocal current
        position, momentum = current, library.tensor(kick)
        energy, (slope,) = library.value_and_grad(potential, position)
        before = energy + 0.5 * (momentum**2).sum()
        for _ in range(leaps):
            momentum = momentum - 0.025 * slope
            position = position + 0.05 * momentum
            energy, (slope,) = library.value_and_grad(potential, position)
            momentum = momentum - 0.025 * slope
        if energy + 0.5 * (momentum**2).sum() - before < allowance:
            current = position
        return energy, [slope]

    leaps, allowances = draw.generator.integers(5, 26, samples), draw.generator.exponential(size=samples).tolist()
    return map(step, draw.normal(samples, 10), leaps, allowances)


def gaussian_process(library: Eager, steps: int) -> Iterator[Result]:
    """The marginal likelihood of data that gain a point at each step, as in Bayesian optimisation."""
    module, draw = library.module, Draws()
    weights = log_lengths, log_height, log_noise = parameters(library, draw.bias(3), draw.bias(1), draw.bias(1) - 2)
    places = draw.normal(20 + steps, 3)
    heights = np.sin(places).sum(axis=1, keepdims=True) + 0.1 * draw.normal(len(places), 1)

    def loss(count: int) -> Array:
        x, y = library.tensor(places[:count]) / module.exp(log_lengths), library.tensor(heights[:count])
        covariance = module.exp(log_height - 0.5 * ((x[:, None] - x[None]) ** 2).sum(axis=-1))
        identity = library.tensor(np.eye(count, dtype=np.float32))
        factor = module.linalg.cholesky(covariance + module.exp(log_noise) * identity)
        return 0.5 * (library.solve_lower(factor, y) ** 2).sum() + module.log(factor.diagonal()).sum()

    return training(library.adamw(weights, 1e-2), loss, ((20 + number,) for number in range(steps)))
