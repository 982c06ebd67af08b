import jax
import jax.scipy.linalg
import numpy as np

from tests.op_table.namespaces import both
from tests.op_table.record import boolean, complex_, integer, real, record

_MASK = np.array([[True, False, True], [False, False, True]])
_REPEATED = np.array([2, 0, -1, 0], np.int32)

both(
    "GatherNd",
    lambda xp, x, i: [x[:, i], x[1, :, i], x[:, i[:, None], i], x[_MASK]],
    (real(2, 3, 4), _REPEATED),
)
both("GatherNd by a mask", lambda xp, x, mask: x[mask], (real(2, 3), _MASK), traceable=False)


def _set_in_turn(x, rows, columns, values):
    """In JAX it is open which of two writes to one place wins, and on a GPU it is not the last."""
    for column, value in zip(columns, jax.numpy.broadcast_to(values, columns.shape), strict=True):
        x = x.at[rows, column].set(value)
    return x


record(
    "TensorScatterUpdate",
    lambda x, i, v: [x.at[:, i].set(v), x.at[1, i].set(v)],
    lambda x, i, v: [_set_in_turn(x, slice(None), i, v), _set_in_turn(x, 1, i, v)],
    (real(2, 3), _REPEATED, real(4)),
    (complex_(2, 3), _REPEATED, complex_()),
    (real(2, 3), integer(0), real(0)),
)
both(
    "TensorScatterAdd",
    lambda xp, x, i, v: [x.at[:, i].add(v), x.at[1, i].add(v)],
    (real(2, 3), _REPEATED, real(4)),
    (complex_(2, 3), _REPEATED, complex_()),
)
record(
    "Select for a masked update",
    lambda x, mask, v: [x.at[mask].set(v), x.at[mask].add(v)],
    lambda x, mask, v: [jax.numpy.where(mask[:, None], v, x), x + mask[:, None] * v],
    (real(4, 3), boolean(4), real(3)),
)
