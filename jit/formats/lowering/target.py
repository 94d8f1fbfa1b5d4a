"""A builder whose nodes turn into another framework's as they are appended.

So a conversion may be written in that framework's ops, in oarlock's own and in arithmetic on symbolic sizes, freely
mixed. There a number is a 0-d tensor.
"""

from __future__ import annotations

import contextlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DType, int64
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect, Primitive
from oarlock.runtime.ir.symbolic import Bool, Int, Number, Size, Sym, kind_of
from oarlock.runtime.ir.types import ListType, ScalarType, TensorType, Type

from ...errors import ExportError
from ...transforms.functional.emitting import NUMBER_DTYPES

# What a target's node can take: a tensor, a graph value, a number (plain or symbolic), or None to leave it out.
Operand = Tensor | Value | Number | None
# For each axis, the amounts before and after it.
Sides = Sequence[tuple[Int, Int]]
Written = TypeVar("Written")


class Unsupported(Exception):
    """The target cannot express something. The message says what."""


class Step(NamedTuple, Generic[Written]):
    """A target's node. `uses` includes what its regions take from outside. One that `stays` is there to fail."""

    node: Written
    gives: Collection[str]
    uses: Collection[str]
    stays: bool


def needed_steps(
    steps: Sequence[Step[Written]], results: Iterable[str]
) -> tuple[list[Step[Written]], set[str]]:
    """Those that the results need, and every name that they use."""
    needed, kept = set(results), []
    for step in reversed(steps):
        if step.stays or not needed.isdisjoint(step.gives):
            kept.append(step)
            needed.update(step.uses)
    return kept[::-1], needed


def element_dtype(kind: Type) -> DType:
    """Of the tensors that stand for a value. An accumulator is its address."""
    if type(kind) is ListType:
        return element_dtype(kind.item)
    if type(kind) is TensorType:
        return kind.dtype
    return NUMBER_DTYPES[kind.kind] if type(kind) is ScalarType else int64


class Target(Builder, ABC):
    """Each value has a name. `taken` are those of the model's inputs, outputs and weights."""

    title: str  # the framework's, for messages

    def __init__(self, taken: Iterable[str]) -> None:
        super().__init__()
        self.names: dict[Value, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._taken, self._count = set(taken), itertools.count()
        self._constants: dict[Hashable, str] = {}
        self._steps: list[Step[Any]] = []

    @abstractmethod
    def convert(self, node: Node) -> None:
        """Writes the node, and binds its results."""

    @abstractmethod
    def constant(self, array: np.ndarray) -> Tensor: ...

    @abstractmethod
    def empty(self, kind: TensorType) -> Tensor:
        """A tensor without elements."""

    @abstractmethod
    def size_of(self, x: Operand, axis: int) -> Sym: ...

    @abstractmethod
    def is_nan(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def padded(self, x: Tensor, sides: Sides, fill: float = 0) -> Tensor: ...

    @abstractmethod
    def fail_if(self, wrong: Operand, message: str) -> None: ...

    @abstractmethod
    def loop(
        self,
        test: Bool,
        initial: Sequence[Value],
        kinds: Sequence[Type],
        turn: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """`test, *values = turn(*values)` while the test holds. In their `kinds`, a size that changes is None."""

    @abstractmethod
    def repeat_tensors(
        self, count: Size, initial: Sequence[Tensor], turn: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`tensors = turn(number, *tensors)`, `count` times."""

    def append(
        self,
        op: Primitive,
        inputs: Iterable[Value],
        results: Iterable[Value],
        attrs: dict[str, Any] | None = None,
        regions: Iterable[Region] = (),
        recorded: bool = False,
        effects: Effect = Effect.NONE,
    ) -> Node:
        node = Node(op, inputs, attrs or {}, results, regions, recorded, self.location, effects)
        self.convert(node)
        return node

    def check(self, test: Bool, error: Exception | None) -> None:
        """The graph's own checks are nodes of it. Those of the ops that a conversion uses would repeat them."""

    def write_region(self, region: Region) -> list[Value]:
        for node in region.nodes:
            self.location = node.location
            try:
                self.convert(node)
            except Unsupported as error:
                raise ExportError(str(error), node.location) from None
        return region.results

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        outer, self._steps = self._steps, []
        with self.inside(Region()):
            yield
        self._steps = outer

    def bind(self, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        self.names.update(zip(values, [self.name(operand) for operand in operands], strict=True))

    def name(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Sym):
            return self.names[self.number(operand)]
        if isinstance(operand, int | float):
            if type(operand) is int and not -(2**63) <= operand < 2**63:
                raise Unsupported(f"the integer {operand} does not fit in {self.title}'s int64")
            operand = self.constant(np.array(operand, NUMBER_DTYPES[type(operand)].numpy))
        return self.names[operand if isinstance(operand, Value) else value_in(operand)]

    def named(self, name: str, kind: Type) -> Value:
        value = Value(kind)
        self.names[value] = name
        return value

    def _unused(self, stem: str) -> str:
        return next(name for number in self._count if (name := f"{stem}_{number}") not in self._taken)

    def known(self, x: Operand) -> np.ndarray | None:
        """The numbers in `x`, if it is a constant or a weight."""
        return self.arrays.get(self.name(x))

    def tensor(self, number: Number | Value) -> Tensor:
        """A number, or the graph value of one, as the 0-d tensor that it is here."""
        dtype = element_dtype(number.type) if type(number) is Value else NUMBER_DTYPES[kind_of(number)]
        return wrap(self.named(self.name(number), TensorType((), dtype)))

    def symbol(self, x: Operand, kind: type = int) -> Sym:
        """A 0-d tensor as a symbolic number."""
        return Sym.of(self.named(self.name(x), ScalarType(kind)))


def apart_from(name: str, taken: set[str]) -> str:
    """A name that is not `taken`, and now is."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
