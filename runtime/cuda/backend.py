"""The GPU's table of kernels, and how each op runs there."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import partial

from ..cpu.backend import takes_complex
from ..ir.graph import Node
from ..ir.types import TensorType
from ..ops import convolution, indexed, movement, pooling, products, searching
from ..ops.op import Op
from ..ops.scans import SCANS
from ..plan.plan import Backend, OpKernels, widened
from ..schedule.small_matrices import SMALL_MATRICES
from . import libraries
from .kernels.copies import plan_copy
from .kernels.loops import plan_fused
from .kernels.matrices import each_matrix
from .kernels.pooling import pool
from .kernels.products import convolve, convolve_transposed, correlate, matmul, matmul_and_loop
from .kernels.rows import put, take
from .kernels.scans import scan
from .kernels.searching import searchsorted

KERNELS: dict[Op, OpKernels] = {
    indexed.take: OpKernels(take),
    indexed.put: OpKernels(widened(put)),
    products.matmul: OpKernels(matmul, matmul_and_loop),
    convolution.convolve: OpKernels(convolve),
    convolution.convolve_transposed: OpKernels(convolve_transposed),
    convolution.correlate: OpKernels(correlate),
    pooling.pool_sum: OpKernels(widened(partial(pool, "sum"))),
    pooling.pool_max: OpKernels(widened(partial(pool, "max"))),
    pooling.pool_argmax: OpKernels(widened(partial(pool, "argmax"))),
    pooling.pool_pick: OpKernels(widened(partial(pool, "pick"))),
    pooling.pool_route: OpKernels(widened(partial(pool, "route"))),
    searching.searchsorted: OpKernels(searchsorted),
    **SMALL_MATRICES,
    **{op: OpKernels(widened(partial(scan, how))) for op, how in SCANS.items()},
}


class CudaBackend(Backend):
    kernels, target = KERNELS, None
    loop, copy = staticmethod(plan_fused), staticmethod(plan_copy)
    each_matrix = staticmethod(each_matrix)


def is_native(op: Op, types: Sequence[TensorType]) -> bool:
    """Whether there is generated code for `op`. `types` are those of the operands, then those of the results."""
    if op in KERNELS and not KERNELS[op].takes(types):
        return False
    if any(t.dtype.is_complex for t in types) and not (
        takes_complex(op) or op in (indexed.take, indexed.put)
    ):
        return False
    return CudaBackend.has_plan(op) or op.view is not None or op.expand is not None


class Route(enum.Enum):
    """How an op runs on a GPU."""

    GENERATED = enum.auto()  # generated kernels, cuBLAS, or a view; only these can be part of a replay
    CUPY = enum.auto()  # the op's `kernel`, given CuPy, or its form in `libraries`
    HOST = enum.auto()  # the operands are copied to the host, and the result is copied back


def route(op: Op, types: Sequence[TensorType]) -> Route:
    """`types` are those of the operands, then those of the results."""
    if is_native(op, types):
        return Route.GENERATED
    is_portable = op.kernel is not None and op.portable
    return Route.CUPY if is_portable or libraries.takes(op, types) else Route.HOST


def visits_host(node: Node) -> bool:
    """Whether this node of a graph works on a GPU's tensors by copying them to the host and back."""
    if (
        not isinstance(node.op, Op)
        or node.op is movement.transfer
        or not node.tensors[0].tensor_type.device.is_gpu_place()
    ):
        return False
    return route(node.op, [value.tensor_type for value in (*node.inputs, *node.tensors)]) is Route.HOST
