from tests.op_table.namespaces import both
from tests.op_table.record import complex_, real

both(
    "pad",
    lambda xp, x, value: [xp.pad(x, 1), xp.pad(x, ((0, 2), (1, 0)), constant_values=value)],
    (real(2, 3), real()),
    (complex_(0, 3), complex_()),
)
both(
    "pad with a value for each side",
    lambda xp, x: xp.pad(x, (1, 2), constant_values=((1.0, 2.0), (3.0, 4.0))),
    (real(2, 3),),
)
both(
    "pad by copying",
    lambda xp, x: [xp.pad(x, ((1, 0), (2, 4)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    (real(2, 3),),
)
