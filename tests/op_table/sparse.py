import jax.numpy as jnp
import numpy as np

from tests.op_table.record import complex_, op, positive, real, record

# The first place comes twice, and the last row of the tall matrix is empty.
ROWS, COLUMNS = np.array([0, 0, 1, 2, 2], np.int32), np.array([0, 0, 1, 0, 2], np.int32)


def dense(values, rows, columns, shape):
    return jnp.zeros(shape, values.dtype).at[rows, columns].add(values)


record(
    "SparseTensorDenseMatMul",
    op("SparseTensorDenseMatMul", shape=(4, 3)),
    lambda values, rows, columns, x: dense(values, rows, columns, (4, 3)) @ x,
    (real(5), ROWS, COLUMNS, real(3)),
    (complex_(5), ROWS, COLUMNS, complex_(3, 2)),
    (real(0), ROWS[:0], COLUMNS[:0], real(3, 1)),
)
record(
    "SparseSolve",
    op("SparseSolve", shape=(3, 3)),
    lambda values, rows, columns, b: jnp.linalg.solve(dense(values, rows, columns, (3, 3)), b),
    (positive(5), ROWS, COLUMNS, real(3)),
    (complex_(5), ROWS, COLUMNS, complex_(3, 2)),
)
