from tests.op_table.namespaces import both
from tests.op_table.record import complex_, integer, real

_MATRICES = (real(2, 3),), (complex_(2, 3),), (real(0, 3),)

both("stack", lambda xp, *xs: [xp.stack(xs), xp.stack(xs, axis=-1)], (real(3), complex_(3)), (real(), real(), real()))
both("unstack", lambda xp, x: [xp.unstack(x), xp.unstack(x, axis=-1)[1]], *_MATRICES)
both(
    "concat",
    lambda xp, *xs: [xp.concat(xs, axis=-1), xp.concat(xs, axis=None)],
    (real(2, 3), complex_(2, 1), real(2, 0)),
    (real(3),),
)
both("concatenate", lambda xp, x, y: xp.concatenate([x, y, x], 0), (real(2, 3), integer(1, 3)))
both("split", lambda xp, x: [xp.split(x, 3, -1), xp.split(x, [1, 1, 3], axis=1)[::2]], *_MATRICES)
