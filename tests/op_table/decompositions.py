import numpy as np

from tests.op_table.matrices import BATCH, COMPLEX, TALL, WIDE, both, with_each
from tests.op_table.record import op, record


def projectors(vectors):
    """Each column's projector, which has no free sign or phase."""
    return vectors[..., :, None, :] * vectors.conj()[..., None, :, :]


def eigen_projectors(function, x):
    values, vectors = function(x)
    return values, projectors(vectors)


def singular_triples(function, x):
    u, s, vh = function(x, full_matrices=False)
    return s, u[..., :, :, None] * vh[..., None, :, :], projectors(u)


both("cholesky", [BATCH], [COMPLEX], use=with_each("upper", False, True))
both("eigh", [BATCH], [COMPLEX], use=eigen_projectors)
both("eigvalsh", [BATCH], [COMPLEX])
# JAX has only the first derivative of eigenvalues; tests/ops compares the rest with differences.
both("eig", [COMPLEX], use=eigen_projectors, order=0)
both("eigvals", [BATCH], [COMPLEX], order=1)
both("matrix_rank", [TALL], [np.ones((2, 3), np.float32)], order=0)
both("pinv", [TALL], [WIDE])
both("qr", [TALL], [WIDE], [COMPLEX])
both("svd", [TALL], [WIDE], use=singular_triples)
both("svdvals", [TALL], [WIDE])
record(
    "UndefinedWhere",
    op("UndefinedWhere"),
    lambda condition, g: np.array([np.nan, 0, 2], np.float32),
    [np.array([True, True, False]), np.array([1, 0, 2], np.float32)],
    order=0,
)
