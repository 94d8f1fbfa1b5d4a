"""Branches, loops and lists. Our lists never change, so one is copied before Paddle changes it, unless it is dead.

Paddle's arrays cannot hold an empty tensor, so each item lies there flat, with one more element at its end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import ListType, TensorType, Type
from oarlock.runtime.ops.movement import Span, expand, reshape

from ...lowering.movement import axis_window
from ...lowering.target import Operand, Unsupported, element_dtype
from .writer import CONVERSIONS, Writer

_LENGTH = TensorType((1,), int64)


def last_uses(region: Region) -> Iterator[tuple[Node, Value]]:
    """Each node with a list of its own region that it uses once, and that nothing uses after it."""
    unused = {value for value in region.defined() if type(value.type) is ListType} - set(region.results)
    for node in reversed(region.nodes):
        for inner in node.regions:
            yield from last_uses(inner)
        if unused:
            uses = node.uses()
            yield from ((node, value) for value in node.inputs if value in unused and uses.count(value) == 1)
            unused.difference_update(uses)


def _owned(g: Writer, node: Node, value: Value) -> Value:
    return g.copy(value) if type(value.type) is ListType and (node, value) not in g.last_uses else value


def _yielded(g: Writer, region: Region) -> list[Value]:
    """A list from outside, or one that is yielded twice, would then have two owners."""
    results, own = g.write_region(region), region.defined()
    is_shared = lambda x: type(x.type) is ListType and (x not in own or results.count(x) > 1)
    return [g.copy(value) if is_shared(value) else value for value in results]


def _cond(g: Writer, node: Node) -> list[Value]:
    blocks = [g.block([], lambda region=region: _yielded(g, region)) for region in node.regions]
    return g.node("if", [value.type for value in node.results], node.inputs[0], blocks=blocks)


def _loop(g: Writer, node: Node) -> list[Value]:
    (region,), (test, *initial) = node.regions, node.inputs

    def turn(*carried: Value) -> list[Value]:
        g.bind(region.params, carried)
        return _yielded(g, region)

    kinds = [value.type for value in region.params]
    return g.loop(Sym.of(test), [_owned(g, node, value) for value in initial], kinds, turn)


def _new_list(g: Writer, kind: ListType) -> Value:
    if type(kind.item) is ListType:
        raise Unsupported("Paddle has no lists of lists")
    return g.node("create_array", [kind], dtype=element_dtype(kind))[0]


def _undefined(g: Writer, node: Node) -> Sequence[Operand]:
    kind = node.result.type
    if type(kind) is ListType:
        return [_new_list(g, kind)]
    return [expand(g.constant(np.zeros((), element_dtype(kind).numpy)), shape=getattr(kind, "shape", ()))]


def _tensor_type(kind: Type) -> TensorType:
    return kind if type(kind) is TensorType else TensorType((), element_dtype(kind))


def _push(g: Writer, node: Node) -> list[Value]:
    items, kind = _owned(g, node, node.inputs[0]), _tensor_type(node.inputs[1].type)
    flat = reshape(wrap(g.named(g.name(node.inputs[1]), kind)), shape=(kind.size,))
    return g.node(
        "array_write_", [items.type], items, g.padded(flat, [(0, 1)]), g.op("array_length", _LENGTH, items)
    )


def _pop(g: Writer, node: Node) -> list[Value]:
    items = _owned(g, node, node.inputs[0])
    kinds = [items.type, TensorType((None,), element_dtype(items.type))]
    return g.node("array_pop", kinds, items, index=-1)[:1]


def _get(g: Writer, node: Node) -> list[Tensor]:
    (items, distance), kind = node.inputs, _tensor_type(node.result.type)
    position = g.op("array_length", _LENGTH, items) - 1 - g.tensor(distance)
    flat = g.op("array_read", kind.with_shape((kind.size + 1,)), items, position)
    return [reshape(axis_window(flat, 0, Span(0, kind.size)), shape=kind.shape)]


def _stack(g: Writer, node: Node) -> list[Tensor]:
    kind = node.result.tensor_type
    size = math.prod(kind.shape[1:])
    kinds = [kind.with_shape((kind.shape[0], size + 1)), TensorType((None,), int32)]
    rows = wrap(g.node("array_to_tensor", kinds, node.inputs[0], axis=0, use_stack=True)[0])
    return [reshape(axis_window(rows, 1, Span(0, size)), shape=kind.shape)]


def _no_accumulators(g: Writer, node: Node) -> list[Value]:
    raise Unsupported("Paddle has nothing for a `grad` that passes through a branch, a loop or a list")


CONVERSIONS.update(
    {
        ins.COND: _cond,
        ins.LOOP: _loop,
        ins.UNDEFINED: _undefined,
        ins.LIST_NEW: lambda g, node: [_new_list(g, node.result.list_type)],
        ins.LIST_PUSH: _push,
        ins.LIST_POP: _pop,
        ins.LIST_GET: _get,
        ins.LIST_STACK: _stack,
        ins.ACCUMULATOR_NEW: _no_accumulators,
        ins.UNIQUE: _no_accumulators,
    }
)
