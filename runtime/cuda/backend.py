"""The kernels that a plan for a GPU is made of, and how each op runs there."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..dtypes import float32
from ..ir.graph import Node
from ..ir.types import TensorType
from ..ops import arithmetic, convolution, indexed, movement, pooling, products, searching, solvers, sources
from ..ops.op import Op
from ..ops.reductions import REDUCERS
from ..ops.scans import SCANS
from ..plan.loops import Fused
from ..plan.plan import Backend, Plan
from ..plan.views import View
from . import libraries
from .kernels import loops
from .kernels.copies import plan_copy
from .kernels.pooling import pool
from .kernels.products import convolve, convolve_transposed, correlate, matmul, matmul_and_loop
from .kernels.rows import put, take
from .kernels.scans import scan
from .kernels.searching import searchsorted
from .kernels.solvers import MOST_UNKNOWNS, solve

# In the place of the plans that launch a processor's own kernels.
_PLANS: dict[Op, Callable[..., None]] = {
    indexed.take: take,
    indexed.put: put,
    products.matmul: matmul,
    convolution.convolve: convolve,
    convolution.convolve_transposed: convolve_transposed,
    convolution.correlate: correlate,
    pooling.pool_sum: partial(pool, "sum"),
    pooling.pool_max: partial(pool, "max"),
    pooling.pool_argmax: partial(pool, "argmax"),
    pooling.pool_pick: partial(pool, "pick"),
    pooling.pool_route: partial(pool, "route"),
    searching.searchsorted: searchsorted,
    solvers.solve: solve,
    **{op: partial(scan, how) for op, how in SCANS.items()},
}
# As on the processor, these work on halves as float32, and round once.
_WIDENED = {
    *SCANS,
    indexed.put,
    pooling.pool_sum,
    pooling.pool_max,
    pooling.pool_argmax,
    pooling.pool_pick,
    pooling.pool_route,
}
# Their own plans use nothing but loops and copies.
_MOVERS = {movement.embed, movement.update, movement.expand, movement.concat, sources.full, sources.iota}


class Route(enum.Enum):
    """How an op runs on a GPU."""

    GENERATED = enum.auto()  # generated kernels, cuBLAS, or a view; only these can be part of a stretch
    CUPY = enum.auto()  # the op's `kernel`, given CuPy, or its form in `libraries`
    HOST = enum.auto()  # the operands are copied to the host, and the result is copied back


def _is_generated(op: Op, types: Sequence[TensorType]) -> bool:
    if any(t.dtype.is_complex for t in types):
        return False
    if op is solvers.solve:
        unknowns = types[0].shape[-1]
        return type(unknowns) is int and 0 < unknowns <= MOST_UNKNOWNS
    return bool(op.emit or op.view or op.expand or op in _PLANS or op in _MOVERS or op in REDUCERS)


def route(op: Op, types: Sequence[TensorType]) -> Route:
    """`types` are those of the operands, then that of the result."""
    if _is_generated(op, types):
        return Route.GENERATED
    if op is arithmetic.cast and types[-1].dtype.is_integer:  # its kernel saturates in the processor's code
        return Route.HOST
    is_portable = op.kernel and (op.portable or op in _MOVERS)
    return Route.CUPY if is_portable or libraries.takes(op, types) else Route.HOST


def has_plan(op: Op) -> bool:
    """Any other generated op is a view or a composite."""
    return op.plan is not None or op in _PLANS


def visits_host(node: Node) -> bool:
    """Whether this node of a graph works on a GPU's tensors by copying them to the host and back."""
    if (
        not isinstance(node.op, Op)
        or node.op is movement.transfer
        or not node.result.type.device.is_gpu_place()
    ):
        return False
    return route(node.op, [value.type for value in (*node.inputs, node.result)]) is Route.HOST


class Graphics(Backend):
    target = None
    loop, copy = staticmethod(loops.plan_fused), staticmethod(plan_copy)

    def op_and_loop(self, plan: Plan, op: Any, out: View, views: Sequence[View], fused: Fused) -> bool:
        x, y = views
        return matmul_and_loop(plan, out, x, y, fused)

    def op(self, plan: Plan, op: Any, out: View, views: Sequence[View], attrs: dict[str, Any]) -> None:
        if op not in _WIDENED:
            _PLANS.get(op, op.plan)(plan, out, *views, **attrs)
            return
        wide = [plan.empty(view.shape, float32) if view.dtype.is_half else view for view in (out, *views)]
        for target, view in zip(wide[1:], views):
            if target is not view:
                plan.copy(target, view)
        _PLANS[op](plan, *wide, **attrs)
        if wide[0] is not out:
            plan.copy(out, wide[0])
