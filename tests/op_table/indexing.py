import jax
import numpy as np

import unified_api as ua
from tests.op_table.namespaces import both
from tests.op_table.record import complex_, integer, real, record

_REPEATED = np.array([2, 0, -1, 0], np.int32)

both(
    "take",
    lambda xp, x, i: [xp.take(x, i, axis=-1), xp.take(x, i)],
    (real(2, 3), _REPEATED),
    (complex_(3), integer(high=3)),
    (real(2, 3), integer(0)),
)
both(
    "take_along_axis",
    lambda xp, x, i: xp.take_along_axis(x, i, axis=-1),
    (real(2, 3), integer(2, 4, low=-3, high=3)),
    (complex_(1, 3), integer(2, 2, high=3)),
    (real(2, 3), integer(1, 2, high=3)),
    (real(0, 3), integer(0, 1)),
)
record(
    "segment_sum",
    lambda x, ids: ua.segment_sum(x, ids, 3),
    lambda x, ids: jax.ops.segment_sum(x, ids, 3),
    (real(4, 2), np.array([2, 0, 2, 2], np.int32)),
    (complex_(3), integer(3, high=2)),
    (real(0, 3), integer(0)),
)
