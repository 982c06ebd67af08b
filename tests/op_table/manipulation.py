import numpy as np

import unified_api as ua
from tests.op_table import matrices
from tests.op_table.namespaces import both
from tests.op_table.record import complex_, integer, op, real, record

_MATRICES = (real(2, 3),), (complex_(2, 3),), (real(0, 3),)
_CUBES = (real(2, 3, 4),), (complex_(2, 0, 3),)

both("astype", lambda xp, x: [xp.astype(x, xp.complex64), xp.astype(x, xp.int32), xp.astype(x, xp.bool)], (real(2, 3),))
record("Cast", op("Cast", dtype=ua.float32), lambda x: x.real.astype(np.float32), (complex_(3),), (integer(3),))
both("reshape", lambda xp, x: [xp.reshape(x, (3, -1)), xp.reshape(x, (x.size,))], *_MATRICES)
record("permute_dims", lambda x: ua.permute_dims(x, (1, -1, 0)), lambda x: x.transpose(1, 2, 0), *_CUBES)
both("transpose", lambda xp, x: [xp.transpose(x), xp.transpose(x, (0, 2, 1))], *_CUBES)
both("swapaxes", lambda xp, x: xp.swapaxes(x, 0, -1), *_CUBES)
both("matrix_transpose", lambda xp, x: xp.matrix_transpose(x), *_CUBES)
both("moveaxis", lambda xp, x: [xp.moveaxis(x, 0, -1), xp.moveaxis(x, (0, 2), (1, 0))], *_CUBES)
both("expand_dims", lambda xp, x: [xp.expand_dims(x, axis=-1), xp.expand_dims(x, (0, -1))], (real(),), (real(2, 3),))
record("ExpandDims", op("ExpandDims", axis=-1), lambda x: x[..., None], (real(2, 3),))
both("squeeze", lambda xp, x: [xp.squeeze(x, -1), xp.squeeze(x)], (real(1, 3, 1),), (real(1),))
both("broadcast_to", lambda xp, x: xp.broadcast_to(x, (2, 3)), (real(),), (real(2, 1),), (complex_(3),))
both("broadcast_arrays", lambda xp, *xs: xp.broadcast_arrays(*xs), (real(2, 1), complex_(3), integer()))
both("broadcast_shapes", lambda xp: xp.zeros(xp.broadcast_shapes((2, 1), (3,), ())), ())
both("flip", lambda xp, x: [xp.flip(x), xp.flip(x, axis=-1)], *_MATRICES)
both("roll", lambda xp, x: [xp.roll(x, 2), xp.roll(x, (1, -4), axis=(0, -1)), xp.roll(x, 0, axis=1)], *_MATRICES)
both("tile", lambda xp, x: [xp.tile(x, (2,)), xp.tile(x, (2, 1, 2))], (real(2, 3),), (complex_(),), (real(0, 3),))
both("repeat", lambda xp, x: [xp.repeat(x, 2), xp.repeat(x, np.array([2, 0, 1]), axis=-1)], *_MATRICES)
matrices.both("matrix_transpose", [real(2, 3, 4)])
