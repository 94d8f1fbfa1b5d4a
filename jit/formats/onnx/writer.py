"""A builder whose nodes turn into ONNX nodes as they are appended.

So a conversion may be written in raw ONNX, in oarlock's own ops and in arithmetic on symbolic sizes, freely mixed.
In ONNX a number is a 0-d tensor, and a list is a sequence.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DType, as_dtype, bool_, float64, int64
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect, Primitive, TensorOp
from oarlock.runtime.ir.symbolic import Bool, Number, Size, Sym, freeze, kind_of, same
from oarlock.runtime.ir.types import ListType, ScalarType, TensorType, Type

NUMBER_DTYPES = {int: int64, float: float64, bool: bool_}
NO_COMPLEX_NUMBERS = (
    "ONNX runtimes have no complex numbers, so none may enter or leave the model, a branch, a loop or a list: "
    "use `as_real` and `as_complex`"
)

# For each op or instruction, `conversion(writer, node)`, which gives a value or a tensor for each result.
CONVERSIONS: dict[Primitive, Callable[[Writer, Node], Sequence[Operand]]] = {}
# The same for the nodes that have a complex operand or result.
COMPLEX_CONVERSIONS: dict[Primitive, Callable[[Writer, Node], Sequence[Operand]]] = {}

# What an ONNX node can take: a tensor, a graph value, a number (plain or symbolic), or None to leave it out.
Operand = Tensor | Value | Number | None


class Unsupported(Exception):
    """ONNX cannot express something. The message says what."""


class NeedsOpset(Exception):
    def __init__(self, version: int) -> None:
        super().__init__(version)
        self.version = version


class _Step(NamedTuple):
    """`uses` includes what its subgraphs take from outside. One that `stays` can fail, which is its purpose."""

    proto: onnx.NodeProto
    uses: Collection[str]
    stays: bool


class Subgraph(NamedTuple):
    proto: onnx.GraphProto
    uses: Collection[str]
    stays: bool


def dtype_of(kind: Type) -> DType:
    """The element type that stands for a type in ONNX. An accumulator is its address."""
    if type(kind) is ListType:
        return dtype_of(kind.item)
    if type(kind) is TensorType and kind.dtype.is_complex:
        raise Unsupported(NO_COMPLEX_NUMBERS)
    if type(kind) is TensorType:
        return kind.dtype
    return NUMBER_DTYPES[kind.kind] if type(kind) is ScalarType else int64


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def described(
    name: str, kind: Type, dimension: Callable[[Size], int | str | None] = lambda _: None
) -> onnx.ValueInfoProto:
    element = element_type(dtype_of(kind))
    if type(kind) is ListType:
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, list(map(dimension, getattr(kind, "shape", ()))))


class Writer(Builder):
    """`taken` are the names of the model's inputs, outputs and weights."""

    def __init__(self, opset: int, taken: Iterable[str]) -> None:
        super().__init__()
        self.opset, self._taken = opset, set(taken)
        self.names: dict[Value, str] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.state: dict[
            str | DType, Value
        ] = {}  # what branches and loops pass on implicitly; see accumulators.py
        self._constants: dict[Hashable, str] = {}
        self._steps: list[_Step] = []
        self._count = itertools.count()

    def require_opset(self, version: int) -> None:
        if self.opset < version:
            raise NeedsOpset(version)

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

    def convert(self, node: Node) -> None:
        kinds = [value.type for value in (*node.inputs, *node.results)]
        is_complex = any(type(kind) is TensorType and kind.dtype.is_complex for kind in kinds)
        conversions = COMPLEX_CONVERSIONS if is_complex and isinstance(node.op, TensorOp) else CONVERSIONS
        if node.op not in conversions:
            which = " on complex numbers" if node.op in CONVERSIONS else ""
            raise Unsupported(f"ONNX has nothing for the op `{node.op.name}`{which}")
        self.bind(node.results, conversions[node.op](self, node))

    def bind(self, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        self.names.update(zip(values, [self.name(operand) for operand in operands], strict=True))

    def name(self, operand: Operand) -> str:
        if operand is None:
            return ""
        if isinstance(operand, Sym):
            return self.names[self.number(operand)]
        if isinstance(operand, int | float):
            if type(operand) is int and not -(2**63) <= operand < 2**63:
                raise Unsupported(f"the integer {operand} does not fit in ONNX's int64")
            operand = self.constant(np.array(operand, NUMBER_DTYPES[type(operand)].numpy))
        return self.names[operand if isinstance(operand, Value) else value_in(operand)]

    def named(self, name: str, kind: Type) -> Value:
        value = Value(kind)
        self.names[value] = name
        return value

    def _unused(self, stem: str) -> str:
        return next(name for number in self._count if (name := f"{stem}_{number}") not in self._taken)

    def constant(self, array: np.ndarray) -> Tensor:
        name = self._constants.setdefault(freeze(array), self._unused("constant"))
        self.arrays[name] = array
        return wrap(self.named(name, TensorType(array.shape, as_dtype(array.dtype))))

    def known(self, x: Operand) -> np.ndarray | None:
        """The numbers in `x`, if it is a constant or a weight."""
        return self.arrays.get(self.name(x))

    def tensor(self, number: Number | Value) -> Tensor:
        """A number, or the graph value of one, as the 0-d tensor that it is here."""
        dtype = dtype_of(number.type) if type(number) is Value else NUMBER_DTYPES[kind_of(number)]
        return wrap(self.named(self.name(number), TensorType((), dtype)))

    def symbol(self, x: Operand, kind: type = int) -> Sym:
        """A 0-d tensor as a symbolic number."""
        return Sym.of(self.named(self.name(x), ScalarType(kind)))

    def vector(self, sizes: Iterable[Size]) -> Tensor:
        parts = []
        for kind, run in itertools.groupby(sizes := list(sizes), type):
            if kind is Sym:
                parts += [self.op("Unsqueeze", TensorType((1,), int64), n, self.vector([0])) for n in run]
            else:
                parts.append(self.constant(np.array(list(run), np.int64)))
        if len(parts) > 1:
            return self.op("Concat", TensorType((len(sizes),), int64), *parts, axis=0)
        return parts[0] if parts else self.constant(np.zeros(0, np.int64))

    def node(self, op_type: str, kinds: Sequence[Type], *operands: Operand, **attrs: Any) -> list[Value]:
        """Appends an ONNX node with results of these types, unless an equal one is in scope."""
        inputs = [self.name(operand) for operand in operands]
        graphs = {name: item for name, item in attrs.items() if type(item) is Subgraph}
        key = None if graphs else (op_type, *inputs, repr(attrs))
        outputs: Any = key and self.recall(key)
        if not outputs:
            outputs = [self._unused(op_type) for _ in kinds]
            attrs |= {name: graph.proto for name, graph in graphs.items()}
            proto = helper.make_node(op_type, inputs, outputs, outputs[0], **attrs)
            uses = {*inputs, *(name for graph in graphs.values() for name in graph.uses)}
            self._steps.append(_Step(proto, uses, any(graph.stays for graph in graphs.values())))
            self.scopes[-1].computed[key] = outputs
        return [self.named(name, kind) for name, kind in zip(outputs, kinds)]

    def op(self, op_type: str, like: TensorType | Tensor, *operands: Operand, **attrs: Any) -> Tensor:
        """An ONNX node whose one result is a tensor of this type, or of the type of this tensor."""
        kind = like if isinstance(like, TensorType) else value_in(like).tensor_type
        return wrap(self.node(op_type, [kind], *operands, **attrs)[0])

    def fail_if(self, wrong: Operand, message: str) -> None:
        """ONNX has no assertion, but an index out of range is an error, and runtimes report the node's name."""
        index = self.op("Cast", TensorType((), int64), wrong, to=element_type(int64))
        count = len(self._steps)
        self.op("Gather", index, self.vector([0]), index)
        if len(self._steps) > count:
            step = self._steps[-1] = self._steps[-1]._replace(stays=True)
            step.proto.name = f"{self._unused('check')}: {message}"

    @contextlib.contextmanager
    def _nested(self) -> Iterator[None]:
        outer, self._steps = self._steps, []
        with self.inside(Region()):
            yield
        self._steps = outer

    def finish(
        self,
        title: str,
        inputs: list[onnx.ValueInfoProto],
        results: Sequence[Value],
        outputs: list[onnx.ValueInfoProto],
    ) -> Subgraph:
        """The open graph, without the nodes that nothing needs. `outputs` name and describe `results`."""
        for value, output in zip(results, outputs, strict=True):
            given = self.name(value)
            self._steps.append(_Step(helper.make_node("Identity", [given], [output.name]), [given], False))
        needed, steps = {output.name for output in outputs}, []
        for step in reversed(self._steps):
            if step.stays or not needed.isdisjoint(step.proto.output):
                steps.append(step)
                needed.update(step.uses)
        graph = helper.make_graph([step.proto for step in reversed(steps)], title, inputs, outputs)
        return Subgraph(graph, needed, any(step.stays for step in steps))

    def initializers(self, graph: Subgraph) -> Iterator[onnx.TensorProto]:
        return (
            numpy_helper.from_array(array, name) for name, array in self.arrays.items() if name in graph.uses
        )

    def subgraph(self, kinds: Sequence[Type], fill: Callable[..., Sequence[Value]]) -> Subgraph:
        """The graph in which `fill` makes results from parameters of these types."""
        params = [self.named(self._unused("carried"), kind) for kind in kinds]
        with self._nested():
            results = fill(*params)
            inputs = [described(self.names[value], value.type) for value in params]
            outputs = [described(self._unused("result"), value.type) for value in results]
            return self.finish(self._unused("graph"), inputs, results, outputs)

    def repeat(
        self,
        count: Size,
        initial: Sequence[Value],
        turn: Callable[..., Sequence[Value]],
        stacked: Sequence[Type] = (),
    ) -> list[Value]:
        """`turn(number, *carried)`, `count` times. Its further results are `stacked` into tensors of those types."""

        def body(number: Value, test: Value, *carried: Value) -> list[Value]:
            return [test, *turn(Sym.of(number), *carried)]

        if same(count, 0):
            return list(initial)
        kinds = [value.type for value in initial]
        graph = self.subgraph([ScalarType(int, nonnegative=True), ScalarType(bool), *kinds], body)
        return self.node("Loop", [*kinds, *stacked], count, True, *initial, body=graph)

    def repeat_tensors(
        self, count: Size, initial: Sequence[Tensor], turn: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        def on_values(number: Sym, *carried: Value) -> list[Value]:
            return [value_in(x) for x in turn(number, *map(wrap, carried))]

        return [wrap(value) for value in self.repeat(count, [value_in(x) for x in initial], on_values)]
