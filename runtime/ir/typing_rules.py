"""The types of each instruction's operands and results. A rule raises `IllTyped` for a node that breaks it.

The attributes and the number of regions are declared with the instruction, and are checked before its rule runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from . import symbolic
from .graph import Node, Value
from .packing import pack_layout
from .types import (
    ACCUMULATOR,
    BOOL,
    FLOAT,
    INT,
    HandleType,
    ListType,
    ScalarType,
    TensorType,
    Type,
    compatible,
    fits_list,
    number_type,
)

Kind = TypeVar("Kind", bound=Type)

_NOUNS = {TensorType: "a tensor", ScalarType: "a number", ListType: "a list", HandleType: "a handle"}


class IllTyped(Exception):
    """The verifier adds the name of the node's instruction or op."""


def expect(role: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    """`role` says what the values are to their node."""
    given = [value.type for value in values]
    if len(given) != len(types) or not all(map(compatible, given, types)):
        raise IllTyped(f"for its {role}, {given} is given where {list(types)} is expected")


def _signature(node: Node, operands: Sequence[Type], results: Sequence[Type]) -> None:
    expect("operands", node.inputs, operands)
    expect("results", node.results, results)


def _type_at(role: str, values: Sequence[Value], at: int, kind: type[Kind]) -> Kind:
    found = values[at].type if at < len(values) else None
    if not isinstance(found, kind):
        raise IllTyped(f"{role} {at} must be {_NOUNS[kind]}, and is {found or 'missing'}")
    return found


def _operand(node: Node, at: int, kind: type[Kind]) -> Kind:
    return _type_at("operand", node.inputs, at, kind)


def _only_result(node: Node) -> Type:
    """For an instruction whose result has the type that its maker declares."""
    if len(node.results) != 1:
        raise IllTyped(f"it gives one result, not {len(node.results)}")
    return node.result.type


def _expect_item(item: Type, items: ListType) -> None:
    if not fits_list(item, items):
        raise IllTyped(f"{item} is no item of a {items}")


# Control flow


def cond(node: Node) -> None:
    expect("operands", node.inputs, [BOOL])
    results = [value.type for value in node.results]
    for branch in node.regions:
        expect("branch's parameters", branch.params, [])
        expect("branch's results", branch.results, results)


def loop(node: Node) -> None:
    (body,) = node.regions
    carried = [value.type for value in body.params]
    _signature(node, [BOOL, *carried], carried)
    expect("body's results", body.results, [BOOL, *carried])


def undefined(node: Node) -> None:
    _signature(node, [], [_only_result(node)])


def check(node: Node) -> None:
    _signature(node, [BOOL], [])


def host_call(node: Node) -> None:
    if not all(0 <= at < len(node.inputs) for at in node.attrs.get("keeps", ())):
        raise IllTyped(f"it keeps the operands {node.attrs['keeps']}, and has {len(node.inputs)}")


def map_(node: Node) -> None:
    for at in range(len(node.results)):
        _type_at("result", node.results, at, TensorType)


def call(node: Node) -> None:
    graph = node.attrs["routine"].graph
    _signature(node, [value.type for value in graph.params], [value.type for value in graph.results])


def pack(node: Node) -> None:
    kinds = [_type_at("operand", node.inputs, at, TensorType) for at in range(len(node.inputs))]
    if node.sizes:
        raise IllTyped("its operands must have fixed shapes")
    expect("results", node.results, [pack_layout(kinds)[1]])


# Numbers


def upper_bound(node: Node) -> None:
    _signature(node, [INT], [INT])


def literal(node: Node) -> None:
    _signature(node, [], [ScalarType(type(node.attrs["value"]))])


def scalar(node: Node) -> None:
    function = node.attrs["function"]
    if function not in symbolic.FUNCTIONS:
        raise IllTyped(f"there is no function {function!r}")
    first = _operand(node, 0, ScalarType)
    if function == "select":
        chosen = _operand(node, 1, ScalarType)
        _signature(node, [BOOL, chosen, chosen], [chosen])
    elif function in symbolic.CONVERSIONS:
        _signature(node, [first], [ScalarType(symbolic.CONVERSIONS[function])])
    elif function in symbolic.COMPARISONS:
        _signature(node, [first, _operand(node, 1, ScalarType)], [BOOL])
    elif function == "truediv":
        _signature(node, [first, _operand(node, 1, ScalarType)], [FLOAT])
    elif function == "not_":
        _signature(node, [BOOL], [BOOL])
    elif function in ("neg", "abs"):
        _signature(node, [first], [first])
    elif function in symbolic.FLOAT_FUNCTIONS:
        _signature(node, [FLOAT], [FLOAT])
    elif function in symbolic.BITWISE and first.kind is float:
        raise IllTyped(f"{function} takes no float")
    else:
        _signature(node, [first, first], [first])


def item(node: Node) -> None:
    x = _operand(node, 0, TensorType)
    if x.dtype.is_complex or any(type(size) is int and size != 1 for size in x.shape):
        raise IllTyped(f"{x} is not one real number")
    _signature(node, [x], [number_type(x.dtype)])


def unique(node: Node) -> None:
    _signature(node, [], [INT])


# Lists


def list_new(node: Node) -> None:
    _signature(node, [], [_type_at("result", node.results, 0, ListType)])


def list_push(node: Node) -> None:
    items, last = _operand(node, 0, ListType), node.inputs[-1].type
    _signature(node, [items, last], [items])
    _expect_item(last, items)


def list_pop(node: Node) -> None:
    items = _operand(node, 0, ListType)
    _signature(node, [items], [items])


def list_get(node: Node) -> None:
    items = _operand(node, 0, ListType)
    expect("operands", node.inputs, [items, INT])
    _expect_item(_only_result(node), items)


def list_stack(node: Node) -> None:
    items, stacked = _operand(node, 0, ListType), _type_at("result", node.results, 0, TensorType)
    _signature(node, [items], [stacked])
    if not stacked.rank:
        raise IllTyped("its result has no axis for the items")
    _expect_item(stacked.with_shape(stacked.shape[1:]), items)


# The tape


def tracked(node: Node) -> None:
    _signature(node, [_operand(node, 0, TensorType)], [BOOL])


def leaf(node: Node) -> None:
    x = _operand(node, 0, TensorType)
    _signature(node, [x], [x])


def gate(node: Node) -> None:
    x = _operand(node, 0, TensorType)
    _signature(node, [x, BOOL], [x])


def overwrite(node: Node) -> None:
    old = _operand(node, 0, TensorType)
    _signature(node, [old, old], [old])


def spoil(node: Node) -> None:
    _signature(node, [_operand(node, 0, TensorType)], [])


def grad(node: Node) -> None:
    tensors = [_operand(node, at, TensorType) for at in range(len(node.inputs))]
    outputs, inputs = node.attrs["outputs"], len(node.results) // 2
    if outputs < 0 or len(tensors) < 2 * outputs + inputs:
        raise IllTyped(f"{len(tensors)} operands do not make {outputs} outputs and {inputs} inputs")
    expect("cotangents", node.inputs[outputs : 2 * outputs], tensors[:outputs])
    expect("results", node.results, [*tensors[2 * outputs :][:inputs], *[BOOL] * inputs])


def accumulator_new(node: Node) -> None:
    _signature(node, [BOOL], [ACCUMULATOR])


def accumulator_address(node: Node) -> None:
    _signature(node, [ACCUMULATOR], [INT])


def accumulator_has(node: Node) -> None:
    _signature(node, [ACCUMULATOR, INT], [BOOL])


def accumulator_take(node: Node) -> None:
    _signature(node, [ACCUMULATOR], [_content("result", node.results, 0)])


def accumulator_put(node: Node) -> None:
    _signature(node, [ACCUMULATOR, INT, _content("operand", node.inputs, 2)], [])


def accumulator_companion(node: Node) -> None:
    _signature(node, [ACCUMULATOR], [ACCUMULATOR])


def _content(role: str, values: Sequence[Value], at: int) -> Type:
    """An accumulator holds a tensor, and a companion holds an accumulator."""
    if at < len(values) and values[at].type is ACCUMULATOR:
        return ACCUMULATOR
    return _type_at(role, values, at, TensorType)


def unconnected(node: Node) -> None:
    """For a mark, and for a step that a schedule makes up, whose operands are buffers."""
    _signature(node, [], [])
