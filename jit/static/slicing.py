"""Cuts out of a program the nodes that some results need, and makes a closed function of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import INT
from oarlock.runtime.ops import movement

from ..function.closed import (
    ClosedFunction,
    Input,
    ParamSource,
    Random,
    Varying,
    Weight,
    input_sources,
    unused_name,
)
from ..function.structure import Slot
from ..options import InputSpec
from ..transforms.cloning import Cloner
from ..transforms.dead_code import remove_dead_code
from ..transforms.gradient_flow import Flow, closure, grad_operands, is_differentiable
from .builder import ProgramBuilder
from .keys import Variable
from .operations import declared_shape


@dataclass
class Slice:
    """The nodes that `results` need, and what these take from outside."""

    builder: ProgramBuilder
    nodes: list[ir.Node]
    results: list[ir.Value]
    variables: list[Variable]
    numbers: list[ir.Value]  # of `builder.numbers`
    # How many random draws it makes; or, if only a run can tell, the number of the draw after its last.
    draws: ir.Value | int

    def for_run(self, shapes: Sequence[Sequence[int]] | None = None) -> ClosedFunction:
        """Its inputs are the variables, with these shapes if any are given. No input or result is on the tape."""
        fixed: dict[ir.Value, float] = {}
        for variable, shape in zip(self.variables, shapes or ()):
            fixed.update(zip(variable.value.sizes(), _open_sizes(variable, shape), strict=True))
        return self._closed(self.variables, {}, fixed, taped=False)

    def as_model(self, inputs: Sequence[Variable], weights: Mapping[Variable, Weight]) -> ClosedFunction:
        """It can be differentiated. Numbers such as a learning rate are fixed as they are now."""
        fixed = {
            number: ask() for number, ask in self.builder.numbers.varying.items() if number in self.numbers
        }
        return self._closed(inputs, weights, fixed, taped=True)

    def _closed(
        self,
        inputs: Sequence[Variable],
        weights: Mapping[Variable, Weight],
        fixed: Mapping[ir.Value, float],
        taped: bool,
    ) -> ClosedFunction:
        """It gives a list of the results."""
        builder, sources = self.builder, dict[ir.Value, ParamSource]()
        for index, variable in enumerate(inputs):
            sources |= input_sources(variable.value, index)
        sources |= {variable.value: weight for variable, weight in weights.items()}
        random = {builder.numbers.key: Random.KEY, builder.numbers.draws: Random.DRAWS}
        sources |= {
            number: random.get(number) or Varying(builder.numbers.varying[number]) for number in self.numbers
        }
        sources = {param: source for param, source in sources.items() if param not in fixed}

        whole = region_of(self.nodes, self.results)
        whole.params = list(sources)
        draws = self.draws
        if isinstance(draws, ir.Value):
            count = ir.Node(ins.SCALAR, [draws, builder.numbers.draws], {"function": "sub"}, [ir.Value(INT)])
            whole.nodes, whole.results = [*whole.nodes, count], [*whole.results, count.result]
        graph = _SliceCloner(builder, whole, fixed, taped).closed(whole)

        specs, names = [], set[str]()
        for param, source in zip(graph.params, sources.values()):
            if type(source) is Input:
                names.add(name := unused_name(inputs[source.index].name, names))
                specs.append(
                    InputSpec(declared_shape(param.tensor_type), param.tensor_type.dtype, name, not taped)
                )
        return ClosedFunction(
            graph,
            tuple(sources.values()),
            tuple(specs),
            arguments=(tuple(map(Slot, range(len(specs)))), {}),
            outputs=list(map(Slot, range(len(self.results)))),
            draws=draws if isinstance(draws, int) else Slot(len(self.results)),
        )


def _open_sizes(variable: Variable, shape: Sequence[int]) -> list[int]:
    return [n for size, n in zip(variable.value.tensor_type.shape, shape) if type(size) is Sym]


def _count_of_draws(builder: ProgramBuilder) -> ir.Value | int:
    """As in a `Slice`."""
    count, value = 0, builder.keys.latest(builder.numbers.draws)
    while value.producer is not None and value.producer.attrs.get("function") == "add":
        value, step = value.producer.inputs
        if step.producer is None or step.producer.op is not ins.LITERAL:
            return builder.keys.latest(builder.numbers.draws)
        count += step.producer.attrs["value"]
    return count if value is builder.numbers.draws else builder.keys.latest(builder.numbers.draws)


def _has_effect(node: ir.Node) -> bool:
    return any(Effect.EXTERNAL in inner.effects for inner in region_of([node]).walk())


def _needed(
    nodes: Sequence[ir.Node], results: Iterable[ir.Value], roots: Collection[ir.Node]
) -> tuple[list[ir.Node], set[ir.Value]]:
    """The nodes behind `results` and `roots`, and every value that they use."""
    live, kept, on_tape = {v for value in results for v in (value, *value.sizes())}, [], False
    for node in reversed(nodes):
        if node in roots or not live.isdisjoint(node.results):
            kept.append(node)
            on_tape = on_tape or any(inner.op is ins.GRAD for inner in region_of([node]).walk())
            # The old numbers do not matter to a write; only a later gradient needs their place.
            live.update(
                node.inputs[1:] + node.sizes if node.op is ins.OVERWRITE and not on_tape else node.uses()
            )
    return kept[::-1], live


def cut(
    builder: ProgramBuilder,
    results: Sequence[ir.Value],
    fed: Collection[str] = (),
    effects: bool = False,
    draws: bool = False,
) -> Slice:
    """A check stays if the run has all that it looks at: what `results` need, and the variables named in `fed`.

    With `draws` it counts all the program's random draws, as a run of the whole would.
    """
    nodes, count = builder.graph.nodes, _count_of_draws(builder) if draws else 0
    wanted = [*results, count, builder.numbers.draws] if isinstance(count, ir.Value) else results
    roots = {node for node in nodes if effects and _has_effect(node)}
    _, live = _needed(nodes, wanted, roots)
    at_hand = {builder.numbers.key, builder.numbers.draws, *builder.numbers.varying}
    for value, variable in builder.keys.variables.items():
        if value in live or variable.name in fed or not live.isdisjoint(value.sizes()):
            at_hand.update((value, *value.sizes()))
    for node in nodes:
        if at_hand.issuperset(node.uses()) and (effects or not _has_effect(node)):
            at_hand.update(node.results)
            if node.op is ins.CHECK:
                roots.add(node)
    kept, live = _needed(nodes, wanted, roots)
    variables = [
        v for key, v in builder.keys.variables.items() if key in live or not live.isdisjoint(key.sizes())
    ]
    numbers = [
        value
        for value in (*builder.numbers.varying, builder.numbers.key, builder.numbers.draws)
        if value in live
    ]
    return Slice(builder, kept, list(results), variables, numbers, count)


class _SliceCloner(Cloner):
    """Puts in the numbers that are known. For `grad` nodes, it spells out where gradients start and stop."""

    def __init__(
        self, builder: ProgramBuilder, whole: ir.Region, fixed: Mapping[ir.Value, float], taped: bool
    ) -> None:
        super().__init__(Builder())
        self.value_map.update(fixed)
        grads = [node for node in whole.walk() if node.op is ins.GRAD]
        self.on_tape, self.taped = bool(grads), taped
        self.leaves = {value for node in grads for value in grad_operands(node).inputs}
        self.leaves |= (builder.flags.leaves - builder.flags.stopped) if grads else set()
        stopped = builder.flags.stopped
        if not taped:
            stopped = stopped & builder.flags.settled if grads else set()
        self.stopped = stopped - self.leaves

    def closed(self, whole: ir.Region) -> ir.Region:
        graph = self.graph(whole)
        if self.taped:
            return remove_dead_code(graph, for_host=True)
        if self.on_tape:
            builder = Builder(graph)
            graph.results = [
                builder.apply(movement.detach, [v], {}) if is_differentiable(v) else v for v in graph.results
            ]
            _settle_orders(graph)
        else:
            for node in graph.walk():
                node.recorded = False
        return remove_dead_code(graph, for_host=True)

    def region(self, old: ir.Region) -> ir.Region:
        with self.builder.inside(ir.Region(self.fresh(old.params))) as new:
            self._mark(old.params)
            self.nodes(old.nodes)
            new.results = self.values(old.results)
        return new

    def node(self, node: ir.Node) -> None:
        if node.op is ins.OVERWRITE and node.inputs[0] not in self.value_map:
            self.value_map[node.result] = self.value_map[node.inputs[1]]
        else:
            super().node(node)
        self._mark(node.results)

    def _mark(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            image = self.value_map[value]
            if value in self.leaves:
                leaf = self.builder.append(ins.LEAF, [image], [ir.Value(image.type)], recorded=True)
                self.value_map[value] = leaf.result
            elif value in self.stopped:
                self.value_map[value] = self.builder.apply(movement.detach, [image], {})


def _settle_orders(graph: ir.Region) -> None:
    """A backward pass is recorded only if another goes through it, since one that is not can be native."""
    grads = [node for node in graph.walk() if node.op is ins.GRAD]
    behind = closure([v for node in grads for v in grad_operands(node).outputs], Flow(graph.nodes).parents)
    for node in grads:
        node.recorded = node.recorded and not behind.isdisjoint(node.results)
        node.attrs = {**node.attrs, "create_graph": node.recorded}
