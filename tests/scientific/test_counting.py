"""`bincount`, `segment_max` and `lstsq` at their edges. The op table has their ordinary cases."""

import numpy as np
import pytest

import unified_api as ua
from tests.support import assert_close, gradient


def test_bincount_sizes():
    assert ua.bincount([1], minlength=3).tolist() == [0, 1, 0]
    assert ua.bincount([]).shape == (0,)
    with pytest.raises(IndexError, match="-1"):
        ua.bincount([-1, 2])
    with pytest.raises(IndexError, match="5"):
        ua.bincount([5], length=3)
    with pytest.raises(TypeError, match="pass length"):
        ua.function(ua.bincount)(ua.asarray([1]))


def test_segment_max_of_empty_and_spoilt_segments(run):
    data, ids = np.array([1.0, np.nan, 3.0, 3.0], np.float32), np.array([0, 0, 2, 2])
    assert_close(run(lambda x: ua.segment_max(x, ids), data), [np.nan, -np.inf, 3])
    assert_close(run(lambda x: gradient(lambda x: ua.segment_max(x, ids).sum(), x), data), [np.nan, np.nan, 0.5, 0.5])


def test_segment_max_checks_its_ids():
    with pytest.raises(IndexError, match="3"):
        ua.segment_max([1.0, 2.0], ua.asarray([0, 3]), 2)
    with pytest.raises(IndexError, match="found in compiled code"):
        ua.function(lambda ids: ua.segment_max([1.0, 2.0], ids, 2))(ua.asarray([0, -1])).numpy()


def test_lstsq_of_deficient_ill_conditioned_and_stacked_systems():
    deficient = np.array([[1.0, 2], [2, 4], [3, 6]])
    found = ua.linalg.lstsq(np.stack([deficient, np.eye(3, 2)]), np.array([1.0, 2, 4]))
    assert_close(found.solution, [np.linalg.lstsq(deficient, [1, 2, 4])[0], [1, 2]])
    assert found.rank.tolist() == [1, 2] and found.residuals[1].item() == 16
    powers = np.vander(np.linspace(0, 1, 30), 13)
    assert_close(powers @ ua.linalg.lstsq(powers, powers.sum(1)).solution, powers.sum(1), rtol=1e-12, atol=0)
