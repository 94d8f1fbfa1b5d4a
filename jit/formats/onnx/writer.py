"""The `Target` that writes ONNX nodes. In ONNX a list is a sequence."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DType, as_dtype, bool_, int64
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.primitive import Primitive, TensorOp
from oarlock.runtime.ir.symbolic import Bool, Size, Sym, freeze, same
from oarlock.runtime.ir.types import BOOL, SIZE, ListType, TensorType, Type
from oarlock.runtime.ops.arithmetic import scalar

from ..lowering.table import SHARED, for_arithmetic
from ..lowering.table import as_dtype as converted
from ..lowering.target import Operand, Sides, Step, Target, Unsupported, element_dtype, needed_steps

NO_COMPLEX_NUMBERS = (
    "ONNX runtimes have no complex numbers, so none may enter or leave the model, a branch, a loop or a list: "
    "use `as_real` and `as_complex`"
)

CONVERSIONS = SHARED.new_child()
converts, table = CONVERSIONS.converts, CONVERSIONS.table
# The same for the nodes that have a complex operand or result.
COMPLEX_CONVERSIONS: dict[Primitive, Callable[[Writer, Node], Sequence[Operand]]] = {}


class NeedsOpset(Exception):
    def __init__(self, version: int) -> None:
        super().__init__(version)
        self.version = version


class Subgraph(NamedTuple):
    proto: onnx.GraphProto
    uses: Collection[str]
    stays: bool


def dtype_of(kind: Type) -> DType:
    """The element type that stands for a type in ONNX."""
    if element_dtype(kind).is_complex:
        raise Unsupported(NO_COMPLEX_NUMBERS)
    return element_dtype(kind)


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def described(
    name: str, kind: Type, dimension: Callable[[Size], int | str | None] = lambda _: None
) -> onnx.ValueInfoProto:
    element = element_type(dtype_of(kind))
    if type(kind) is ListType:
        return helper.make_tensor_sequence_value_info(name, element, None)
    return helper.make_tensor_value_info(name, element, list(map(dimension, getattr(kind, "shape", ()))))


class Writer(Target):
    title = "ONNX"

    def __init__(self, opset: int, taken: Iterable[str]) -> None:
        super().__init__(taken)
        self.opset = opset
        # What branches and loops pass on implicitly; see accumulators.py.
        self.state: dict[str | DType, Value] = {}

    def require_opset(self, version: int) -> None:
        if self.opset < version:
            raise NeedsOpset(version)

    def convert(self, node: Node) -> None:
        kinds = [value.type for value in (*node.inputs, *node.results)]
        is_complex = any(type(kind) is TensorType and kind.dtype.is_complex for kind in kinds)
        conversions = COMPLEX_CONVERSIONS if is_complex and isinstance(node.op, TensorOp) else CONVERSIONS
        if node.op not in conversions:
            which = " on complex numbers" if node.op in CONVERSIONS else ""
            raise Unsupported(f"ONNX has nothing for the op `{node.op.name}`{which}")
        self.bind(node.results, conversions[node.op](self, node))

    def constant(self, array: np.ndarray) -> Tensor:
        name = self._constants.setdefault(freeze(array), self._unused("constant"))
        self.arrays[name] = array
        return wrap(self.named(name, TensorType(array.shape, as_dtype(array.dtype))))

    def empty(self, kind: TensorType) -> Tensor:
        nothing = self.constant(np.zeros(0, kind.dtype.numpy))
        return self.op("Reshape", kind, nothing, self.vector(kind.shape), allowzero=1)

    def size_of(self, x: Operand, axis: int) -> Sym:
        shape = self.op("Shape", TensorType((None,), int64), x)
        return Sym.of(self.node("Gather", [SIZE], shape, axis)[0])

    def is_nan(self, x: Tensor) -> Tensor:
        return self.op("IsNaN", TensorType(x._dims, bool_), x)

    def padded(self, x: Tensor, sides: Sides, fill: float = 0) -> Tensor:
        if all(same(amount, 0) for pair in sides for amount in pair):
            return x
        wide = converted(x, for_arithmetic(x.dtype))
        shape = tuple(size + before + after for size, (before, after) in zip(x._dims, sides))
        amounts = self.vector([pair[side] for side in (0, 1) for pair in sides])
        return converted(
            self.op("Pad", TensorType(shape, wide.dtype), wide, amounts, scalar(wide, fill)), x.dtype
        )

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
            self._steps.append(Step(proto, outputs, uses, any(graph.stays for graph in graphs.values())))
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
            step.node.name = f"{self._unused('check')}: {message}"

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
            self._steps.append(
                Step(helper.make_node("Identity", [given], [output.name]), [output.name], [given], False)
            )
        steps, needed = needed_steps(self._steps, [output.name for output in outputs])
        graph = helper.make_graph([step.node for step in steps], title, inputs, outputs)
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

    def loop(
        self,
        test: Bool,
        initial: Sequence[Value],
        kinds: Sequence[Type],
        turn: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        body = self.subgraph([SIZE, BOOL, *kinds], lambda number, test, *carried: turn(*carried))
        return self.node("Loop", kinds, None, test, *initial, body=body)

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
        graph = self.subgraph([SIZE, BOOL, *kinds], body)
        return self.node("Loop", [*kinds, *stacked], count, True, *initial, body=graph)

    def repeat_tensors(
        self, count: Size, initial: Sequence[Tensor], turn: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        def on_values(number: Sym, *carried: Value) -> list[Value]:
            return [value_in(x) for x in turn(number, *map(wrap, carried))]

        return [wrap(value) for value in self.repeat(count, [value_in(x) for x in initial], on_values)]
