"""No op's pattern leaves out an entry: each record of the op table, against the dense derivative."""

import jax
import numpy as np
import pytest

import unified_api as ua
from tests.op_table import RECORDS


def of_one_vector(record, inputs):
    """The record's function from its real floating inputs, joined, to its floating outputs."""
    chosen = [at for at, x in enumerate(inputs) if x.dtype == np.float32 and x.size]
    ends = np.cumsum([0, *[inputs[at].size for at in chosen]])

    def function(x):
        parts = {
            at: x[start:end].reshape(inputs[at].shape) for at, start, end in zip(chosen, ends, ends[1:], strict=False)
        }
        outputs = jax.tree.leaves(record.function(*[parts.get(at, ua.asarray(y)) for at, y in enumerate(inputs)]))
        floating = [ua.real(y).reshape(-1) for y in outputs if jax.dtypes.issubdtype(y.dtype, np.inexact)]
        return ua.concat([x[:0], *[y.astype(x.dtype) for y in floating]])

    return function, ua.asarray(np.concatenate([np.float32([]), *[inputs[at].ravel() for at in chosen]]))


def sampled(records):
    """The quick run takes one in eight. Values that are spread over devices have no Jacobian."""
    records = [record for record in records if record.order and not record.name.startswith("Collective")]
    return [pytest.param(r, id=r.name, marks=[pytest.mark.slow] * (at % 8 > 0)) for at, r in enumerate(records)]


@pytest.mark.parametrize("record", sampled(RECORDS))
def test_sparse_derivatives_are_the_dense_ones(record):
    for inputs in record.inputs():
        function, x = of_one_vector(record, inputs)
        expected = ua.jacrev(function)(x).numpy()
        found = ua.sparse_jacobian(function)(x).toarray()
        np.testing.assert_allclose(np.where(np.isnan(expected), np.nan, found), expected, rtol=1e-3, atol=1e-4)
        if record.order > 1:
            scalar = lambda x, function=function: ua.sum(ua.sin(function(x)))
            expected, found = ua.hessian(scalar)(x).numpy(), ua.sparse_hessian(scalar)(x).toarray()
            tolerance = 1e-3 * np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
            np.testing.assert_allclose(np.where(np.isnan(expected), np.nan, found), expected, atol=tolerance)
