import numpy as np

from tests.op_table.matrices import TALL, WIDE, both, with_each
from tests.op_table.record import complex_, real

both("matrix_norm", [TALL], use=with_each("ord", "fro", "nuc", 2, -2, 1, -np.inf))
both("matrix_norm", [WIDE], use=with_each("ord", "fro", -1, np.inf, keepdims=True), remark="complex")
both("norm", [real(2, 3, 4)], use=lambda norm, x: [norm(x), norm(x, 1, 1), norm(x, 1, (2, 0), True)])
both("vector_norm", [real(2, 3)], use=with_each("ord", 2, 1, 0, 3, -1.5, np.inf, -np.inf, axis=-1))
both("vector_norm", [complex_(2, 3)], [real()], use=with_each("ord", 2, 3, keepdims=True), remark="whole")
