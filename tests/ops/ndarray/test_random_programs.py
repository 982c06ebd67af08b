"""Random programs of views, writes and operators in place have NumPy's values, and the gradients of differences."""

import numpy as np
import pytest

import unified_api as ua

SHAPE = (2, 3, 4)


def random_key(rng, shape):
    """One of integers, slices and None that picks something, and leaves an axis."""
    key = []
    for size in shape[: rng.integers(1, len(shape) + 1)]:
        start = int(rng.integers(size))
        stop, step = int(rng.integers(start + 1, size + 1)), int(rng.choice([1, 1, 2]))
        key.append(
            [start - size * int(rng.integers(2)), slice(start, stop, step), slice(start, None, -step), slice(None)][
                rng.integers(4)
            ]
        )
    return (*key, None) if all(type(x) is int for x in key) or rng.random() < 0.1 else tuple(key)


def random_step(rng, arrays):
    """A function that changes a list of arrays, or gives one more."""
    at, other = rng.integers(len(arrays), size=2)
    shape, size = arrays[at].shape, arrays[at].size
    key, axes, axis = random_key(rng, shape), rng.permutation(len(shape)), int(rng.integers(len(shape)))
    rows, mask = rng.integers(shape[0], size=3), rng.random(shape) < 0.5
    folds = int(rng.choice([n for n in range(1, size + 1) if size % n == 0]))

    def like(a, target):
        """Elements of the other array, which may overlap the target, in the target's shape."""
        return np.resize(a[other], target.shape) if a[other].shape != target.shape else a[other]

    def assign(a):
        a[at][key] = np.sin(like(a, a[at][key]))

    def assign_number(a):
        a[at][key] = a[other].mean()

    def add(a):
        a[at][key] += like(a, a[at][key])

    def scale(a):
        view = a[at]
        view *= np.cos(like(a, view))

    def loop_over_rows(a):
        for row in a[at]:
            row -= 0.5 * np.tanh(a[other].sum())

    def out(a):
        np.multiply(np.sin(like(a, a[at][key])), 2, out=a[at][key])

    def assign_rows(a):
        a[at][rows] += 0.5 * a[other].mean()

    def assign_masked(a):
        a[at][mask] = a[other].mean()

    def assign_flat(a):
        a[at].flat[::2] *= 0.5

    steps = [
        *(assign, assign_number, add, scale, loop_over_rows, out, assign_rows, assign_masked, assign_flat),
        *[lambda a: a[at][key]] * 3,
        lambda a: a[at].T,
        lambda a: a[at].transpose(axes),
        lambda a: a[at].reshape(folds, -1),
        lambda a: a[at].reshape(-1, folds, order="F"),
        lambda a: a[at].ravel(),
        lambda a: np.flip(a[at], axis),
        lambda a: np.asarray(a[at]),
        lambda a: np.ascontiguousarray(a[at]),
        lambda a: a[at].copy(),
        lambda a: np.array(a[at]),
        lambda a: a[at] * 0.5,
        lambda a: np.zeros_like(a[at]),
        lambda a: np.ones(shape, order="F" if axis else "C"),
    ]
    return steps[rng.integers(len(steps))]


def random_program(seed):
    rng = np.random.default_rng(seed)
    arrays, steps = [np.ones(SHAPE)], []
    for _ in range(14):
        steps.append(random_step(rng, arrays))
        arrays += [x for x in [steps[-1](arrays)] if x is not None]
    weights = [rng.random(x.shape) for x in arrays]

    def program(x):
        arrays = [x * 1.0]
        for step in steps:
            arrays += [x for x in [step(arrays)] if x is not None]
        return sum(np.sum(w * a) for w, a in zip(weights, arrays, strict=True))

    return program


def check(seed, transform):
    program, rng = random_program(seed), np.random.default_rng(seed)
    x, way = rng.random(SHAPE), rng.random(SHAPE)
    value, gradient = transform(program)(x)
    np.testing.assert_allclose(value, program(x), rtol=1e-10)
    slope = (program(x + 1e-6 * way) - program(x - 1e-6 * way)) / 2e-6
    np.testing.assert_allclose(np.sum(gradient.numpy() * way), slope, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(100))
def test_under_a_tape(seed):
    check(seed, ua.value_and_grad)


@pytest.mark.parametrize("seed", range(100, 106))
def test_compiled(seed):
    check(seed, lambda f: ua.function(ua.value_and_grad(f)) if seed % 2 else ua.value_and_grad(ua.function(f)))
