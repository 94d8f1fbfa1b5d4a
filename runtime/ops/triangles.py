"""The diagonals and triangles of matrices, in ops, for tensor functions and gradient rules alike."""

from __future__ import annotations

from ..ir.symbolic import Size
from .arithmetic import equal, keep_where, less_equal, scalar, subtract
from .op import OperandT
from .sources import iota


def diagonal_numbers(x: OperandT) -> OperandT:
    """For each entry of the matrices in `x`, its column minus its row."""
    rows, columns = x._dims[-2:]
    return subtract(iota.like(x, shape=(columns,)), iota.like(x, shape=(rows, 1)))


def on_diagonal(x: OperandT, offset: Size = 0) -> OperandT:
    """A mask for the matrices in `x`."""
    numbers = diagonal_numbers(x)
    return equal(numbers, scalar(numbers, offset))


def triangle(x: OperandT, upper: bool, offset: Size = 0) -> OperandT:
    """The entries from diagonal number `offset` upwards or downwards, and zeros elsewhere."""
    numbers = diagonal_numbers(x)
    edge = scalar(numbers, offset)
    return keep_where(less_equal(edge, numbers) if upper else less_equal(numbers, edge), x)
