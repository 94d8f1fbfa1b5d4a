"""What the passes over pure functions share: ways to append ops, loops and whole functions to a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from oarlock.eager.core.mode import state
from oarlock.eager.core.op_tracing import OpTracer, modes
from oarlock.runtime.dtypes import bool_, float64, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.symbolic import Bool, Number, Shape, Size, Sym
from oarlock.runtime.ir.types import ListType, ScalarType, TensorType, Type
from oarlock.runtime.ops import movement, sources

from ..cloning import Cloner
from ..residuals import erase_sizes

Argument = Value | Number  # a tensor, or a plain or symbolic number
NUMBER_DTYPES = {bool: bool_, int: int64, float: float64}


class Unsupported(Exception):
    """A pass cannot take this function. Its caller has another, slower way."""


@contextlib.contextmanager
def tracing(builder: Builder, recorded: bool = True) -> Iterator[None]:
    """Ops on wrapped values append to `builder`."""
    with builder.activated(), modes(OpTracer(builder), recorded):
        state.autocast = None
        yield


@contextlib.contextmanager
def new_function(model: Region) -> Iterator[Builder]:
    """A builder, on the device of `model`, whose region is to become a function."""
    builder = Builder()
    kinds = (value.type for value in (*model.params, *model.results))
    builder.device = next((kind.device for kind in kinds if type(kind) is TensorType), builder.device)
    with tracing(builder):
        yield builder


def as_argument(value: Value) -> Argument:
    return Sym.of(value) if type(value.type) is ScalarType else value


def as_value(builder: Builder, argument: Argument) -> Value:
    return argument if isinstance(argument, Value) else builder.number(argument)


def bound(builder: Builder, function: Region, args: Iterable[Argument]) -> Cloner:
    """A cloner for the nodes and the types of `function`, given these arguments."""
    cloner = Cloner(builder)
    cloner.value_map.update(zip(function.params, args, strict=True))
    return cloner


def inline(builder: Builder, function: Region, args: Iterable[Argument]) -> list[Value]:
    cloner = bound(builder, function, args)
    cloner.nodes(function.nodes)
    return cloner.values(function.results)


def filled(builder: Builder, kind: Type, number: Number = 0) -> Value:
    assert type(kind) is TensorType
    attrs = {"shape": kind.shape, "value": number, "dtype": kind.dtype}
    return builder.append(sources.full, [], [Value(kind)], attrs).result


def with_axes(kind: Type, lead: Shape) -> Type:
    """The type of a tensor, or of a list of tensors, with more axes in front."""
    if type(kind) is ListType:
        return ListType(erase_sizes(with_axes(kind.item, lead)))
    assert type(kind) is TensorType
    return kind.with_shape((*lead, *kind.shape))


def row_window(x: Value, position: Size) -> movement.Window:
    return (position, *movement.whole(x.tensor_type.shape[1:]))


def row(builder: Builder, x: Value, position: Size) -> Value:
    return builder.apply(movement.window, [x], {"window": row_window(x, position)}, recorded=True)


def new_list(builder: Builder, item: Type) -> Value:
    return builder.emit(ins.LIST_NEW, [], ListType(erase_sizes(item)))


def pushed(builder: Builder, items: Value, item: Value) -> Value:
    return builder.emit(ins.LIST_PUSH, [items, item], items.type)


def stacked(builder: Builder, items: Value, kind: Type, recorded: bool = True) -> Value:
    return builder.append(ins.LIST_STACK, [items], [Value(kind)], recorded=recorded).result


def _carrier(value: Value) -> Value:
    return Value(ScalarType(value.type.kind) if type(value.type) is ScalarType else value.type)


def loop_body(
    builder: Builder, initial: Sequence[Value], turn: Callable[[list[Value]], tuple[Bool, list[Value]]]
) -> Region:
    """`turn(carried)` gives the next test and the next values, which keep their shapes."""
    with builder.inside(Region(map(_carrier, initial))) as body:
        test, following = turn(body.params)
        body.results = [builder.number(test), *following]
    return body


def append_loop(builder: Builder, test: Bool, initial: Sequence[Value], body: Region) -> list[Value]:
    results = [Value(value.type) for value in body.params]
    return builder.append(ins.LOOP, [builder.number(test), *initial], results, regions=[body]).results


def has_own_sizes(values: Iterable[Value], function: Region) -> bool:
    """Whether their shapes depend on what `function` computes."""
    return not set(function.params).issuperset(size for value in values for size in value.sizes())
