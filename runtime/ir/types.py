"""What a graph knows of a value before it runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ..devices import CPU, Place
from ..dtypes import DType
from .symbolic import Shape, Size


def shape_text(shape: Iterable[Size]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


class TensorType:
    """A shape, a dtype and a device. In a shape rule's result, `None` is a size that depends on the data.

    Shape rules leave the device out: `Builder.apply` gives it.
    """

    __slots__ = ("shape", "dtype", "device")

    def __init__(self, shape: Shape, dtype: DType, device: Place = CPU) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(shape, self.dtype, self.device)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return self.dtype.label + shape_text(self.shape) + f"@{self.device.name}" * (self.device is not CPU)


@dataclass(frozen=True, repr=False)
class ScalarType:
    """A Python `int`, `float` or `bool`."""

    kind: type
    nonnegative: bool = False

    def __repr__(self) -> str:
        return self.kind.__name__


@dataclass(frozen=True, repr=False)
class ListType:
    """An immutable list. The sizes of tensors in it are not part of its type: they travel as numbers."""

    item: TensorType | ScalarType | ListType | HandleType

    def __repr__(self) -> str:
        return f"list<{self.item}>"


@dataclass(frozen=True, repr=False)
class HandleType:
    """A value with no structure for the graph to see."""

    name: str

    def __repr__(self) -> str:
        return self.name


INT, FLOAT, BOOL = ScalarType(int), ScalarType(float), ScalarType(bool)
SIZE = ScalarType(int, nonnegative=True)
OBJECT = HandleType("object")  # any Python object; exists only at host level
# A running gradient sum; exists only in native code. Graphs print it, and its instructions, by the short name "cell".
ACCUMULATOR = HandleType("cell")
