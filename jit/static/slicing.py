"""Cuts out of a program the closed graph that some results need, and appends a closed graph to one.

`cut(draft, results).graph()` and `inline(draft, graph, args, name)` are also the way out to a file and back.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from ..execution.partition import region_of
from ..transforms.cloning import Cloner
from ..transforms.dead_code import remove_dead_code
from ..transforms.gradient_flow import Flow, closure, grad_operands, is_differentiable
from .draft import Draft, Variable
from .values import at_user_line


@dataclass
class Slice:
    """The nodes that `results` need, and what these take from outside."""

    draft: Draft
    nodes: list[ir.Node]
    results: list[ir.Value]
    variables: list[Variable]
    numbers: list[ir.Value]  # of `draft.numbers`, `draft.key` and `draft.draws`

    def graph(self, shapes: Sequence[Sequence[int]] | None = None, taped: bool = False) -> ir.Region:
        """It takes the variables, then the numbers; and without `shapes`, then each of the variables' open sizes.

        No parameter has to be on the tape, and unless `taped` no result is.
        """
        tensors, fixed = [variable.value for variable in self.variables], dict[Any, int]()
        for value, shape in zip(tensors, shapes or ()):
            fixed.update(
                (size.atom, n) for size, n in zip(value.tensor_type.shape, shape) if type(size) is Sym
            )
        sizes = [size for value in tensors for size in value.sizes() if size not in fixed]
        whole = region_of(self.nodes, self.results)
        whole.params = tensors + self.numbers + sizes
        return _Closer(self.draft, whole, fixed, taped).closed(whole)


def _has_effect(node: ir.Node) -> bool:
    return any(
        inner.attrs.get("effect") or getattr(inner.op, "effect", False) for inner in region_of([node]).walk()
    )


def _needed(nodes: Sequence[ir.Node], results: Iterable[ir.Value], roots: Collection[ir.Node]) -> Any:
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


def cut(draft: Draft, results: Sequence[ir.Value], fed: Collection[str] = (), effects: bool = False) -> Slice:
    """A check stays if the run has all that it looks at: what `results` need, and the variables named in `fed`."""
    nodes = draft.graph.nodes
    roots = {node for node in nodes if effects and _has_effect(node)}
    _, live = _needed(nodes, results, roots)
    at_hand = {draft.key, draft.draws, *draft.numbers}
    for value, variable in draft.variables.items():
        if value in live or variable.name in fed or not live.isdisjoint(value.sizes()):
            at_hand.update((value, *value.sizes()))
    for node in nodes:
        if at_hand.issuperset(node.uses()) and (effects or not _has_effect(node)):
            at_hand.update(node.results)
            if node.op is ins.CHECK:
                roots.add(node)
    kept, live = _needed(nodes, results, roots)
    variables = [v for key, v in draft.variables.items() if key in live or not live.isdisjoint(key.sizes())]
    numbers = [value for value in (*draft.numbers, draft.key, draft.draws) if value in live]
    return Slice(draft, kept, list(results), variables, numbers)


class _Closer(Cloner):
    """Puts in the sizes that are known. For `grad` nodes, it spells out where gradients start and stop."""

    def __init__(self, draft: Draft, whole: ir.Region, sizes: Mapping[Any, int], taped: bool) -> None:
        super().__init__(Builder())
        self.value_map.update(sizes)
        grads = [node for node in whole.walk() if node.op is ins.GRAD]
        self.on_tape, self.taped = bool(grads), taped
        self.leaves = {value for node in grads for value in grad_operands(node).inputs}
        self.leaves |= (draft.leaves - draft.stopped) if grads else set()
        stopped = draft.stopped if taped else draft.stopped & draft.settled if grads else set()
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


def inline(draft: Draft, graph: ir.Region, args: Sequence[Any], name: str) -> list[Any]:
    """Appends a closed graph as one operation. Numbers, among `args` and the results, are plain or symbolic."""
    cloner, keeps_location = Cloner(draft), draft.keeps_location
    cloner.value_map.update(zip(graph.params, args, strict=True))
    draft.keeps_location = True
    try:
        with draft.activated(), draft.grouped(name):
            cloner.nodes(graph.nodes)
            images = [cloner.value_map[value] for value in graph.results]
            return [
                draft.apply(movement.copy, [image], {}, True) if _is_tensor(image) else image
                for image in images
            ]
    finally:
        draft.keeps_location = keeps_location


def _is_tensor(image: Any) -> bool:
    return type(image) is ir.Value and type(image.type) is TensorType


def copied_into(draft: Draft, source: Draft, value: ir.Value) -> ir.Value:
    """Computes in `draft` a value of `source`, from constants, random draws and persistable variables."""
    part = cut(source, [value, source.latest(source.draws)])
    fed = [variable.name for variable in part.variables if variable.handle is None]
    if fed or not {source.key, source.draws}.issuperset(part.numbers):
        raise ValueError(
            at_user_line(f"an initial value cannot depend on {', '.join(fed) or 'a learning rate'}")
        )
    start = {source.key: Sym.of(draft.key), source.draws: Sym.of(draft.latest(draft.draws))}
    args = [draft.value_of(variable.handle) for variable in part.variables if variable.handle is not None]
    result, count = inline(
        draft, part.graph(), [*args, *(start[number] for number in part.numbers)], "assign"
    )
    if source.draws in source.current:
        draft.assign(
            draft.draws, draft.emit(ins.SCALAR, [draft.number(count)], draft.draws.type, function="int")
        )
    return result
