"""The running gradient sums that pass through control flow. ONNX has no memory to write, so they are state.

An accumulator is a position, with 0 for null. `Writer.state` holds the number of the backward pass that filled each
one, a sequence of sums for each dtype, and a count of passes; every branch and loop that uses them passes them on.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import DType, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region
from oarlock.runtime.ir.symbolic import Int, Sym, select
from oarlock.runtime.ir.types import INT, ListType, TensorType

from ..lowering.target import Operand
from . import lists
from .writer import CONVERSIONS, Writer, dtype_of

_STATEFUL = (ins.UNIQUE, ins.ACCUMULATOR_NEW, ins.ACCUMULATOR_HAS, ins.ACCUMULATOR_TAKE, ins.ACCUMULATOR_PUT)
_MARKS = TensorType((None,), int64)


def uses_state(*regions: Region) -> bool:
    return any(node.op in _STATEFUL for region in regions for node in region.walk())


def begin(g: Writer, graph: Region) -> None:
    """Makes the state, with just the null accumulator."""
    sums = [node.inputs[2] for node in graph.walk() if node.op is ins.ACCUMULATOR_PUT]
    sums += [node.result for node in graph.walk() if node.op is ins.ACCUMULATOR_TAKE]
    # A zero that onnxruntime cannot fold. It loses an `If`'s result that becomes a constant of unforeseen size.
    zero = lists.length(g, lists.empty(g, ListType(INT)))
    g.state = {"passes": g.number(zero), "marks": g.named(g.name(g.vector([zero])), _MARKS)}
    g.state |= {
        dtype_of(v.type): lists.empty(g, ListType(TensorType((None,), dtype_of(v.type)))) for v in sums
    }
    _add_places(g)


def _add_places(g: Writer) -> None:
    for key, sums in g.state.items():
        if isinstance(key, DType):
            g.state[key] = lists.inserted(g, sums, g.constant(np.zeros(0, key.numpy)))


def _mark(g: Writer, accumulator: Sym, number: Int) -> None:
    g.state["marks"] = g.node(
        "ScatterElements", [_MARKS], g.state["marks"], g.vector([accumulator]), g.vector([number])
    )[0]


def _unique(g: Writer, node: Node) -> Sequence[Operand]:
    g.state["passes"] = g.number(Sym.of(g.state["passes"]) + 1)
    return [g.state["passes"]]


def _new(g: Writer, node: Node) -> Sequence[Operand]:
    position = g.size_of(g.state["marks"], 0)
    g.state["marks"] = g.node("Concat", [_MARKS], g.state["marks"], g.vector([0]), axis=0)[0]
    _add_places(g)
    return [select(Sym.of(node.inputs[0]), position, 0)]


def _has(g: Writer, node: Node) -> Sequence[Operand]:
    accumulator, number = node.inputs
    return [Sym.of(g.node("Gather", [INT], g.state["marks"], accumulator)[0]) == Sym.of(number)]


def _take(g: Writer, node: Node) -> Sequence[Operand]:
    accumulator, kind = g.symbol(node.inputs[0]), node.result.tensor_type
    if not node.attrs["keep"]:
        _mark(g, accumulator, 0)
    return [wrap(lists.item_at(g, g.state[kind.dtype], accumulator, kind))]


def _put(g: Writer, node: Node) -> Sequence[Operand]:
    accumulator, total = g.symbol(node.inputs[0]), node.inputs[2]
    _mark(g, accumulator, select(accumulator == 0, 0, Sym.of(node.inputs[1])))
    g.state[total.tensor_type.dtype] = lists.inserted(
        g, lists.erased(g, g.state[total.tensor_type.dtype], accumulator), total, accumulator
    )
    return []


CONVERSIONS.update(
    {
        ins.UNIQUE: _unique,
        ins.ACCUMULATOR_NEW: _new,
        ins.ACCUMULATOR_ADDRESS: lambda g, node: node.inputs,
        ins.ACCUMULATOR_HAS: _has,
        ins.ACCUMULATOR_TAKE: _take,
        ins.ACCUMULATOR_PUT: _put,
    }
)
