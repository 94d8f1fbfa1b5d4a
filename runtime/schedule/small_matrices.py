"""The entries that every back end's table of kernels has for small matrices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ..ops import factorizations, solvers
from ..ops.op import Op
from ..plan.plan import OpKernels
from ..plan.small_matrices import plans

_PLANS: dict[Op, Callable[..., None]] = {
    solvers.solve: plans.solve,
    solvers.solve_transposed: partial(plans.solve, transposed=True),
    solvers.inverse: plans.solve,
    solvers.triangular_solve: plans.triangular_solve,
    solvers.det: partial(plans.determinant, as_logarithm=False),
    solvers.slogdet: partial(plans.determinant, as_logarithm=True),
    factorizations.cholesky: plans.cholesky,
    factorizations.qr: plans.qr,
    factorizations.eigh_any_signs: plans.eigh,
    factorizations.svd_any_signs: plans.svd,
    factorizations.eigvalsh: plans.eigvalsh,
    factorizations.svdvals: plans.svdvals,
}
SMALL_MATRICES: dict[Op, OpKernels] = {
    **{op: OpKernels(plan, takes=plans.is_small) for op, plan in _PLANS.items()},
    solvers.cofactors: OpKernels(plans.cofactors, takes=partial(plans.is_small, most=5)),
}
