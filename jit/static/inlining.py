"""A static program, as a `Destination` for `inline`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.eager import Tensor
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.symbolic import Bool, Int, Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from ..function.closed import ClosedFunction, Write
from ..function.inlining import InliningCloner, inline
from . import slicing
from .builder import ProgramBuilder
from .values import at_user_line

if TYPE_CHECKING:
    from .tracer import StaticTracer


class IntoProgram:
    """The function becomes one operation of this `name`."""

    def __init__(self, tracer: StaticTracer, name: str) -> None:
        self.tracer, self.builder, self.name = tracer, tracer.builder, name

    def random_state(self) -> tuple[Sym, Sym]:
        return self.builder.random_state()

    def count_draws(self, count: Int) -> None:
        self.builder.count_draws(count)

    def append(self, function: ClosedFunction, params: list[object]) -> list[object]:
        builder, graph, cloner = self.builder, function.graph, InliningCloner(self.builder, ())
        for param, x in zip(graph.params, params, strict=True):
            cloner.value_map[param] = self.tracer.value(x) if isinstance(x, Tensor) else x

        def result(value: ir.Value) -> object:
            if type(value.type) is not TensorType:
                return cloner.value_map[value]
            return builder.handle(builder.apply(movement.copy, [cloner.value_map[value]], {}, True))

        with builder.activated(), builder.copying_nodes(), builder.log.grouped(self.name):
            cloner.nodes(graph.nodes)
            return list(map(result, graph.results))

    def write(self, write: Write, target: Tensor, new: Tensor, happened: Bool) -> None:
        """A feed is never written. On a path without the write, `new` has the old numbers."""
        if happened is not False and target.persistable:
            self.tracer.write(target, movement.detach(new), self.name)

    def tie(self, function: ClosedFunction, params: list[object], results: list[object]) -> list[object]:
        """The values of a program share no memory."""
        return results

    def choose(self, tag: Sym, options: tuple[object, ...]) -> object:
        raise ValueError(at_user_line(f"{self.name} has results whose form depends on the data"))


def copied_value(tracer: StaticTracer, source: ProgramBuilder, value: ir.Value) -> ir.Value:
    """Computes a value of another program, from constants, random draws and persistable variables."""
    part = slicing.cut(source, [value], draws=True)
    fed = [variable.name for variable in part.variables if variable.handle is None]
    if fed or not source.numbers.varying.keys().isdisjoint(part.numbers):
        raise ValueError(
            at_user_line(f"an initial value cannot depend on {', '.join(fed) or 'a learning rate'}")
        )
    handles = [variable.handle for variable in part.variables if variable.handle is not None]
    (result,) = inline(part.for_run(), IntoProgram(tracer, "assign"), handles)
    return tracer.value(result)
