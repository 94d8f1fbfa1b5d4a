"""The matrix product."""

from __future__ import annotations

from ..ir.symbolic import require
from ..ir.types import TensorType
from .batching import Examples, parted
from .elementwise import NUMBERS, common_dtype
from .movement import transpose
from .op import Op, Operand, OperandT
from .samples import Sample, extremes, mixed


def _infer(x: TensorType, y: TensorType) -> TensorType:
    error = lambda: ValueError(f"matmul: the shapes of {x} and {y} do not match")
    require(x.rank == y.rank >= 2, error)
    for a, b in zip((*x.shape[:-2], x.shape[-1]), y.shape[:-1]):
        require(a == b, error)
    return TensorType((*x.shape[:-1], y.shape[-1]), common_dtype("matmul", NUMBERS, x, y))


def swap_last(x: OperandT) -> OperandT:
    rank = len(x._dims)
    return transpose(x, perm=(*range(rank - 2), rank - 1, rank - 2))


def _batched(x: Examples, y: Examples) -> Operand:
    """With a shared operand it is one larger product. An entry's bits do not depend on the others."""
    rows = len(x.shape) - 2
    if not y.varies:
        return parted(matmul(x.merged(rows), y.tensor), x.count, x.shape[rows], rows)
    if x.varies or x.tensor.dtype.is_complex:  # whose two factors need not commute exactly
        return matmul(x.stacked, y.stacked)
    return swap_last(_batched(*(one._replace(tensor=swap_last(one.tensor)) for one in (y, x))))


matmul: Op = Op(
    "matmul",  # of operands with the same batch axes
    infer=_infer,
    kernel=lambda xp, x, y: xp.matmul(xp.ascontiguousarray(x), xp.ascontiguousarray(y)),
    portable=True,
    exact=False,
    vjp=(lambda grad, y: matmul(grad, swap_last(y)), lambda grad, x: matmul(swap_last(x), grad)),
    holomorphic=True,
    bilinear=True,
    batch=_batched,
    samples=[
        Sample(mixed(2, 3), mixed(3, 4)),
        Sample(mixed(2, 3, 2), mixed(2, 2, 1)),
        Sample(mixed(2, 0), mixed(0, 3)),
        Sample(mixed(0, 2), mixed(2, 3)),
        Sample(mixed(31, 300), mixed(300, 70), differentiable=False),
        Sample(extremes(3, 3), extremes(3, 3), differentiable=False),
    ],
)
