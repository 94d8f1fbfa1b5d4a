"""Products, norms, solvers and factorisations. `__all__` lists those that are public at the top level."""

from .contractions import einsum, tensordot
from .norms import dist, norm
from .products import addmm, bmm, cross, dot, inner, kron, matmul, mm, mv, outer
from .solvers import cholesky, inverse

__all__ = [
    "addmm",
    "bmm",
    "cholesky",
    "cross",
    "dist",
    "dot",
    "einsum",
    "inner",
    "inverse",
    "kron",
    "matmul",
    "mm",
    "mv",
    "norm",
    "outer",
    "tensordot",
]
