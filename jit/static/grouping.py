"""Groups the nodes of a static program into Paddle's operations, as they are appended."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.eager.core.trees import tensors_in
from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.symbolic import same_shape
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement, sources

from .operations import ATTRIBUTE_OPERANDS, Listing, Operation, running_call, spelled

if TYPE_CHECKING:
    from .builder import ProgramBuilder

_PLAIN = (bool, int, float, str, DType)


class OperationLog:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self.listings = [Listing()]  # of the open regions, the outermost first
        self.owners: dict[ir.Value, Operation] = {}
        self.exposed: set[ir.Value] = set()  # seen outside the operation that made them
        self.unlisted: set[ir.Value] = set()  # made for the other of training and inference
        self.is_training = False  # whether a clone for inference leaves out the operations that come now
        self.group: Operation | None = None  # which takes all nodes for now
        self._call: tuple[FrameType, Operation, bool] | None = None

    def new_operation(self, type: str) -> Operation:
        return Operation(self.builder, self.listings[-1], type)

    @contextlib.contextmanager
    def grouped(self, operation: Operation | str) -> Iterator[Operation]:
        """Makes one operation of all that is appended meanwhile, unless that is part of one already."""
        outer = self.group
        self.group = outer or (self.new_operation(operation) if isinstance(operation, str) else operation)
        try:
            yield self.group
        finally:
            self.group = outer

    def add(self, node: ir.Node, tensors: list[ir.Value]) -> None:
        """Gives a new node, and the `tensors` among its results, to an operation."""
        operation = self.group or self._operation_for(node)
        if not operation.nodes:
            operation.listing.operations.append(operation)
        operation.nodes.append(node)
        self.owners.update(dict.fromkeys(tensors, operation))
        self.exposed.update(value for value in node.inputs if self.owners.get(value) is not operation)

    def _operation_for(self, node: ir.Node) -> Operation:
        outermost, named = running_call()
        if self._call is not None and self._call[0] is outermost:
            _, operation, is_named = self._call
            if not is_named and node.op.name not in ("connect", "cast"):  # an operator is its last primitive
                operation.type = spelled(node.op.name)
            return operation
        listed = self.listings[-1].operations
        if outermost is None and listed and _only_marks_tape(node, listed[-1]):
            return listed[-1]  # Paddle has no op that does nothing
        name, frame = named.f_code.co_name if named else node.op.name, named or outermost
        operation, given = self.new_operation(spelled(name)), _arguments(frame) if frame else node.attrs
        tensors = [
            x for x in tensors_in(list(given.values())) if type(x._data) is ir.Value and self.builder.knows(x)
        ]
        operation.arguments = [self.builder.value_of(x) for x in tensors] if frame else _tensor_inputs(node)
        operation.attributes = {key: item for key, item in given.items() if _is_plain(item) and key != "name"}
        self.add_attribute_operand(operation, name, given)
        self._call = outermost and (outermost, operation, named is not None)
        return operation

    def add_attribute_operand(self, operation: Operation, name: str, given: Mapping[str, Any]) -> None:
        if name in ("neg", "negative"):
            with self.grouped("full"):
                operand = self.builder.apply(
                    sources.full, [], {"shape": (1,), "value": -1.0, "dtype": float32}
                )
        elif keys := [key for key in ATTRIBUTE_OPERANDS.get(name, ()) if key in given]:
            entries = given[keys[0]]
            if keys[0] == "axes":
                entries = range(*entries)
            elif not isinstance(entries, list | tuple):
                entries = [] if entries is None else [entries]
            array = np.array([entry if type(entry) is int else -1 for entry in entries], np.int64)
            with self.grouped("full_int_array") as constant:
                operand = self.builder.apply(sources.constant, [], {"value": array})
                constant.attributes = {"value": array.tolist()}
            operation.attributes.pop(keys[0], None)
        else:
            return
        operation.attribute_operands.append(operand)


def _tensor_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if type(value.type) is TensorType]


def _only_marks_tape(node: ir.Node, last: Operation) -> bool:
    if node.op is movement.reshape and node.inputs[0].producer in last.nodes:
        return same_shape(node.inputs[0].tensor_type.shape, node.result.tensor_type.shape)
    return node.op is movement.connect


def _arguments(frame: FrameType) -> dict[str, object]:
    code, given = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    return {name: given[name] for name in code.co_varnames[:count] if name in given}


def _is_plain(item: object) -> bool:
    return all(map(_is_plain, item)) if isinstance(item, list | tuple) else type(item) in _PLAIN
