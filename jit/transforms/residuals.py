"""Hands the values that a backward region needs out of the forward region that made them.

A branch yields them as further results; a loop pushes them on lists. Each value is exported once.
"""

from __future__ import annotations

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import INT, ListType, ScalarType, TensorType, Type

from .cloning import Cloner


def erase_sizes(kind: Type) -> Type:
    """A type that names no graph value: that of a list's items, or of a value that does not exist."""
    if type(kind) is not TensorType:
        return kind
    return kind.with_shape(tuple(0 if type(size) is Sym else size for size in kind.shape))


def is_free_to_remake(value: Value) -> bool:
    node = value.producer
    return node is not None and not (node.inputs or node.sizes or node.regions or node.effects)


def wanted_from(forward: Region, backward: Region, cloner: Cloner) -> list[Value]:
    """What `backward` uses of `forward`, numbers first. Constants are made again in the cloner's open region."""
    defined = forward.defined()
    used = dict.fromkeys(
        value for used in backward.free() for value in (*used.sizes(), used) if value in defined
    )
    cloner.nodes(value.producer for value in used if value.producer and is_free_to_remake(value))
    return sorted((v for v in used if not is_free_to_remake(v)), key=lambda v: type(v.type) is not ScalarType)


class Exports:
    def __init__(self) -> None:
        self._made: dict[tuple[Node, Value | None], Value] = {}

    def from_branch(self, node: Node, side: int, value: Value, cloner: Cloner) -> None:
        """Makes `cloner` put a result of the `cond` for `value`."""
        if (node, value) not in self._made:
            node.regions[side].results.append(value)
            other = node.regions[1 - side]
            other.results.append(Builder(other).emit(ins.UNDEFINED, [], erase_sizes(value.type)))
            self._made[node, value] = _add_result(node, cloner.type(value.type))
        cloner.bind(value, self._made[node, value])

    def from_loop(self, node: Node, nodes: list[Node], value: Value | None) -> Value:
        """The list of what `value` was in each turn; for None, the number of turns. `nodes` holds the loop."""
        if (node, value) not in self._made:
            inner = Builder(node.regions[0])
            if value is None:
                count = Value(INT)
                following = inner.emit(ins.SCALAR, [count, inner.number(1)], INT, function="add")
                self._made[node, value] = carry(node, nodes, count, following)
            else:
                items = Value(ListType(erase_sizes(value.type)))
                following = inner.emit(ins.LIST_PUSH, [items, value], items.type)
                self._made[node, value] = carry(node, nodes, items, following)
        return self._made[node, value]


def carry(loop: Node, nodes: list[Node], param: Value, following: Value) -> Value:
    """Makes a loop in `nodes` carry one more value, a count from 0 or a list from empty, and gives its result."""
    before, (body,) = Builder(), loop.regions
    loop.inputs.append(
        before.emit(ins.LIST_NEW, [], param.type) if type(param.type) is ListType else before.number(0)
    )
    nodes.insert(nodes.index(loop), before.region.nodes[0])
    body.params.append(param)
    body.results.append(following)
    return _add_result(loop, param.type)


def _add_result(node: Node, kind: Type) -> Value:
    result = Value(kind)
    result.producer = node
    node.results.append(result)
    return result


def bind_item(cloner: Cloner, old: Value, item: Value) -> None:
    """Makes an item that has just been taken from a list stand for `old`, whose sizes the cloner knows."""
    if type(item.type) is TensorType:
        item.type = cloner.type(old.type)
        assert item.producer is not None
        item.producer.sizes = list(item.sizes())
    cloner.bind(old, item)
