"""A trace cannot compare its results with NumPy's and SciPy's, so they must be right at the edges by themselves."""

import itertools

import numpy as np
import pytest
import scipy.special

import unified_api as ua
from tests.following.support import assert_as_in_numpy, compiled

VALUES = [-np.inf, -2.0, 0.0, 1e-300, 0.3, 1.0, 1 + 1e-9, 10.0, 1e300, np.inf, np.nan]


@pytest.mark.parametrize(
    ("name", "x", "y"),
    [
        ("boxcox", [4.6, 0.01, 0, 0, 2, 2, np.inf], [467.0, -155, 2, -2, 0, 3, -1]),
        ("boxcox1p", [3.6, -0.99, -1, 1e-20, 2], [467.0, -155, 2, 1e-300, 0]),
        ("inv_boxcox", [6.9e306, -6.4e307, 2, 2], [467.0, -155, 0, 3]),
        ("inv_boxcox1p", [6.9e306, -6.4e307, 2], [467.0, -155, 0]),
        ("rel_entr", *zip(*itertools.product(VALUES, VALUES), strict=True)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_special_functions_at_the_ends_of_the_range(name, x, y):
    function, x, y = getattr(scipy.special, name), np.array(x), np.array(y)
    np.testing.assert_allclose(ua.function(lambda x, y: function(x, y))(x, y), function(x, y), rtol=1e-12)


@pytest.mark.parametrize("name", ["boxcox", "boxcox1p", "inv_boxcox", "rel_entr"])
def test_their_gradients(name):
    x, y = np.array([0.1, 1.0, 9.0]), np.array([2.0, 1.2, 1.5])
    assert_as_in_numpy(lambda p: getattr(scipy.special, name)(p[0], p[1]).sum(), np.stack([x, y]), compiled)


@pytest.mark.parametrize("p", [None, -2, 1, "fro", np.inf])
def test_the_condition_of_a_singular_matrix_is_infinite(p):
    x = np.array([np.zeros((2, 2)), [[1, 0], [0, 0]], [[2, 1], [0.5, 3]]])
    np.testing.assert_allclose(ua.function(lambda x: np.linalg.cond(x, p))(x), np.linalg.cond(x, p), rtol=1e-12)


@pytest.mark.parametrize("options", [{}, {"bins": 3, "range": (0, 2)}, {"bins": [0.0, 0.5, 4.0]}], ids=str)
def test_a_histogram_counts_in_integers(options):
    x = np.float32([[0.1, 0.7, 3.0], [0.2, 1.5, 2.0]])
    counts, edges = ua.function(lambda x: np.histogram(x, **options))(x)
    expected = np.histogram(x, **options)
    np.testing.assert_array_equal(counts.numpy(), expected[0], strict=True)
    np.testing.assert_allclose(edges, expected[1], rtol=1e-6)
