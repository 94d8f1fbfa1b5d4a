"""A program of Paddle's as a closed function. Each op is traced through a table of tensor functions."""

from __future__ import annotations

import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, NeedsValue, Sym, convert
from oarlock.runtime.ir.types import SIZE, TensorType
from oarlock.runtime.ir.verifier import verify
from oarlock.runtime.ops import movement
from oarlock.runtime.signals import is_from_handler

from ...function.closed import ClosedFunction, ParamSource, Random, Weight, Write, input_sources, unused_name
from ...function.structure import Slot
from ...options import InputSpec
from ...transforms.dead_code import remove_dead_code
from .. import fields
from .program import ABSENT, Block, Declared, Operation, Program, Result
from .tracing import Carried, TooLarge, TracedGraph

# By an op's name without `pd_op.`: a function of its operands, by position, and its attributes, by name. An operand
# is a tensor, a list of them, a `TensorArray` or None. One with a parameter `declared` gets the type of its first
# result. It gives the first result, or a tuple of the first few. The form that works in place shares the entry.
Table = Mapping[str, Callable[..., object]]

_ENDS = ("pd_op.data", "pd_op.feed", "pd_op.fetch", "builtin.shadow_output")
_CONTROL = ("pd_op.if", "pd_op.while", "cf.yield")
_LEAST_BUDGET, _BUDGET_OF_AN_OP = 50_000, 500  # nodes


class _InOperation(Malformed):
    """A problem that already says where it is."""


def translate(
    program: Program, weights: Mapping[str, Weight], table: Table, any_sizes: bool = False
) -> tuple[ClosedFunction, list[str]]:
    """Gives the function, and the names of its results. With `any_sizes`, every size of an input is open."""
    operations = list(program.body.walk())
    unknown = {op.name for op in operations if op.name not in _ENDS + _CONTROL and not _entry(table, op.name)}
    if unknown:
        names = ", ".join(ascii(name[:60])[1:-1] for name in sorted(unknown)[:20])
        raise Malformed(f"it uses {'ops' if len(unknown) > 1 else 'an op'} that oarlock lacks: {names}")
    translator = _Translator(table, _LEAST_BUDGET + _BUDGET_OF_AN_OP * len(operations), any_sizes)
    try:
        with translator.graph.tracing():
            return translator.function(program, weights), list(translator.fetched)
    except TooLarge:
        raise Malformed(f"its {len(operations)} ops make a graph that is too large") from None


def _with_ends_in_order(operations: list[Operation]) -> list[Operation]:
    """Inputs and results go by their numbers. A program of Paddle 2's lists its inputs backwards."""
    ordered = list(operations)
    for name in ("pd_op.feed", "pd_op.fetch"):
        places = [at for at, one in enumerate(operations) if one.name == name]
        by_number = sorted(
            (operations[at] for at in places), key=lambda one: fields.integer(one.attrs.get("col", 0))
        )
        for at, one in zip(places, by_number):
            ordered[at] = one
    return ordered


def _entry(table: Table, name: str) -> Callable[..., object] | None:
    name = name.removeprefix("pd_op.")
    return table.get(name) or table.get(name.removesuffix("_"))


@functools.cache
def _takes_declared(function: Callable[..., object]) -> bool:
    return "declared" in inspect.signature(function).parameters


def _own(item: object) -> Any:
    """New tensor objects, since a function may overwrite those that it is given."""
    return trees.map_leaves(lambda x: wrap(x._data) if isinstance(x, Tensor) else x, item)


