"""What a graph knows of a value before it runs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import final

from ..devices import CPU, Place
from ..dtypes import DType
from .symbolic import Shape, Size


def shape_text(shape: Iterable[object]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@final
class TensorType:
    """A shape, a dtype and a device. In a shape rule's result, `None` is a size that depends on the data.

    Shape rules leave the device out: `Builder.apply` gives it.
    """

    __slots__ = ("shape", "dtype", "device")

    def __init__(self, shape: tuple[Size | None, ...], dtype: DType, device: Place = CPU) -> None:
        self.shape: Shape = shape  # type: ignore[assignment]  # no tensor in a graph has a size of None
        self.dtype, self.device = dtype, device

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(shape, self.dtype, self.device)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return self.text(self.shape)

    def text(self, sizes: Iterable[object]) -> str:
        """With `sizes` shown for its own."""
        text = self.dtype.label + shape_text(sizes)
        return text if self.device is CPU else f"{text}@{self.device.name}"


@final
@dataclass(frozen=True, repr=False)
class ScalarType:
    """A Python `int`, `float` or `bool`."""

    kind: type
    nonnegative: bool = False

    def __repr__(self) -> str:
        return self.kind.__name__


@final
@dataclass(frozen=True, repr=False)
class ListType:
    """An immutable list. The sizes of tensors in it are not part of its type: they travel as numbers."""

    item: Type

    def __repr__(self) -> str:
        return f"list<{self.item}>"


@final
@dataclass(frozen=True, repr=False)
class HandleType:
    """A value with no structure for the graph to see."""

    name: str

    def __repr__(self) -> str:
        return self.name


Type = TensorType | ScalarType | ListType | HandleType

INT, FLOAT, BOOL = ScalarType(int), ScalarType(float), ScalarType(bool)
SIZE = ScalarType(int, nonnegative=True)
OBJECT = HandleType("object")  # any Python object; exists only at host level
# A running gradient sum; exists only in native code. Graphs print it, and its instructions, by the short name "cell".
ACCUMULATOR = HandleType("cell")


def element_type(kind: Type) -> Type:
    """The type of a list's items. Any other type stays as it is."""
    return element_type(kind.item) if type(kind) is ListType else kind


def compatible(a: Type, b: Type) -> bool:
    """Whether two types can describe the same value."""
    if a is b:
        return True
    if type(a) is ScalarType:
        return type(b) is ScalarType and a.kind is b.kind
    if type(a) is TensorType:
        if type(b) is not TensorType or a.dtype is not b.dtype or a.rank != b.rank:
            return False
        return not any(type(m) is int and type(n) is int and m != n for m, n in zip(a.shape, b.shape))
    if type(a) is ListType:
        return type(b) is ListType and compatible(a.item, b.item)
    return a == b


def fits_list(item: Type, items: ListType) -> bool:
    """Whether such a list can hold such an item."""
    if type(item) is TensorType and type(items.item) is TensorType:
        return item.dtype is items.item.dtype and item.rank == items.item.rank
    return compatible(item, items.item)


def number_type(dtype: DType) -> ScalarType:
    """Of the Python number that an element of a real tensor becomes."""
    if dtype.is_bool:
        return BOOL
    return INT if dtype.is_integer else FLOAT
