"""What the rules by which ops take many examples at once are written with."""

from __future__ import annotations

from typing import NamedTuple

from ..ir.symbolic import Shape, Size
from .movement import expand, reshape, transpose
from .op import Operand, OperandT


class Examples(NamedTuple):
    """An operand for `count` examples. If it `varies`, they lie along the first axis of `tensor`."""

    tensor: Operand
    varies: bool
    count: Size  # type: ignore[assignment]

    @property
    def shape(self) -> Shape:
        """Of one example."""
        return self.tensor._dims[self.varies :]

    @property
    def stacked(self) -> Operand:
        return self.tensor if self.varies else expand(self.tensor, shape=(self.count, *self.shape))

    def merged(self, axis: int = 0) -> Operand:
        """The examples end to end along one of their own axes."""
        shape = self.shape
        joined = (*shape[:axis], self.count * shape[axis], *shape[axis + 1 :])
        return reshape(moved(self.stacked, 0, axis), shape=joined)


def moved(x: OperandT, source: int, target: int) -> OperandT:
    """`x` with one axis in another place."""
    if source == target:
        return x
    perm = [axis for axis in range(len(x._dims)) if axis != source]
    perm.insert(target, source)
    return transpose(x, perm=tuple(perm))


def parted(x: OperandT, count: Size, size: Size, axis: int = 0) -> OperandT:
    """Undoes `Examples.merged`, for examples that have this `size` along `axis`."""
    return moved(reshape(x, shape=(*x._dims[:axis], count, size, *x._dims[axis + 1 :])), axis, 0)
