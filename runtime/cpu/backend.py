"""The CPU's table of kernels, and which ops have machine code there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ..ir.types import TensorType
from ..ops import (
    boxes,
    convolution,
    factorizations,
    fourier,
    gradients,
    indexed,
    movement,
    pivoting,
    pooling,
    products,
    reductions,
    searching,
    solvers,
    sources,
)
from ..ops.op import Op
from ..ops.scans import SCANS
from ..plan.plan import Backend, OpKernels, Plan
from ..plan.views import View
from ..schedule.small_matrices import SMALL_MATRICES
from .kernels.bisection import searchsorted
from .kernels.complex_products import complex_matmul
from .kernels.convolution import (
    convolution_order,
    convolve,
    convolve_and_loop,
    convolve_transposed,
    correlate,
)
from .kernels.copies import plan_copy
from .kernels.fourier import fft, irfft, rfft
from .kernels.linalg import groups
from .kernels.linalg import plans as linalg
from .kernels.loops import plan_fused
from .kernels.matmul import matmul, matmul_and_loop
from .kernels.pooling import pool
from .kernels.rows import put, take
from .kernels.scans import scan
from .kernels.sorting import argsort, argsort_part
from .kernels.suppression import suppress
from .target import Target


def _any_matmul(plan: Plan, out: View, x: View, y: View) -> None:
    (complex_matmul if out.dtype.is_complex else matmul)(plan, out, x, y)


KERNELS: dict[Op, OpKernels] = {
    **SMALL_MATRICES,  # those that come again below take any size
    indexed.take: OpKernels(take),
    indexed.put: OpKernels(put),
    searching.argsort: OpKernels(argsort),
    searching.argsort_part: OpKernels(argsort_part),
    searching.searchsorted: OpKernels(searchsorted),
    boxes.suppress: OpKernels(suppress),
    products.matmul: OpKernels(_any_matmul, matmul_and_loop),
    convolution.convolve: OpKernels(convolve, convolve_and_loop, order=convolution_order),
    convolution.convolve_transposed: OpKernels(convolve_transposed),
    convolution.correlate: OpKernels(correlate),
    pooling.pool_sum: OpKernels(partial(pool, "sum")),
    pooling.pool_max: OpKernels(partial(pool, "max")),
    pooling.pool_argmax: OpKernels(partial(pool, "argmax")),
    pooling.pool_pick: OpKernels(partial(pool, "pick")),
    pooling.pool_route: OpKernels(partial(pool, "route")),
    solvers.solve: OpKernels(linalg.solve),
    solvers.solve_transposed: OpKernels(partial(linalg.solve, transposed=True)),
    solvers.inverse: OpKernels(linalg.solve),
    solvers.triangular_solve: OpKernels(linalg.triangular_solve),
    solvers.det: OpKernels(partial(linalg.determinant, as_logarithm=False)),
    solvers.slogdet: OpKernels(partial(linalg.determinant, as_logarithm=True)),
    pivoting.lu: OpKernels(linalg.lu, takes=linalg.is_square),
    factorizations.cholesky: OpKernels(linalg.cholesky),
    fourier.fft: OpKernels(fft, fixes_axis=True),
    fourier.rfft: OpKernels(rfft, fixes_axis=True),
    fourier.irfft: OpKernels(irfft, fixes_axis=True),
    **{op: OpKernels(partial(scan, how)) for op, how in SCANS.items()},
}
# The ops with a plan or kernels that serve complex numbers too.
_ALSO_COMPLEX = {
    fourier.fft,
    fourier.rfft,
    fourier.irfft,
    products.matmul,
    reductions.sum,
    sources.full,
    movement.concat,
    movement.embed,
    movement.update,
    gradients.add_to_window,
}


class CpuBackend(Backend):
    kernels = KERNELS
    has_cheap_boxes = True
    loop, copy = staticmethod(plan_fused), staticmethod(plan_copy)
    each_matrix = staticmethod(groups.launch)

    def __init__(self, target: Target) -> None:
        self.target = target


def can_be_native(op: Op) -> bool:
    """Whether `op` has machine code for any dtype. Otherwise it has only its NumPy `kernel`."""
    return CpuBackend.has_plan(op) or op.view is not None or op.expand is not None


def takes_complex(op: Op) -> bool:
    """Whether the machine code of `op`, if it has any, serves complex numbers too."""
    return op in _ALSO_COMPLEX or any((op.emit_complex, op.view, op.expand))


def is_native(op: Op, types: Sequence[TensorType], attrs: Mapping[str, Any]) -> bool:
    """Whether there is machine code for `op`. `types` are those of the operands, then those of the results."""
    if op in KERNELS and not KERNELS[op].takes(types):
        return False
    if (
        op in KERNELS
        and KERNELS[op].fixes_axis
        and any(type(t.shape[attrs["axis"]]) is not int for t in types)
    ):
        return False
    if any(t.dtype.is_complex for t in types) and not takes_complex(op):
        return False
    return can_be_native(op)
