"""Linear algebra, as in the array API standard, over any leading batch axes."""

from unified_api.ops.linalg.decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from unified_api.ops.linalg.least_squares import lstsq
from unified_api.ops.linalg.linalg import (
    cho_solve,
    cross,
    det,
    diagonal,
    expm,
    inv,
    matrix_power,
    outer,
    slogdet,
    solve,
    solve_triangular,
    trace,
)
from unified_api.ops.linalg.matrix_functions import logm, matrix_function, polar, sqrtm
from unified_api.ops.linalg.norms import matrix_norm, norm, vector_norm
from unified_api.ops.linalg.products import matmul, tensordot, vecdot
from unified_api.ops.manipulation import matrix_transpose

__all__ = [
    "cho_solve", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv", "logm",
    "lstsq", "matmul", "matrix_function", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm",
    "outer", "pinv", "polar", "qr", "slogdet", "solve", "solve_triangular", "sqrtm", "svd", "svdvals", "tensordot",
    "trace", "vecdot", "vector_norm",
]  # fmt: skip
