"""Splits a loop with a large state into a loop over segments, so that its gradient keeps few states at a time.

The way back keeps the state at the start of each segment, and then that of each turn of one. Segment `i` has `i` turns,
or more at first, so `n` turns take memory for about `3 * sqrt(n)` states. No bit changes.
"""

from __future__ import annotations

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Bool, Sym, both, greatest
from oarlock.runtime.ir.types import ListType, TensorType

from ..cloning import Cloner
from . import emitting
from .survey import Survey

_LARGE_BYTES = 1 << 13
_LEAST_TURNS = 64


def in_segments(function: Region, survey: Survey) -> Region:
    loops = {node for node in function.walk() if node.op is ins.LOOP and _is_large(node, survey)}
    return _Splitter(loops).graph(function) if loops else function


def _is_large(loop: Node, survey: Survey) -> bool:
    params = loop.regions[0].params
    if not survey.is_on_path(loop) or any(type(param.type) is ListType for param in params):
        return False
    if any(size in params for param in params for size in param.sizes()):
        return False
    kinds = [param.type for param in survey.state_of(loop) if type(param.type) is TensorType]
    if any(type(size) is Sym for kind in kinds for size in kind.shape):
        return True
    return sum(int(kind.size) * kind.dtype.itemsize for kind in kinds) >= _LARGE_BYTES


class _Splitter(Cloner):
    def __init__(self, loops: set[Node]) -> None:
        super().__init__(Builder())
        self.loops = loops

    def node(self, node: Node) -> None:
        if node not in self.loops:
            return super().node(node)
        builder, (old,) = self.builder, node.regions

        def turn(params: list[Value]) -> tuple[Bool, list[Value]]:
            left = Sym.of(params[0]) - 1
            for param, value in zip(old.params, params[2:]):
                self.bind(param, value)
            self.nodes(old.nodes)
            test = self.value_map[old.results[0]]
            return both(test, left > 0), [builder.number(left), *self.values(old.results)]

        def segment(params: list[Value]) -> tuple[Bool, list[Value]]:
            number = Sym.of(params[0])
            initial = [builder.number(greatest(number, _LEAST_TURNS)), builder.number(True), *params[1:]]
            _, test, *state = emitting.append_loop(
                builder, True, initial, emitting.loop_body(builder, initial, turn)
            )
            return Sym.of(test), [builder.number(number + 1), *state]

        initial = [builder.number(0), *self.values(node.inputs[1:])]
        body = emitting.loop_body(builder, initial, segment)
        _, *state = emitting.append_loop(builder, self.value_map[node.inputs[0]], initial, body)
        for result, value in zip(node.results, state):
            self.bind(result, value)
