"""Products, norms, distances, histograms, solvers and factorisations.

`__all__` lists those that are public at the top level.
"""

from .contractions import einsum, tensordot
from .distances import cdist, pdist
from .histograms import histogram, histogram_bin_edges, histogramdd
from .norms import dist, norm, renorm, renorm_
from .products import (
    addmm,
    addmm_,
    baddbmm,
    baddbmm_,
    bmm,
    cross,
    dot,
    ger,
    inner,
    kron,
    matmul,
    mm,
    mv,
    outer,
    vecdot,
)
from .solvers import cholesky, inverse

__all__ = [
    "addmm", "addmm_", "baddbmm", "baddbmm_", "bmm", "cdist", "cholesky", "cross", "dist", "dot", "einsum",
    "ger", "histogram", "histogram_bin_edges", "histogramdd", "inner", "inverse", "kron", "matmul", "mm",
    "mv", "norm", "outer", "pdist", "renorm", "renorm_", "tensordot", "vecdot",
]  # fmt: skip
