import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def test_nan_sorts_last_and_ties_keep_their_order(run):
    found = run(lambda x: [ua.sort(x), ua.argsort(x, descending=True)], ua.asarray([1.0, np.nan, 0.0, 1.0]))
    assert_close(found, [[0, 1, 1, np.nan], [1, 0, 3, 2]])


def test_elements_outside_the_top_have_no_effect(run):
    top = lambda x: ua.sum(ua.top_k(ua.sqrt(x), 2)[0])
    assert_close(run(lambda x: gradient(top, x), ua.asarray([0.0, 4.0, 1.0])), [0, 0.25, 0.5])


def test_a_unique_value_sends_its_gradient_to_its_first_occurrence():
    assert_close(gradient(lambda x: ua.sum(ua.unique_values(x) ** 2), [3.0, 1.0, 3.0]), [6, 2, 0])


@pytest.mark.parametrize("dtype", [ua.float32, ua.bfloat16])
def test_each_nan_is_distinct_and_the_zeros_are_one(dtype):
    values, counts = ua.unique_counts(ua.asarray([np.nan, 0.0, -0.0, np.nan], dtype=dtype))
    assert values.dtype == dtype
    assert_close([values, counts], [[0, np.nan, np.nan], [2, 1, 1]])


@pytest.mark.parametrize("padding", [0, 40])
def test_nan_is_in_nothing(padding):
    assert ua.isin([np.nan, -0.0, 9.0], [np.nan, 0.0, *[1.0] * padding]).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ua.top_k([1, 2], 3), "top_k: k must be from 0 to 2"),
        (lambda: ua.sort([1j]), "sort: .*no order"),
        (lambda: ua.searchsorted([[1]], 1), "searchsorted: .*must be a vector"),
        (lambda: ua.searchsorted([1], 1, side="middle"), "searchsorted: side must be"),
        (lambda: ua.searchsorted([1, 2], 1, sorter=[0]), "searchsorted: sorter must have"),
        (lambda: ua.nonzero(1), "nonzero: a 0-d tensor"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ua.errors.InvalidArgumentError, match=message):
        call()
