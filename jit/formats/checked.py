"""Builds a graph in which every tensor has the shape that its type says, whatever a file claims.

Native code checks none of what capture makes sure of. So each such claim is proved here, or becomes a check that
raises when the graph runs. By induction, sizes are never negative, windows lie inside their tensors, no list is
read past its end, and no value is undefined.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeGuard

from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int, Number, Shape, Sym, greatest, is_number, kind_of
from oarlock.runtime.ir.types import SIZE, ListType, ScalarType, TensorType
from oarlock.runtime.ops import movement, sources
from oarlock.runtime.ops.op import Op

from ..execution.aliasing import is_inside
from .vocabulary import MOST_AXES, MOST_ELEMENTS


class Carried(NamedTuple):
    """In a declared shape: the size that the same branch or loop carries at this place."""

    place: int


@dataclass(frozen=True)
class Stack:
    """A list with what is needed to check its uses: its length, and for each axis a list of its items' sizes."""

    items: Value
    length: Int
    sizes: tuple[Value, ...]


# What a value of the file is while its graph is built: a number, plain or symbolic, a tensor or a list.
Image = Number | Value | Stack
# A type in a file. The sizes of a tensor may also be `Carried`, or None for whatever arrives.
Declared = TensorType | ScalarType | ListType


def is_tensor(image: object) -> TypeGuard[Value]:
    return type(image) is Value


def _rank(kind: ListType) -> int:
    return kind.item.rank if isinstance(kind.item, TensorType) else 0