class _Translator:
    def __init__(self, table: Table, budget: int, any_sizes: bool) -> None:
        self.table, self.graph, self.any_sizes = table, TracedGraph(budget), any_sizes
        self.variables: ChainMap[int, Any] = ChainMap({ABSENT: None})
        self.stopped = {ABSENT}  # the variables that Paddle marks with `stop_gradient`
        self.sources: dict[Value, ParamSource] = {}
        self.inputs: list[InputSpec] = []
        self.fetched: dict[str, Value] = {}

    def function(self, program: Program, weights: Mapping[str, Weight]) -> ClosedFunction:
        graph, held = self.graph, {}
        for parameter in program.parameters:
            if parameter.stored:
                held[parameter.id] = value = Value(TensorType(*parameter.type))
                self.sources[value], self.variables[parameter.id] = weights[parameter.name], wrap(value)
            else:
                self.variables[parameter.id] = wrap(graph.zeros(*parameter.type))
            if not parameter.trainable:
                self.stopped.add(parameter.id)
        for operation in _with_ends_in_order(program.body.operations):
            self.operation(operation, self.end if operation.name in _ENDS else self.inner)
        if not self.fetched:
            raise Malformed("it has no results")
        results, writes, draws = list(self.fetched.values()), [], graph.draws
        for place, (id, value) in enumerate(held.items()):
            if (new := self.tensor(id))._data is not value:
                writes.append(Write(place, Slot(len(results))))
                results.append(graph.fit(value_in(new), value.tensor_type))
        if type(draws) is Sym or draws:
            self.sources |= {graph.key: Random.KEY, graph.first_draw: Random.DRAWS}
        if type(draws) is Sym:
            results.append(graph.number(draws))
        graph.region.params, graph.region.results = list(self.sources), results
        verify(region := remove_dead_code(graph.region, for_host=True))
        outputs = [Slot(at) for at in range(len(self.fetched))]
        return ClosedFunction(
            region,
            tuple(self.sources.values()),
            tuple(self.inputs),
            (tuple(map(Slot, range(len(self.inputs)))), {}),
            outputs if len(outputs) > 1 else outputs[0],
            tuple(writes),
            Slot(len(results) - 1) if type(draws) is Sym else draws,
        )

    def read(self, id: int) -> Any:
        if id not in self.variables:
            raise Malformed(
                f"value {id} is out of its reach, or is a result that Paddle keeps only for training"
            )
        return self.variables[id]

    def tensor(self, id: int) -> Tensor:
        if not isinstance(x := self.read(id), Tensor):
            raise Malformed(f"value {id} is not a tensor")
        return x

    def operation(self, operation: Operation, translate: Callable[[Operation], Sequence[object]]) -> None:
        """The table's functions check their arguments as they would a user's, so any error is the file's."""
        self.graph.operation = operation.name
        try:
            results = translate(operation)
        except _InOperation:
            raise
        except NeedsValue:
            raise _InOperation(
                f"the op {operation.name!r} takes an axis or a count from the data, and oarlock needs it fixed"
            ) from None
        except Exception as error:
            if is_from_handler(error):
                raise
            raise _InOperation(f"the op {operation.name!r}: {error}") from None
        has_gradient = any(
            id not in self.stopped and isinstance(self.variables.get(id), Tensor) for id in operation.operands
        )
        for result, item in zip(operation.results, results):
            if result.stop_gradient:
                self.stopped.add(result.id)
                if (
                    has_gradient
                    and not operation.blocks
                    and isinstance(item, Tensor)
                    and item.dtype.differentiable
                ):
                    item = item.detach()
            if item is not None:
                self.variables[result.id] = item

    def end(self, operation: Operation) -> list[Tensor]:
        """An input or a result of the program."""
        name = fields.of_kind(operation.attrs.get("name", operation.attrs.get("output_name")), str)
        if operation.name in ("pd_op.fetch", "builtin.shadow_output"):
            (id,) = operation.operands
            self.fetched[unused_name(name, self.fetched)] = value_in(movement.copy(self.tensor(id)))
            return []
        ((_, kind, stop_gradient),) = operation.results
        if not isinstance(kind, Declared) or name in (spec.name for spec in self.inputs):
            raise Malformed(f"the input {name[:60]!r} is not a tensor, or is there twice")
        sizes = [-1 if size < 0 or self.any_sizes else size for size in kind.shape]
        shape = tuple(Sym.of(Value(SIZE)) if size < 0 else size for size in sizes)
        value = Value(TensorType(self.graph.sound(shape), kind.dtype))
        self.sources |= input_sources(value, len(self.inputs))
        self.inputs.append(InputSpec(sizes, kind.dtype, name, stop_gradient))
        return [wrap(value)]

    def inner(self, operation: Operation) -> Sequence[object]:
        if operation.name in ("pd_op.if", "pd_op.while"):
            written = list(dict.fromkeys(id for block in operation.blocks for id in block.written))
            found = (self.branch if operation.name == "pd_op.if" else self.loop)(operation, written)
            self.variables.update(zip(written, found))
            return found[len(written) :]
        function = _entry(self.table, operation.name)
        if function is None:
            raise Malformed("it cannot stand here")
        operands, attrs = list(map(self.read, operation.operands)), dict[str, object](operation.attrs)
        if _takes_declared(function):
            attrs["declared"] = operation.results[0].type
        given = self.graph.on_each_path(lambda: function(*_own(operands), **attrs))
        return given if isinstance(given, tuple) else [given]

    # Control flow. The variables that a block writes in place go through it, before its declared values.

    def truth(self, test: object) -> Bool:
        if not isinstance(test, Tensor):
            raise Malformed("its test is not a tensor")
        return convert(movement.reshape(test, shape=()).item(), bool)

    def block(
        self, block: Block, given: Mapping[int, object], written: list[int]
    ) -> tuple[list[Any], list[Any]]:
        """Gives the values of `written` at its end, and what it yields."""
        outer, self.variables = self.variables, self.variables.new_child(dict(given))
        operations, yielded = block.operations, []
        if operations and operations[-1].name == "cf.yield":
            operations, yielded = operations[:-1], operations[-1].operands
        for operation in operations:
            self.operation(operation, self.inner)
        found = list(map(self.read, written)), list(map(self.read, yielded))
        self.variables = outer
        return found

    def branch(self, operation: Operation, written: list[int]) -> list[Any]:
        def side(block: Block) -> list[Carried]:
            changed, yielded = self.block(block, {}, written)
            return [*changed, *_conformed(yielded, operation.results)]

        (test,), (then, otherwise) = operation.operands, operation.blocks
        return self.graph.cond(self.truth(self.read(test)), lambda: side(then), lambda: side(otherwise))

    def loop(self, operation: Operation, written: list[int]) -> list[Any]:
        def body(*carried: Carried) -> tuple[Bool, list[Carried]]:
            ids = [*written, *(param.id for param in block.params)]
            changed, (again, *yielded) = self.block(block, dict(zip(ids, carried, strict=True)), written)
            return self.truth(again), [*changed, *_conformed(yielded, block.params)]

        (test, *first), (block,) = map(self.read, operation.operands), operation.blocks
        initial = [*map(self.read, written), *_conformed(first, block.params)]
        return self.graph.loop(self.truth(test), initial, body)


def _conformed(given: Sequence[Carried], results: Sequence[Result]) -> list[Carried]:
    """Paddle lets a single number have one rank on one path and another on the next."""
    if len(given) != len(results):
        raise Malformed(f"{len(given)} values stand for {len(results)}")
    return [
        movement.reshape(x, shape=(1,) * len(kind.shape))
        if isinstance(x, Tensor) and isinstance(kind, Declared) and x.ndim != len(kind.shape)
        else x
        for x, (_, kind, _) in zip(given, results)
    ]
