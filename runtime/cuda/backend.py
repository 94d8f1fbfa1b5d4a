"""The kernels that a plan for a GPU is made of, and how each op runs there."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..dtypes import DType, float32
from ..fusion.loops import Fused
from ..fusion.plan import Backend, Plan
from ..fusion.views import View
from ..ir.graph import Node
from ..ir.symbolic import Sym, freeze
from ..ir.types import TensorType
from ..ops import arithmetic, convolution, indexed, movement, pooling, products, sources
from ..ops.op import Op
from ..ops.reductions import REDUCERS
from ..ops.scans import SCANS
from .kernels import loops
from .kernels.pooling import pool
from .kernels.products import convolve, convolve_transposed, correlate, matmul
from .kernels.rows import put, take
from .kernels.scans import scan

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
    **{op: partial(scan, *how) for op, how in SCANS.items()},
}
# Their own plans use nothing but loops and copies.
_MOVERS = {movement.embed, movement.update, movement.expand, movement.concat, sources.full, sources.iota}


class Route(enum.Enum):
    """How an op runs on a GPU."""

    GENERATED = enum.auto()  # generated kernels, cuBLAS, or a view; only these can be part of a stretch
    CUPY = enum.auto()  # the op's `kernel`, given CuPy
    HOST = enum.auto()  # the operands are copied to the host, and the result is copied back


def route(op: Op, types: Iterable[TensorType]) -> Route:
    """`types` are those of the operands, then that of the result."""
    dtypes = [t.dtype for t in types]
    is_complex = any(dtype.is_complex for dtype in dtypes)
    if not is_complex and (
        op.emit or op.view or op.expand or op in _PLANS or op in _MOVERS or op in REDUCERS
    ):
        return Route.GENERATED
    if op is arithmetic.cast and dtypes[-1].is_integer:  # its kernel saturates in the processor's code
        return Route.HOST
    return Route.CUPY if op.kernel and (op.portable or op in _MOVERS) else Route.HOST


def visits_host(node: Node) -> bool:
    """Whether this node of a graph works on a GPU's tensors by copying them to the host and back."""
    if (
        not isinstance(node.op, Op)
        or node.op is movement.transfer
        or not node.result.type.device.is_gpu_place()
    ):
        return False
    return route(node.op, (value.type for value in (*node.inputs, node.result))) is Route.HOST


class Graphics(Backend):
    """`numbers` are what the plan's kernels read from the run's header, from its second word on."""

    target = None
    copy = staticmethod(loops.plan_copy)

    def __init__(self) -> None:
        self.numbers: list[tuple[Sym, DType]] = []
        self._places: dict[Any, int] = {}

    def _place_of(self, number: Sym, dtype: DType) -> int:
        key = freeze(number), dtype
        if key not in self._places:
            self.numbers.append((number, dtype))
            self._places[key] = len(self.numbers)
        return self._places[key]

    def loop(self, plan: Plan, fused: Fused) -> None:
        loops.plan_fused(plan, fused, self._place_of)

    def op(self, plan: Plan, op: Any, out: View, views: Sequence[View], attrs: dict[str, Any]) -> None:
        if op is indexed.take or op not in _PLANS:
            _PLANS.get(op, op.plan)(plan, out, *views, **attrs)
            return
        # As on the processor, halves are worked on as float32 and rounded once.
        wide = [plan.empty(view.shape, float32) if view.dtype.is_half else view for view in (out, *views)]
        for target, view in zip(wide[1:], views):
            if target is not view:
                plan.copy(target, view)
        _PLANS[op](plan, *wide, **attrs)
        if wide[0] is not out:
            plan.copy(out, wide[0])
