from tests.op_table.namespaces import both
from tests.op_table.record import complex_, real

both(
    "StridedSlice",
    lambda xp, x: [x[-1], x[:, 1:3], x[::-1, None, ::2], x[..., 3:0:-2], x[1, 2:2]],
    (real(2, 4),),
    (complex_(2, 3, 4),),
)
both(
    "TensorStridedSliceUpdate",
    lambda xp, x, v: [x.at[1, :2].set(v), x.at[:, ::-2].set(v), x.at[:, 1:3].add(v)],
    (real(2, 3), real(2)),
    (complex_(2, 3), real()),
)
