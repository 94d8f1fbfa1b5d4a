"""What every normalisation is made of: a mean, the spread about it, and a shift and scaling in one step.

The statistics have the rank of the data, with 1 on the axes that they cover. The gradient rules read only the
data and these small tensors, and sum before they scale, so a backward pass is one sweep of sums and one of
elementwise arithmetic.
"""

from __future__ import annotations

import math

from ..ir.symbolic import Shape, greatest, require, same
from ..ir.types import TensorType
from . import reductions
from .arithmetic import scalar, square
from .elementwise import FLOATS, broadcast, broadcast_shapes, common_dtype
from .op import Batching, Op, Operand, OperandT
from .reductions import sum_to
from .samples import Sample, extremes, mixed


def _total(x: OperandT, shape: Shape) -> OperandT:
    """Like `sum_to`, but the axes after the channels go as one long run."""
    rank = len(x._dims)
    if len(shape) == rank > 3 and all(same(size, 1) for size in shape[2:]):
        x = reductions.sum(x, axes=(2, rank), keep=True)
    return sum_to(x, shape)


def _count(x: OperandT, shape: Shape) -> OperandT:
    """How many elements share one statistic; at least 1, so that empty data has statistics of 0."""
    sizes = (size // greatest(kept, 1) for size, kept in zip(x._dims, shape) if not same(size, kept))
    return scalar(x, greatest(math.prod(sizes), 1))


def mean_to(x: OperandT, shape: Shape) -> OperandT:
    """The mean over the axes where `shape` has 1."""
    return _total(x, shape) / _count(x, shape)


def _infer_spread(x: TensorType, centre: TensorType) -> TensorType:
    error = lambda: ValueError(f"spread: {centre} is not the shape of a statistic of {x}")
    require(x.rank == centre.rank, error)
    for size, kept in zip(x.shape, centre.shape):
        require((size == kept) | (kept == 1), error)
    return TensorType(centre.shape, common_dtype("spread", FLOATS, x, centre))


def _scaled(x: Operand, centre: Operand, scale: Operand) -> Operand:
    return standardize(x, centre, scale, scalar(x, -0.0))


spread = Op(
    "spread",  # the mean of `(x - centre) ** 2`
    infer=_infer_spread,
    expand=lambda x, centre: mean_to(square(x - centre), centre._dims),
    vjp=(
        lambda grad, x, centre: _scaled(x, centre, (grad + grad) / _count(x, centre._dims)),
        lambda grad, x, centre: (grad + grad) * (centre - mean_to(x, centre._dims)),
    ),
    batch=Batching.EXPANDED,
    samples=[
        Sample(mixed(2, 3, 2, 2), mixed(1, 3, 1, 1)),
        Sample(mixed(2, 5), mixed(2, 1)),
        Sample(mixed(0, 3), mixed(0, 1)),
    ],
)


def _centre_vjp(grad: Operand, scale: Operand, centre_shape: Shape) -> Operand:
    return -(_total(grad, broadcast_shapes([centre_shape, scale._dims], AssertionError)) * scale)


standardize = Op(
    "standardize",
    infer=lambda x, centre, scale, shift: TensorType(
        broadcast("standardize", x, centre, scale, shift),
        common_dtype("standardize", FLOATS, x, centre, scale, shift),
    ),
    emit=lambda b, x, centre, scale, shift: (x - centre) * scale + shift,
    cost=3,
    vjp=(
        lambda grad, scale: grad * scale,
        _centre_vjp,
        lambda grad, x, centre, scale_shape: _total(_scaled(x, centre, grad), scale_shape),
        lambda grad, shift_shape: _total(grad, shift_shape),
    ),
    samples=[
        Sample(mixed(2, 3, 2, 2), mixed(1, 3, 1, 1), mixed(1, 3, 1, 1), mixed(1, 3, 1, 1)),
        Sample(mixed(2, 2, 3), mixed(2, 1, 1), mixed(2, 2, 1), mixed()),
        Sample(extremes(9, 1), mixed(), extremes(), mixed(), differentiable=False),
    ],
)
