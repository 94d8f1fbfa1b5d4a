"""The diagonals and triangles of matrices, in ops, for tensor functions and gradient rules alike."""

from __future__ import annotations

from ..ir.symbolic import Size
from .arithmetic import equal, keep_where, less_equal, scalar, subtract
from .op import Operand
from .sources import iota


def diagonal_numbers(x: Operand) -> Operand:
    """For each entry of the matrices in `x`, its column minus its row."""
    rows, columns = x._dims[-2:]
    return subtract(iota.like(x, shape=(columns,)), iota.like(x, shape=(rows, 1)))


def on_diagonal(x: Operand, offset: Size = 0) -> Operand:
    """A mask for the matrices in `x`."""
    numbers = diagonal_numbers(x)
    return equal(numbers, scalar(numbers, offset))


def triangle(x: Operand, upper: bool, offset: Size = 0) -> Operand:
    """The entries from diagonal number `offset` upwards or downwards, and zeros elsewhere."""
    numbers = diagonal_numbers(x)
    edge = scalar(numbers, offset)
    return keep_where(less_equal(edge, numbers) if upper else less_equal(numbers, edge), x)
