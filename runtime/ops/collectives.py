"""Ops that all ranks of a job run together. They are effects: every rank counts on the others to run them.

A gradient is that of the sum of all ranks' outputs, so every rank must run the same backward pass.
"""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from ..ir.symbolic import Shape, require
from ..ir.types import TensorType
from ..mpi import exchange
from ..mpi.placement import job_rank, job_size
from . import movement
from .op import Op, Operand
from .samples import Sample, mixed


def _infer_sum(x: TensorType, *, average: bool) -> TensorType:
    if average and not x.dtype.differentiable:
        raise TypeError(f"all_reduce: {x} has no average of its own dtype; cast it to a float first")
    return x


all_sum: Op = Op(
    "all_sum",
    infer=_infer_sum,
    kernel=lambda xp, x, *, average: exchange.all_reduce(xp, x, "avg" if average else "sum"),
    vjp=lambda grad, average: all_sum(grad, average=average),
    effect=True,
    portable=True,
    samples=[Sample(mixed(2, 3), average=False), Sample(mixed(), average=True)],
)


def _infer_fold(x: TensorType, *, how: str) -> TensorType:
    if x.dtype.is_complex and how != "prod":
        raise TypeError(f"all_reduce: {x} has no {how}, since complex numbers have no order")
    return x


all_fold = Op(
    "all_fold",  # `how` is "max", "min" or "prod"
    infer=_infer_fold,
    kernel=lambda xp, x, *, how: exchange.all_reduce(xp, x, how),
    effect=True,
    portable=True,
    samples=[Sample(mixed(2, 3), how="max")],
)


def _gather_vjp(grad: Operand, x_shape: Shape) -> Operand:
    own_row = (job_rank(), *movement.whole(x_shape))
    return movement.window(all_sum(grad, average=False), window=own_row)


all_gather = Op(
    "all_gather",  # a row for each rank
    infer=lambda x: TensorType((job_size(), *x.shape), x.dtype),
    kernel=exchange.all_gather,
    vjp=_gather_vjp,
    effect=True,
    portable=True,
    samples=[Sample(mixed(2, 3)), Sample(mixed())],
)


def _broadcast_vjp(grad: Operand, root: int) -> Operand:
    total = all_sum(grad, average=False)
    if job_rank() == root:
        return total
    return movement.connect(movement.zeros(grad, grad._dims), total)  # a higher order needs this rank too


broadcast = Op(
    "broadcast",
    infer=lambda x, *, root: x,
    kernel=exchange.broadcast,
    vjp=_broadcast_vjp,
    effect=True,
    portable=True,
    samples=[Sample(mixed(2, 3), root=0)],
)


def _infer_scatter(rows: TensorType, *, root: int) -> TensorType:
    rank, size = job_rank(), job_size()
    if rank == root:
        require(rows.shape[0] == size, lambda: ValueError(f"scatter: {rows} lacks a row for each rank"))
    return TensorType(rows.shape[1:], rows.dtype)


scatter = Op(
    "scatter_to_ranks",  # this rank's row of the root's operand
    infer=_infer_scatter,
    kernel=exchange.scatter,
    effect=True,
    portable=True,
    samples=[Sample(mixed(1, 3), root=0), Sample(mixed(1), root=0)],
)


def _wait(xp: ModuleType, token: Array) -> Array:
    exchange.barrier()
    return token.copy()


barrier = Op(
    "barrier", infer=lambda token: token, kernel=_wait, effect=True, portable=True, samples=[Sample(mixed(0))]
)
