"""Builds a static program's graph. It stays open, and nodes are only ever appended."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.generator import Generator, generator
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.primitive import Effect, Primitive, TensorOp
from oarlock.runtime.ir.symbolic import Int, Sym, negate
from oarlock.runtime.ir.types import INT
from oarlock.runtime.ops import movement

from ..transforms.gradient_flow import gradient_sources, is_differentiable
from .flags import GradientFlags
from .grouping import OperationLog
from .guessing import Guesser
from .keys import Keys, Variable
from .operations import Listing, Operation, running_call, tensor_results
from .values import Value, at_user_line


@dataclass
class RunNumbers:
    """The graph's params that each run fills with a number."""

    generator: Generator = generator
    # The generator's key and its count of draws. The count is written to as a tensor is.
    key: ir.Value = field(default_factory=lambda: ir.Value(INT))
    draws: ir.Value = field(default_factory=lambda: ir.Value(INT))
    varying: dict[ir.Value, Callable[[], float]] = field(default_factory=dict)  # each with how to ask for it


class ProgramBuilder(Builder):
    def __init__(self, view: Any) -> None:
        super().__init__()
        self.view = view  # the `Program`
        self.graph = self.region
        self.keys, self.log = Keys(), OperationLog(self)
        self.flags, self.numbers = GradientFlags(), RunNumbers()
        self.for_test: dict[ir.Value, ir.Value] = {}  # what stands for a value in a clone for inference
        self.compiled: dict[Hashable, Any] = {}  # what `running` has prepared; any change clears it
        self._keeps_location = False
        self._guesser = Guesser()

    # Keys

    def declare(self, variable: Variable) -> ir.Value:
        """A persistable variable is one with any other of its name, as they are in the scope."""
        value = variable.value
        twin = self.keys.persistables().get(variable.name) if variable.startup else None
        if twin is not None:
            if (twin.value.tensor_type.shape, twin.value.dtype) != (value.tensor_type.shape, value.dtype):
                raise ValueError(
                    f"{variable.name!r} is {twin.value.type} in this program, and cannot also be {value.type}"
                )
            self.keys.inherited[value] = twin.value
            return twin.value
        self.keys.variables[value] = variable
        if variable.startup is None:
            operation = Operation(self, self.log.listings[0], "data")
            operation.attributes = {"name": variable.name}
        else:
            operation = Operation(self, self.log.listings[0], "parameter", "builtin")
            operation.attributes = {"parameter_name": variable.name}
        operation.outputs, operation.is_training = [value], self.log.is_training and not variable.needs_grad
        self.log.listings[0].operations.append(operation)
        self.log.owners[value] = operation
        if variable.needs_grad:
            self.flags.leaves.add(value)
            self.flags.tracked.add(value)
        self.compiled.clear()
        return value

    def knows(self, x: Tensor) -> bool:
        """A clone knows the tensors of its original, but not the other way round."""
        is_foreign = (
            isinstance(x, Value)
            and x._variable is None
            and x._builder.keys.lineage[-1] not in self.keys.lineage
        )
        return not is_foreign and self.keys.own(value_in(x)) in self.log.owners

    def key_of(self, x: Tensor) -> ir.Value:
        key = self.keys.own(value_in(x))
        if not self.knows(x):
            variable = getattr(x, "_variable", None)
            if variable is None:
                raise ValueError(at_user_line(f"{x!r} belongs to another program"))
            return self.declare(variable)
        if self.log.owners[key].listing not in self.log.listings:
            raise ValueError(
                at_user_line(f"{x!r} was made inside a branch or a loop, and is used outside it; return it")
            )
        return key

    def value_of(self, x: Tensor) -> ir.Value:
        return self.keys.latest(self.key_of(x))

    def place_of(self, key: ir.Value) -> ir.Value:
        """The value to which the gradient of this tensor goes."""
        variable = self.keys.variables.get(key)
        value = key if variable is not None and variable.startup else self.keys.latest(key)
        while value.producer is not None and value.producer.op is ins.OVERWRITE:
            value = value.producer.inputs[0]
        return value

    def assign(self, key: ir.Value, value: ir.Value) -> None:
        """`value` must be new, or two tensors would become one."""
        self.keys.current[key] = value
        self.compiled.clear()

    def handle(self, value: ir.Value) -> Value:
        variable = self.keys.variables.get(value)
        return variable.handle if variable and variable.handle is not None else Value._of(self, value)

    def named(self, name: str) -> ir.Value | None:
        """The key of the latest tensor that has this name."""
        chosen = {key: variable.name for key, variable in self.keys.variables.items()} | self.keys.names
        keys = [key for key, given in chosen.items() if given == name]
        keys = keys or [key for key in (*self.keys.inherited, *self.log.owners) if f"tmp_{key.id}" == name]
        return self.keys.own(keys[-1]) if keys else None

    def set_needs_grad(self, key: ir.Value, wanted: bool) -> None:
        self.flags.set_wanted(self.place_of(key), self.keys.latest(key), wanted)

    # Random numbers

    def random_state(self) -> tuple[Sym, Sym]:
        """The generator's key, and the number of the next draw."""
        return Sym.of(self.numbers.key), Sym.of(self.keys.latest(self.numbers.draws))

    def count_draws(self, count: Int) -> None:
        after = self.emit(
            ins.SCALAR, [self.keys.latest(self.numbers.draws), self.number(count)], INT, function="add"
        )
        self.assign(self.numbers.draws, after)

    # Appending

    @contextlib.contextmanager
    def copying_nodes(self) -> Iterator[None]:
        """The nodes appended meanwhile stand at the user's line of the nodes that they are made from."""
        outer, self._keeps_location = (self._keeps_location, self.log.group), True
        try:
            yield
        finally:
            self._keeps_location, self.log.group = outer

    @contextlib.contextmanager
    def block(self, region: ir.Region, listing: Listing) -> Iterator[None]:
        self.log.listings.append(listing)
        try:
            with self.inside(region):
                yield
        finally:
            self.log.listings.pop()

    @contextlib.contextmanager
    def training_step(self) -> Iterator[None]:
        """A clone for inference leaves out the operations that are appended meanwhile, and their writes."""
        outer, self.log.is_training = self.log.is_training, True
        try:
            with self.training_writes():
                yield
        finally:
            self.log.is_training = outer

    @contextlib.contextmanager
    def training_writes(self) -> Iterator[None]:
        before, first_id = dict(self.keys.current), ir.next_value_id()
        yield
        for key, value in self.keys.changes(before, first_id).items():
            self.for_test[value] = before.get(key, key)

    def append(
        self,
        op: Primitive,
        inputs: Iterable[ir.Value],
        results: Iterable[ir.Value],
        attrs: dict[str, Any] | None = None,
        regions: Iterable[ir.Region] = (),
        recorded: bool = False,
        effects: Effect = Effect.NONE,
    ) -> ir.Node:
        if not self._keeps_location:
            self.location = user_location()
        node = super().append(op, inputs, results, attrs, regions, recorded, effects)
        self.compiled.clear()
        made = tensor_results(node)
        if made or node.regions or Effect.EXTERNAL in node.effects:
            self.log.add(node, made)
            tracked = self.flags.tracked
            tracked.update(value for value in made if not tracked.isdisjoint(_gradient_sources(node, value)))
        return node

    def apply(
        self, op: TensorOp, inputs: Sequence[ir.Value], attrs: dict[str, Any], recorded: bool = False
    ) -> ir.Value:
        """Paddle's `expand` primitive adds no axes, so a `reshape` shows before one that does.

        The expansion starts from the old shape again, or its own gradient would be summed in another order.
        """
        shape = inputs[0].tensor_type.shape if op is movement.expand else None
        if shape is None or len(shape) == len(attrs["shape"]) or self.log.group or running_call()[0]:
            return super().apply(op, inputs, attrs, recorded)
        raised = (1,) * (len(attrs["shape"]) - len(shape)) + shape
        reshaped = self.apply(movement.reshape, inputs, {"shape": raised}, recorded)
        operation = self.log.new_operation("expand")
        self.log.add_attribute_operand(operation, "expand", attrs)
        with self.log.grouped(operation):
            return self.apply(
                op, [self.apply(movement.reshape, [reshaped], {"shape": shape}, recorded)], attrs, recorded
            )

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

    def lacks(self, what: str, atoms: Iterable[ir.Value]) -> BaseException:
        message = f"{what} needs a size or a value that a static program has only when it runs"
        return TypeError(at_user_line(f"{message}; give static.data a fixed size there"))


def _gradient_sources(node: ir.Node, result: ir.Value) -> list[ir.Value]:
    """For a branch or a loop, all that it takes or yields."""
    if node.regions and is_differentiable(result):
        return node.inputs + [value for region in node.regions for value in region.results]
    return gradient_sources(node, result)
