"""At and near repeated eigenvalues or singular values, a second derivative is right or NaN."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import unified_api as ua
from tests.support import CROSSING, across_hand_overs, assert_close
from tests.tape.test_masks import in_every_mode

GAPS = [0, 6.7e-6, 1e-4, 1e-3, 1e-2, 0.1, 1]
rng = np.random.default_rng(0)
WEIGHTS, DIRECTION, TURN = rng.normal(size=(3, 3, 3))
DIRECTION, TURN = DIRECTION + DIRECTION.T, np.linalg.qr(TURN)[0]
# Diagonal, and turned; the close pair is at 1, where the energies below are at rest.
MATRICES = np.array([(turn * [1, 1 + gap, 4]) @ turn.T for turn in (np.eye(3), TURN) for gap in GAPS])


def curvature(function, x, *, forward=False):
    """The Hessian of each matrix's sum, times the direction."""
    gradient, direction = ua.grad(lambda x: ua.sum(function(x))), ua.broadcast_to(DIRECTION.astype("f"), x.shape)
    return ua.jvp(gradient, (x,), (direction,))[1] if forward else ua.vjp(gradient, x)[1](direction)[0]


def by_differences(function):
    """The same in float64, for a function of a symmetric matrix."""

    def along(x, e, step=1e-3):
        corners = [(a * b, x + step * (a * DIRECTION + b * e)) for a in (1, -1) for b in (1, -1)]
        return sum(sign * np.sum(function(corner)) for sign, corner in corners) / (4 * step**2)

    units = np.eye(9).reshape(9, 3, 3)
    return np.array([[along(x, (e + e.T) / 2) for e in units] for x in MATRICES]).reshape(MATRICES.shape)


def symmetric(x):
    return (x + x.mT) / 2


def of_values(function, x):
    values, vectors = np.linalg.eigh(x)
    return (vectors * function(values)) @ vectors.T


def log_by_vectors(x):
    values, vectors = ua.linalg.eigh(x)
    return (vectors * ua.log(values)[..., None, :]) @ vectors.mT


def weighted(ours, of_each):
    return lambda x: ours(symmetric(x)) * WEIGHTS, lambda x: of_values(of_each, x) * WEIGHTS


FRAGILE = {
    "log of eigenvalues": (lambda x: ua.log(ua.linalg.eigvalsh(x)), lambda x: np.linalg.slogdet(x)[1]),
    "squared eigenvalues": (lambda x: ua.linalg.eigvalsh(x) ** 2, np.square),
    "eigenvalue penalty": (lambda x: (ua.linalg.eigvalsh(x) - 1) ** 2, lambda x: (x - np.eye(3)) ** 2),
    "by eigvals": (lambda x: ua.real(ua.linalg.eigvals(symmetric(x)) - 1) ** 2, lambda x: (x - np.eye(3)) ** 2),
    "stretch energy": (lambda x: (ua.linalg.svdvals(symmetric(x)) - 1) ** 2, lambda x: (x - np.eye(3)) ** 2),
    "logarithm by eigenvectors": weighted(log_by_vectors, np.log),
}
SOUND = {
    "matrix_function": weighted(lambda x: ua.linalg.matrix_function(x, ua.log), np.log),
    "a kink elsewhere": weighted(lambda x: ua.linalg.matrix_function(x, lambda w: abs(w - 3)), lambda w: abs(w - 3)),
    "sqrtm": weighted(ua.linalg.sqrtm, np.sqrt),
    "logm": weighted(ua.linalg.logm, np.log),
    "polar": (
        lambda x: ua.linalg.polar(symmetric(x) @ TURN.astype("f")).U * WEIGHTS + ua.linalg.polar(symmetric(x)).P ** 2,
        lambda x: scipy.linalg.polar(x @ TURN)[0] * WEIGHTS + x**2,
    ),
    "largest eigenvalue": (lambda x: ua.linalg.eigvalsh(x)[:, -1] ** 2, lambda x: np.linalg.eigvalsh(x)[-1] ** 2),
}


@pytest.mark.parametrize(("mode", "name"), in_every_mode([*FRAGILE, *SOUND]))
def test_second_derivative(mode, run, name):
    ours, theirs = (FRAGILE | SOUND)[name]
    expected = by_differences(theirs)
    x = ua.asarray(MATRICES, dtype=ua.float32)
    both_ways = lambda x: [curvature(ours, x), curvature(ours, x, forward=True)]
    # A small gap magnifies each runner's rounding, so each is held to the reference and not to the others.
    runs = across_hand_overs(both_ways, x) if mode == CROSSING else [run(both_ways, x)]
    for found in itertools.chain(*runs):
        is_given = ~np.isnan(found).any((1, 2))
        assert is_given[np.tile(GAPS, 2) >= (0.1 if name in FRAGILE else 0)].all()
        assert_close(found[is_given], expected[is_given], rtol=1e-3, atol=1e-3)


def test_a_zero_singular_value_of_a_tall_matrix_gives_no_wrong_curvature():
    found = ua.hessian(lambda x: ua.sum(ua.linalg.svdvals(x) ** 2))(ua.asarray([[1.0, 0], [0, 0], [0, 0]])).numpy()
    assert (np.isnan(found) | np.isclose(found, 2 * np.eye(6).reshape(3, 2, 3, 2))).all()
