"""Lists, as sequences.

A sequence cannot hold sequences, which the gradient of nested loops needs. So an inner list lies flat in the outer
one, followed by an empty tensor whose first size is its length. Only its last item is ever read.
"""

from __future__ import annotations

from oarlock.eager.core.dispatch import apply
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.symbolic import Int, Sym
from oarlock.runtime.ir.types import SIZE, ListType, TensorType, Type
from oarlock.runtime.ops.sources import full

from ..lowering.target import Operand
from .writer import CONVERSIONS, Writer, dtype_of, element_type


def empty(g: Writer, kind: ListType) -> Value:
    return g.node("SequenceEmpty", [kind], dtype=element_type(dtype_of(kind)))[0]


def length(g: Writer, items: Value) -> Sym:
    return Sym.of(g.node("SequenceLength", [SIZE], items)[0])


def item_at(g: Writer, items: Value, position: Int, kind: Type | None = None) -> Value:
    return g.node("SequenceAt", [kind or TensorType((None,), dtype_of(items.type))], items, position)[0]


def inserted(g: Writer, items: Value, item: Operand, *position: Int) -> Value:
    return g.node("SequenceInsert", [items.type], items, item, *position)[0]


def erased(g: Writer, items: Value, *position: Int) -> Value:
    return g.node("SequenceErase", [items.type], items, *position)[0]


def _extended(g: Writer, items: Value, source: Value, start: Int, count: Int) -> Value:
    return g.repeat(count, [items], lambda at, grown: [inserted(g, grown, item_at(g, source, start + at))])[0]


def _inner_length(g: Writer, items: Value) -> Sym:
    return g.size_of(item_at(g, items, -1), 0)


def _push(g: Writer, node: Node) -> list[Value]:
    items, item = node.inputs
    if type(item.type) is not ListType:
        return [inserted(g, items, item)]
    marker = apply(full, shape=(length(g, item), 0), value=0, dtype=dtype_of(item.type))
    return [inserted(g, _extended(g, items, item, 0, length(g, item)), marker)]


def _pop(g: Writer, node: Node) -> list[Value]:
    (items,) = node.inputs
    if type(items.list_type.item) is not ListType:
        return [erased(g, items)]
    return g.repeat(_inner_length(g, items) + 1, [items], lambda _, rest: [erased(g, rest)])


def _get(g: Writer, node: Node) -> list[Value]:
    (items, distance), kind = node.inputs, node.result.type
    if type(kind) is not ListType:
        return [item_at(g, items, -1 - Sym.of(distance), kind)]
    assert g.known(distance) == 0
    count = _inner_length(g, items)
    return [_extended(g, empty(g, kind), items, -1 - count, count)]


CONVERSIONS.update(
    {
        ins.LIST_NEW: lambda g, node: [empty(g, node.result.list_type)],
        ins.LIST_PUSH: _push,
        ins.LIST_POP: _pop,
        ins.LIST_GET: _get,
        ins.LIST_STACK: lambda g, node: g.node(
            "ConcatFromSequence", [node.result.type], *node.inputs, axis=0, new_axis=1
        ),
    }
)
