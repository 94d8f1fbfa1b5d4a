"""Norms, linear systems and factorisations."""

from oarlock.eager.functions.linalg.norms import matrix_norm, norm, vector_norm
from oarlock.eager.functions.linalg.products import cross, matmul, multi_dot
from oarlock.eager.functions.linalg.solvers import (
    cholesky,
    cholesky_solve,
    det,
    eigh,
    eigvalsh,
    inv,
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
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "triangular_solve",
    "vector_norm",
]
