"""A static program's graph, with what is known of its values.

A tensor is known by its *key*, the graph value that it first was; `current` says what it has become through
writes in place. A `Variable` is a key that is a parameter of the graph, and whose numbers come from a feed or a
scope. Nodes are only ever appended.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.generator import Generator, generator
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.trees import tensors_in
from oarlock.runtime.dtypes import DType, float32
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.symbolic import Int, Size, Sym, negate, same_shape
from oarlock.runtime.ir.types import INT, SIZE, TensorType
from oarlock.runtime.ops import movement, sources
from oarlock.runtime.ops.op import Op

from .guessing import Guesser
from .operations import ATTRIBUTE_OPERANDS, Listing, Operation, running_call, spelled, tensor_results
from .values import Value, at_user_line

_PLAIN = (bool, int, float, str, DType)


@dataclass(eq=False)
class Variable:
    """`handle` and `startup` are set for one that a startup program initialises. Any program may use that."""

    name: str
    value: ir.Value
    persistable: bool = False
    needs_grad: bool = False
    handle: Value | None = None
    startup: Draft | None = None
    is_started: bool = False  # a run has set it

    @staticmethod
    def of(name: str, shape: Sequence[Size], dtype: DType, **fields: Any) -> Variable:
        """A size of -1 is left open."""
        sizes = tuple(Sym.of(ir.Value(SIZE)) if size < 0 else size for size in shape)
        return Variable(name, ir.Value(TensorType(sizes, dtype)), **fields)


class Draft(Builder):
    def __init__(self, view: Any) -> None:
        super().__init__()
        self.view = view  # the `Program`
        self.lineage = [object()]  # a token for each program that this is a clone of, and last its own
        self.graph, self.listings = self.region, [Listing()]
        self.variables: dict[ir.Value, Variable] = {}
        self.owners: dict[ir.Value, Operation] = {}
        self.current: dict[ir.Value, ir.Value] = {}
        self.inherited: dict[ir.Value, ir.Value] = {}  # the keys that other programs' values have here
        self.names: dict[ir.Value, str] = {}
        self.stored: set[ir.Value] = set()  # computed tensors that are persistable
        self.exposed: set[ir.Value] = set()  # seen outside the operation that made them
        self.unlisted: set[ir.Value] = set()  # made for the other of training and inference
        self.for_test: dict[ir.Value, ir.Value] = {}  # what stands for a value in a clone for inference

        # Gradients start at `leaves`, and do not pass `stopped`. `tracked` is what `stop_gradient` reports.
        self.leaves: set[ir.Value] = set()
        self.stopped: set[ir.Value] = set()
        self.tracked: set[ir.Value] = set()
        self.settled: set[ir.Value] = set()  # behind a `grad` node, which has yet to read their flags

        self.generator: Generator = generator
        self.key, self.draws = ir.Value(INT), ir.Value(INT)
        self.numbers: dict[ir.Value, Callable[[], Any]] = {}  # asked for at each run
        self.compiled: dict[Any, Any] = {}

        self.is_training = False
        self.keeps_location = False
        self.group: Operation | None = None
        self._call: tuple[FrameType, Operation, bool] | None = None
        self._guesser = Guesser()

    # Keys

    def declare(self, variable: Variable) -> ir.Value:
        """A persistable variable is one with any other of its name, as they are in the scope."""
        value = variable.value
        twin = self.persistables().get(variable.name) if variable.startup else None
        if twin is not None:
            if (twin.value.tensor_type.shape, twin.value.dtype) != (value.tensor_type.shape, value.dtype):
                raise ValueError(
                    f"{variable.name!r} is {twin.value.type} in this program, and cannot also be {value.type}"
                )
            self.inherited[value] = twin.value
            return twin.value
        self.variables[value] = variable
        if variable.startup is None:
            operation = Operation(self, self.listings[0], "data")
            operation.attributes = {"name": variable.name}
        else:
            operation = Operation(self, self.listings[0], "parameter", "builtin")
            operation.attributes = {"parameter_name": variable.name}
        operation.outputs, operation.is_training = [value], self.is_training and not variable.needs_grad
        self.listings[0].operations.append(operation)
        self.owners[value] = operation
        if variable.needs_grad:
            self.leaves.add(value)
            self.tracked.add(value)
        self.compiled.clear()
        return value

    def persistables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables.values() if variable.persistable}

    def knows(self, x: Tensor) -> bool:
        """A clone knows the tensors of its original, but not the other way round."""
        is_foreign = isinstance(x, Value) and x._variable is None and x._draft.lineage[-1] not in self.lineage
        return not is_foreign and self.inherited.get(x._data, x._data) in self.owners

    def key_of(self, x: Tensor) -> ir.Value:
        key = self.inherited.get(x._data, x._data)
        if not self.knows(x):
            variable = getattr(x, "_variable", None)
            if variable is None:
                raise ValueError(at_user_line(f"{x!r} belongs to another program"))
            return self.declare(variable)
        if self.owners[key].listing not in self.listings:
            raise ValueError(
                at_user_line(f"{x!r} was made inside a branch or a loop, and is used outside it; return it")
            )
        return key

    def latest(self, key: ir.Value) -> ir.Value:
        return self.current.get(key, key)

    def value_of(self, x: Tensor) -> ir.Value:
        return self.latest(self.key_of(x))

    def place_of(self, key: ir.Value) -> ir.Value:
        """The value to which the gradient of this tensor goes."""
        variable = self.variables.get(key)
        value = key if variable is not None and variable.startup else self.latest(key)
        while value.producer is not None and value.producer.op is ins.OVERWRITE:
            value = value.producer.inputs[0]
        return value

    def assign(self, key: ir.Value, value: ir.Value) -> None:
        """`value` must be new, or two tensors would become one."""
        self.current[key] = value
        self.compiled.clear()

    def handle(self, value: ir.Value) -> Value:
        variable = self.variables.get(value)
        return variable.handle if variable and variable.handle is not None else Value._of(self, value)

    def name_of(self, key: ir.Value) -> str:
        if key in self.variables:
            return self.variables[key].name
        first = next((old for old, new in self.inherited.items() if new is key), key)
        return self.names.get(key) or f"tmp_{first.id}"

    def named(self, name: str) -> ir.Value | None:
        """The key of the latest tensor that has this name."""
        chosen = {key: variable.name for key, variable in self.variables.items()} | self.names
        keys = [key for key, given in chosen.items() if given == name]
        keys = keys or [key for key in (*self.inherited, *self.owners) if f"tmp_{key.id}" == name]
        return self.inherited.get(keys[-1], keys[-1]) if keys else None

    def set_needs_grad(self, key: ir.Value, wanted: bool) -> None:
        value = self.place_of(key)
        if wanted and not value.tensor_type.dtype.differentiable:
            return
        if value in self.settled and wanted == (value in self.stopped):
            raise RuntimeError(
                at_user_line(
                    "stop_gradient cannot change once a gradient through control flow has been taken behind "
                    "this value; use detach(), or no_grad_set"
                )
            )
        if wanted:
            self.stopped.discard(value)
            if value not in self.tracked:
                self.leaves.add(value)
            self.tracked.update((value, self.latest(key)))
        else:
            self.stopped.add(value)
            self.tracked.difference_update((value, self.latest(key)))

    # Random numbers

    def random_state(self) -> tuple[Sym, Sym]:
        """The generator's key, and the number of the next draw."""
        return Sym.of(self.key), Sym.of(self.latest(self.draws))

    def count_draws(self, count: Int) -> None:
        after = self.emit(ins.SCALAR, [self.latest(self.draws), self.number(count)], INT, function="add")
        self.assign(self.draws, after)

    # Appending

    @contextlib.contextmanager
    def copying_nodes(self) -> Iterator[None]:
        """The nodes appended meanwhile stand at the user's line of the nodes that they are made from."""
        outer, self.keeps_location = (self.keeps_location, self.group), True
        try:
            yield
        finally:
            self.keeps_location, self.group = outer

    @contextlib.contextmanager
    def block(self, region: ir.Region, listing: Listing) -> Iterator[None]:
        self.listings.append(listing)
        try:
            with self.inside(region):
                yield
        finally:
            self.listings.pop()

    def new_operation(self, type: str) -> Operation:
        return Operation(self, self.listings[-1], type)

    @contextlib.contextmanager
    def grouped(self, operation: Operation | str) -> Iterator[Operation]:
        """Makes one operation of all that is appended meanwhile, unless that is part of one already."""
        outer = self.group
        self.group = outer or (self.new_operation(operation) if isinstance(operation, str) else operation)
        try:
            yield self.group
        finally:
            self.group = outer

    @contextlib.contextmanager
    def training_step(self) -> Iterator[None]:
        """A clone for inference leaves out the operations that are appended meanwhile, and their writes."""
        outer, self.is_training = self.is_training, True
        try:
            with self.training_writes():
                yield
        finally:
            self.is_training = outer

    @contextlib.contextmanager
    def training_writes(self) -> Iterator[None]:
        before, first_id = dict(self.current), ir.next_value_id()
        yield
        for key, value in self.changes(before, first_id).items():
            self.for_test[value] = before.get(key, key)

    def changes(self, before: dict[ir.Value, ir.Value], first_id: int) -> dict[ir.Value, ir.Value]:
        """The writes since `current` was `before`, to variables and to tensors older than `first_id`."""
        return {
            key: value
            for key, value in self.current.items()
            if before.get(key, key) is not value and (key.id < first_id or key in self.variables)
        }

    def append(
        self, op: Any, inputs: Any, results: Any, attrs: Any = None, regions: Any = (), recorded: bool = False
    ) -> ir.Node:
        if not self.keeps_location:
            self.location = user_location()
        node = super().append(op, inputs, results, attrs, regions, recorded)
        self.compiled.clear()
        made = tensor_results(node)
        if made or node.regions or node.attrs.get("effect"):
            operation = self.group or self._operation_for(node)
            if not operation.nodes:
                operation.listing.operations.append(operation)
            operation.nodes.append(node)
            self.owners.update(dict.fromkeys(made, operation))
            self.exposed.update(v for v in node.inputs if self.owners.get(v) is not operation)
            if any(value in self.tracked for value in _gradient_sources(node)):
                self.tracked.update(value for value in made if value.tensor_type.dtype.differentiable)
        return node

    def apply(self, op: Any, inputs: Any, attrs: dict[str, Any], recorded: bool = False) -> ir.Value:
        """Paddle's `expand` primitive adds no axes, so a `reshape` shows before one that does.

        The expansion starts from the old shape again, or its own gradient would be summed in another order.
        """
        shape = inputs[0].type.shape if op is movement.expand else None
        if shape is None or len(shape) == len(attrs["shape"]) or self.group or running_call()[0]:
            return super().apply(op, inputs, attrs, recorded)
        raised = (1,) * (len(attrs["shape"]) - len(shape)) + shape
        reshaped = self.apply(movement.reshape, inputs, {"shape": raised}, recorded)
        operation = self.new_operation("expand")
        self._add_attribute_operand(operation, "expand", attrs)
        with self.grouped(operation):
            return self.apply(
                op, [self.apply(movement.reshape, [reshaped], {"shape": shape}, recorded)], attrs, recorded
            )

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
        tensors = [x for x in tensors_in(list(given.values())) if type(x._data) is ir.Value and self.knows(x)]
        operation.arguments = [self.value_of(x) for x in tensors] if frame else tensor_inputs(node)
        operation.attributes = {
            key: item for key, item in given.items() if _is_plain(item) and key not in ("name", "effect")
        }
        self._add_attribute_operand(operation, name, given)
        self._call = outermost and (outermost, operation, named is not None)
        return operation

    def _add_attribute_operand(self, operation: Operation, name: str, given: dict[str, Any]) -> None:
        if name in ("neg", "negative"):
            with self.grouped("full"):
                operand = self.apply(sources.full, [], {"shape": (1,), "value": -1.0, "dtype": float32})
        elif keys := [key for key in ATTRIBUTE_OPERANDS.get(name, ()) if key in given]:
            entries = given[keys[0]]
            if keys[0] == "axes":
                entries = range(*entries)
            elif not isinstance(entries, list | tuple):
                entries = [] if entries is None else [entries]
            array = np.array([entry if type(entry) is int else -1 for entry in entries], np.int64)
            with self.grouped("full_int_array") as constant:
                operand = self.apply(sources.constant, [], {"value": array})
                constant.attributes = {"value": array.tolist()}
            operation.attributes.pop(keys[0], None)
        else:
            return
        operation.attribute_operands.append(operand)

    # What only a run can tell

    def decide(self, test: Sym) -> bool:
        """Library code asks about a size that is open. It gets the usual answer, which each run then checks."""
        truth = self.fact(test)
        if truth is None:
            truth = bool(self._guesser.guess(self.number(test)))
            _, named = running_call()
            message = (
                f"{named.f_code.co_name if named else 'An operation'} was added to the program for sizes or "
                "values unlike those of this run. If they are right, give static.data fixed sizes"
            )
            self.check(test if truth else negate(test), ValueError(at_user_line(message)))
        return truth

    def lacks(self, what: str, atoms: Any) -> BaseException:
        message = f"{what} needs a size or a value that a static program has only when it runs"
        return TypeError(at_user_line(f"{message}; give static.data a fixed size there"))


def tensor_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if type(value.type) is TensorType]


def _only_marks_tape(node: ir.Node, last: Operation) -> bool:
    if node.op is movement.reshape and node.inputs[0].producer in last.nodes:
        return same_shape(node.inputs[0].tensor_type.shape, node.result.tensor_type.shape)
    return node.op is movement.connect


def _gradient_sources(node: ir.Node) -> list[ir.Value]:
    if node.regions:
        return node.inputs + [value for region in node.regions for value in region.results]
    if node.op is ins.OVERWRITE:
        return node.inputs[:1]
    if not node.recorded:
        return []
    return [v for at, v in enumerate(node.inputs) if not isinstance(node.op, Op) or node.op.rule(at)]


def _arguments(frame: FrameType) -> dict[str, Any]:
    code, given = frame.f_code, frame.f_locals
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & 0x04)  # with `*args`
    return {name: given[name] for name in code.co_varnames[:count] if name in given}


def _is_plain(item: Any) -> bool:
    return all(map(_is_plain, item)) if isinstance(item, list | tuple) else type(item) in _PLAIN