class CheckedBuilder(Builder):
    misfit: Exception = ValueError("sizes do not fit")

    def check(self, test: Bool, error: Exception | None) -> None:
        """No check is silent, since a NumPy kernel may accept what its shape rule does not."""
        super().check(test, error or self.misfit)

    def ensure(self, test: Number, problem: str, kind: type[Exception] = ValueError) -> None:
        if type(test) is Sym:
            self.check(test, kind(problem))
        elif not test:
            raise Malformed(problem)

    def sound(self, shape: Shape) -> Shape:
        self.ensure(len(shape) <= MOST_AXES, f"a tensor has more than {MOST_AXES} axes")
        for size in shape:
            self.ensure(size >= 0, "a size is negative")
        elements = math.prod(greatest(size, 1) for size in shape)
        self.ensure(elements <= MOST_ELEMENTS, f"a tensor has more than {MOST_ELEMENTS} elements")
        return shape

    def op(
        self, op: Op, inputs: Sequence[Value], attrs: dict[str, Any], recorded: bool = False
    ) -> list[Image]:
        """The op's tensors, then each of their sizes that depends on the data."""
        types = [value.tensor_type for value in inputs]
        kind = IndexError if "window" in attrs else ValueError
        self.misfit = kind(f"{op.name}: the sizes of its operands do not fit")
        if "shape" in attrs:
            self.sound(attrs["shape"])
        if "window" in attrs:
            self._inside(attrs["window"], attrs["shape"] if op is movement.embed else types[0].shape)
        try:
            inferred = op.infer_all(*types, **attrs)
        except (ValueError, TypeError, IndexError) as error:
            raise Malformed(str(error)) from None
        for result_type in inferred:
            self.sound(tuple(size for size in result_type.shape if size is not None))
        tensors = self.apply_all(op, inputs, attrs, recorded)
        assert tensors[0].producer is not None
        return [*tensors, *map(Sym.of, tensors[0].producer.results[len(tensors) :])]

    def _inside(self, window: movement.Window, shape: Shape) -> None:
        for entry, room in zip(window, shape):
            self.ensure(is_inside(entry, room), "a slice leaves its tensor", IndexError)

    def zeros(self, shape: Shape, dtype: DType) -> Value:
        (zeros,) = self.op(sources.full, [], {"shape": shape, "value": 0, "dtype": dtype})
        assert is_tensor(zeros)
        return zeros

    def fit(self, image: Image | None, kind: TensorType) -> Value:
        """A tensor, once it is sure to be of this type. A size of None is any."""
        if not is_tensor(image) or (image.tensor_type.dtype, image.tensor_type.rank) != (
            kind.dtype,
            kind.rank,
        ):
            raise Malformed(f"{getattr(image, 'type', 'a value')} is given where {kind} is declared")
        for size, declared in zip(image.tensor_type.shape, kind.shape):
            if declared is not None:
                self.ensure(size == declared, "a tensor does not have its declared shape")
        return image

    def fit_number(self, image: Image | None, kind: ScalarType) -> Value:
        if not is_number(image) or kind_of(image) is not kind.kind:
            raise Malformed(f"another value is given where {kind} is declared")
        if kind.nonnegative:
            self.ensure(image >= 0, "a size is negative")
        return self.number(image)

    # Where paths meet

    def arrivals(self, declared: Sequence[Declared]) -> tuple[list[Value], list[Image]]:
        """New values for a branch's results or a loop's params, and the images that they make up."""
        numbers = {at: Value(kind) for at, kind in enumerate(declared) if isinstance(kind, ScalarType)}
        values: list[Value] = []
        images: list[Image] = []
        for at, kind in enumerate(declared):
            if isinstance(kind, ScalarType):
                values.append(numbers[at])
                images.append(Sym.of(numbers[at]))
            elif isinstance(kind, ListType):
                items, length = Value(kind), Value(SIZE)
                sizes = tuple(Value(ListType(SIZE)) for _ in range(_rank(kind)))
                values += [items, length, *sizes]
                images.append(Stack(items, Sym.of(length), sizes))
            else:
                opened = {axis: Value(SIZE) for axis, size in enumerate(kind.shape) if size is None}
                shape = _resolved(kind.shape, {at: Sym.of(value) for at, value in numbers.items()})
                shape = tuple(Sym.of(opened[axis]) if n is None else n for axis, n in enumerate(shape))
                tensor = Value(TensorType(shape, kind.dtype))
                values += [*opened.values(), tensor]
                images.append(tensor)
        return values, images

    def departures(self, declared: Sequence[Declared], images: Sequence[Image | None]) -> list[Value]:
        """What a path gives for `arrivals`. For None, which it has no value for, it gives zeros."""
        numbers, fitted = {}, {}
        for at, (kind, image) in enumerate(zip(declared, images)):
            if isinstance(kind, ScalarType):
                numbers[at] = kind.kind() if image is None else image
                fitted[at] = self.fit_number(numbers[at], kind)
        values = []
        for at, (kind, image) in enumerate(zip(declared, images)):
            if isinstance(kind, ScalarType):
                values.append(fitted[at])
            elif isinstance(kind, ListType):
                stack = self.new_list(kind) if image is None else image
                if type(stack) is not Stack or repr(stack.items.type) != repr(kind):
                    raise Malformed(f"another value is given where {kind} is declared")
                self.ensure(
                    not getattr(kind.item, "nonnegative", False) or stack.items.type == kind,
                    "a size may be negative",
                )
                values += [stack.items, self.number(stack.length), *stack.sizes]
            else:
                shape = _resolved(kind.shape, numbers)
                if image is None:
                    image = self.zeros(tuple(0 if size is None else size for size in shape), kind.dtype)
                tensor = self.fit(image, TensorType(shape, kind.dtype))
                opened = [size for size, known in zip(tensor.tensor_type.shape, shape) if known is None]
                values += [*map(self.number, opened), tensor]
        return values

    # Lists

    def new_list(self, kind: ListType) -> Stack:
        sizes = tuple(self.emit(ins.LIST_NEW, [], ListType(SIZE)) for _ in range(_rank(kind)))
        return Stack(self.emit(ins.LIST_NEW, [], kind), 0, sizes)

    def pushed(self, stack: Stack, image: Image | None) -> Stack:
        kind = stack.items.list_type.item
        assert isinstance(kind, ScalarType | TensorType), "a file's lists hold numbers or tensors"
        item = self.fit_number(image, kind) if type(kind) is ScalarType else self.fit(image, kind)
        sizes = map(self.number, getattr(item.type, "shape", ()))
        items, *columns = [
            self.emit(ins.LIST_PUSH, pair, pair[0].type)
            for pair in [(stack.items, item), *zip(stack.sizes, sizes)]
        ]
        return Stack(items, stack.length + 1, tuple(columns))

    def popped(self, stack: Stack) -> Stack:
        self.ensure(stack.length > 0, "pop from empty list", IndexError)
        items, *columns = [self.emit(ins.LIST_POP, [part], part.type) for part in (stack.items, *stack.sizes)]
        return Stack(items, stack.length - 1, tuple(columns))

    def _item_shape(self, stack: Stack, declared: Declared, extra: int) -> Shape:
        kind = stack.items.list_type.item
        if (
            type(kind) is not TensorType
            or type(declared) is not TensorType
            or any(n is None for n in declared.shape)
        ):
            raise Malformed(f"a {stack.items.type} does not give {declared}")
        self.ensure(
            declared.dtype is kind.dtype and declared.rank == kind.rank + extra,
            f"{kind} does not give {declared}",
        )
        return declared.shape[extra:]

    def item(self, stack: Stack, distance: Int, declared: Declared) -> Image:
        self.ensure((distance >= 0) & (distance < stack.length), "list index out of range", IndexError)
        get = lambda column, kind: self.emit(ins.LIST_GET, [column, self.number(distance)], kind)
        if type(stack.items.list_type.item) is ScalarType:
            return Sym.of(get(stack.items, stack.items.list_type.item))
        for column, size in zip(stack.sizes, self._item_shape(stack, declared, 0), strict=True):
            self.ensure(Sym.of(get(column, SIZE)) == size, "a list's item does not have its declared shape")
        return get(stack.items, declared)

    def stacked(self, stack: Stack, declared: Declared, recorded: bool) -> Value:
        shape = self._item_shape(stack, declared, 1)
        assert isinstance(declared, TensorType)
        self.ensure(stack.length > 0, "a list of tensors to join is empty")
        self.ensure(stack.length == declared.shape[0], "a list does not have its declared length")

        def compare(_: Int, *sizes: Value) -> list[Value]:
            for size, wanted in zip(sizes, shape):
                self.ensure(Sym.of(size) == wanted, "stack: the tensors in the list differ in shape")
            return []

        if shape:
            self.for_each(stack.sizes, stack.length, compare)
        self.sound(declared.shape)
        return self.append(ins.LIST_STACK, [stack.items], [Value(declared)], recorded=recorded).result


def _resolved(shape: Shape, numbers: dict[int, Any]) -> Shape:
    return tuple(numbers[size.place] if type(size) is Carried else size for size in shape)
