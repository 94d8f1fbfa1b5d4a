"""Regions, and the `If` and `Loop` that hold them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.types import BOOL, INT, ListType
from oarlock.runtime.ops.movement import expand

from ..lowering.target import Operand
from . import accumulators, lists
from .writer import CONVERSIONS, Subgraph, Writer, dtype_of


def _state(g: Writer, node: Node) -> dict[str | DType, Value]:
    return dict(g.state) if accumulators.uses_state(*node.regions) else {}


def _with_state(g: Writer, state: dict[str | DType, Value], values: Sequence[Value]) -> list[Value]:
    """Takes the state from the end of `values`, and gives the rest."""
    count = len(values) - len(state)
    g.state |= zip(state, values[count:])
    return list(values[:count])


def _cond(g: Writer, node: Node) -> list[Value]:
    state = _state(g, node)
    kinds = [value.type for value in (*node.results, *state.values())]

    def branch(region: Region) -> Subgraph:
        g.state |= state
        filler = [] if kinds else [g.number(0)]  # an `If` must have a result, even if it only checks
        return g.subgraph([], lambda: [*g.write_region(region), *map(g.state.__getitem__, state), *filler])

    then, otherwise = map(branch, node.regions)
    results = g.node("If", kinds or [INT], node.inputs[0], then_branch=then, else_branch=otherwise)
    return _with_state(g, state, results[: len(kinds)])


def _loop(g: Writer, node: Node) -> list[Value]:
    (region,), state = node.regions, _state(g, node)
    filler = [] if node.results or state else [g.number(0)]

    def body(number: Value, test: Value, *carried: Value) -> list[Value]:
        g.bind(region.params, _with_state(g, state, carried)[: len(region.params)])
        return [*g.write_region(region), *map(g.state.__getitem__, state), *filler]

    kinds = [value.type for value in (*region.params, *state.values(), *filler)]
    graph = g.subgraph([INT, BOOL, *kinds], body)
    results = g.node("Loop", kinds, None, *node.inputs, *state.values(), *filler, body=graph)
    return _with_state(g, state, results)[: len(node.results)]


def _undefined(g: Writer, node: Node) -> Sequence[Operand]:
    kind = node.result.type
    if type(kind) is ListType:
        return [lists.empty(g, kind)]
    zero = g.constant(np.zeros((), dtype_of(kind).numpy))
    shape = getattr(kind, "shape", ())
    return [expand(zero, shape=shape)]


CONVERSIONS.update({ins.COND: _cond, ins.LOOP: _loop, ins.UNDEFINED: _undefined})
