"""Norms, linear systems and factorisations."""

from oarlock.eager.functions.linalg.covariance import corrcoef, cov
from oarlock.eager.functions.linalg.norms import matrix_norm, norm, vector_norm
from oarlock.eager.functions.linalg.pivoting import lu, lu_solve, lu_unpack
from oarlock.eager.functions.linalg.products import cross, matmul, multi_dot, vecdot
from oarlock.eager.functions.linalg.reflections import householder_product, ormqr
from oarlock.eager.functions.linalg.singular_values import cond, lstsq, matrix_rank, pca_lowrank, svd_lowrank
from oarlock.eager.functions.linalg.solvers import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_exp,
    matrix_power,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    triangular_solve,
)
from oarlock.eager.functions.structure import diagonal, matrix_transpose

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "cond", "corrcoef", "cov", "cross", "det", "diagonal",
    "eig", "eigh", "eigvals", "eigvalsh", "householder_product", "inv", "lstsq", "lu", "lu_solve",
    "lu_unpack", "matmul", "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "multi_dot", "norm", "ormqr", "pca_lowrank", "pinv", "qr", "slogdet", "solve", "svd", "svd_lowrank",
    "svdvals", "triangular_solve", "vecdot", "vector_norm",
]  # fmt: skip
