"""`vmap` over a pure function.

If all examples take one path, the batched ops join the graph at once, and are differentiated like any others. If
they do not, masks would let a NaN of one that is off a path into the gradient. So the function stays whole, in a `map`
node. The derivative of that is the `map` of the function's derivative, and masks come in only when it is compiled.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Int, Size
from oarlock.runtime.ir.types import ListType, Type
from oarlock.runtime.ops import movement, reductions
from oarlock.runtime.ops.movement import Span

from ..cloning import Cloner
from ..dead_code import is_observable, remove_dead_code
from ..gradient_flow import Flow, closure, is_differentiable
from . import emitting
from .backward import vjp
from .emitting import Argument, Unsupported
from .forward import jvp
from .looping import one_by_one, unless_empty
from .varying import Varying
from .vectorizing import Vectorizer


def append_map(
    builder: Builder,
    body: Region,
    size: Size,
    args: Sequence[Argument],
    batched: Sequence[bool],
    chunk: int | None = None,
) -> list[Value]:
    """The results of `body` for `size` examples, which lie along the first axis of each `batched` argument."""
    if emitting.has_own_sizes(body.results, body):
        raise Unsupported
    mapped = Mapped(body, tuple(batched), (False,) * len(body.results))
    if chunk is None or builder.fact(size <= chunk):
        return mapped.append(builder, size, args)

    def examples(start: Int, count: Size) -> list[Value]:
        def part(x: Argument) -> Value:
            assert isinstance(x, Value)
            window = (Span(start, count), *movement.whole(x.tensor_type.shape[1:]))
            return value_in(movement.window(wrap(x), window=window))

        return mapped.append(builder, count, [part(x) if varies else x for x, varies in zip(args, batched)])

    chunks, kinds = size // chunk, mapped.result_types(builder, chunk, args)
    stacks = one_by_one(builder, chunks, kinds, lambda number: examples(number * chunk, chunk))
    results = []
    for stack, rest in zip(map(wrap, stacks), map(wrap, examples(chunks * chunk, size % chunk))):
        joined = movement.concat(
            movement.reshape(stack, shape=(chunks * chunk, *rest._dims[1:])), rest, axis=0
        )
        results.append(value_in(movement.reshape(joined, shape=(size, *rest._dims[1:]))))
    return results


@dataclass(eq=False, repr=False)
class Mapped:
    """`body` for each example. A result that is `summed` is the total over them, and any other is stacked.

    `tallying` gives the same totals by `tally` nodes, and so needs no memory for each example's share.
    """

    body: Region
    batched: tuple[bool, ...]
    summed: tuple[bool, ...]
    tallying: Region | None = None
    _derived: dict[object, Mapped] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{sum(1 for _ in self.body.walk())} nodes for each example>"

    def result_types(self, builder: Builder, size: Size, args: Sequence[Argument]) -> list[Type]:
        cloner = emitting.bound(builder, self.body, args)
        kinds = [cloner.type(value.type) for value in self.body.results]
        return [
            emitting.with_axes(kind, () if summed else (size,)) for kind, summed in zip(kinds, self.summed)
        ]

    @functools.cached_property
    def sources(self) -> list[list[int]]:
        """For each result, the places of the operands that its gradient can reach."""
        flow, params = Flow(self.body.nodes), self.body.params
        reached = [closure([value], flow.parents) for value in self.body.results]
        return [[at for at in _differentiable(params) if params[at] in values] for values in reached]

    @functools.cached_property
    def _varying(self) -> Varying | None:
        """None if the examples can only go one by one."""
        try:
            return Varying(expand_maps(self.tallying or self.body), self.batched)
        except Unsupported:
            return None

    def append(self, builder: Builder, size: Size, args: Sequence[Argument]) -> list[Value]:
        varying = self._varying
        is_whole = varying is not None and (varying.diverges or has_maps(self.body))
        if varying is None or (is_whole and not self._is_differentiable):
            return self.as_loop(builder, size, args)
        return self._as_node(builder, size, args) if is_whole else self.as_vectors(builder, size, args)

    @functools.cached_property
    def _is_differentiable(self) -> bool:
        """Only a list, or a size that changes from turn to turn, can be more than `vjp` takes."""
        made = [value for node in self.body.walk() for value in node.results]
        if any(type(value.type) is ListType or any(value.sizes()) for value in made):
            try:
                vjp(self.body, _differentiable(self.body.results), _differentiable(self.body.params))
            except Unsupported:
                return False
        return True

    def _as_node(
        self, builder: Builder, size: Size, args: Sequence[Argument], recorded: bool = True
    ) -> list[Value]:
        inputs = [emitting.as_value(builder, x) for x in args]
        results = [Value(kind) for kind in self.result_types(builder, size, args)]
        effects = Effect.RAISES if any(map(is_observable, self.body.walk())) else Effect.NONE
        attrs = {"function": self, "shape": (size,)}
        return builder.append(ins.MAP, inputs, results, attrs, recorded=recorded, effects=effects).results

    def as_loop(self, builder: Builder, size: Size, args: Sequence[Argument]) -> list[Value]:
        def example(position: Int) -> list[Value]:
            own = [
                emitting.row(builder, x, position) if varies and isinstance(x, Value) else x
                for x, varies in zip(args, self.batched)
            ]
            return emitting.inline(builder, self.body, own)

        cloner = emitting.bound(builder, self.body, args)
        stacks = one_by_one(builder, size, [cloner.type(value.type) for value in self.body.results], example)
        return [_total(stack) if summed else stack for stack, summed in zip(stacks, self.summed)]

    def as_vectors(self, builder: Builder, size: Size, args: Sequence[Argument]) -> list[Value]:
        varying, kinds = self._varying, self.result_types(builder, size, args)
        if varying is None:
            return self.as_loop(builder, size, args)

        def run() -> list[Value]:
            tallied = [kind for kind, summed in zip(kinds, self.summed) if summed and self.tallying]
            stacks, totals = map(iter, Vectorizer(builder, varying, size).run(args, tallied))
            total = lambda: next(totals) if self.tallying else _total(next(stacks))
            return [total() if summed else next(stacks) for summed in self.summed]

        return unless_empty(builder, size, kinds, run) if varying.needs_an_example else run()

    def pull_back(
        self,
        builder: Builder,
        size: Size,
        inputs: Sequence[Value],
        cotangents: Mapping[int, Value],
        wanted: Sequence[int],
        recorded: bool = True,
    ) -> dict[int, Value]:
        """The gradients of those `wanted` operands that these cotangents of its results can reach."""
        seeded = sorted(cotangents)
        path = self._path(seeded, wanted)
        reached = [at for at in wanted if self.body.params[at] in path]
        if not reached:
            return {}
        if (key := ("vjp", *seeded, None, *reached)) not in self._derived:
            own, shared = ([at for at in reached if self.batched[at] is varies] for varies in (True, False))
            self._derived[key] = Mapped(
                remove_dead_code(vjp(self.body, seeded, reached)),
                (*self.batched, *(not self.summed[at] for at in seeded)),
                tuple(not self.batched[at] for at in reached),
                remove_dead_code(vjp(self.body, seeded, own, tallied=shared)) if shared else None,
            )
        args = [*map(emitting.as_argument, inputs), *(cotangents[at] for at in seeded)]
        return dict(zip(reached, self._derived[key]._as_node(builder, size, args, recorded)))

    def push_forward(
        self, builder: Builder, size: Size, inputs: Sequence[Value], tangents: Mapping[int, Value]
    ) -> dict[int, Value]:
        """The tangents of those results that these tangents of its operands can reach."""
        moving, results = list(tangents), self.body.results
        path = self._path(_differentiable(results), moving)
        observed = [at for at, value in enumerate(results) if value in path]
        if (key := ("jvp", *moving)) not in self._derived:
            self._derived[key] = Mapped(
                remove_dead_code(jvp(self.body, moving, observed)),
                (*self.batched, *(self.batched[at] for at in moving)),
                tuple(self.summed[at] for at in observed),
            )
        args = [*map(emitting.as_argument, inputs), *tangents.values()]
        return dict(zip(observed, self._derived[key]._as_node(builder, size, args)))

    def _path(self, results: Sequence[int], params: Sequence[int]) -> set[Value]:
        body = self.body
        path = Flow(body.nodes).path([body.results[at] for at in results], [body.params[at] for at in params])
        return path.values & (path.frontier | path.passed)


def _differentiable(values: Sequence[Value]) -> list[int]:
    return [at for at, value in enumerate(values) if is_differentiable(value)]


def _total(stack: Value) -> Value:
    return value_in(reductions.sum(wrap(stack), axes=(0, 1), keep=False))


def has_maps(graph: Region) -> bool:
    return any(node.op is ins.MAP for node in graph.walk())


def expand_maps(graph: Region) -> Region:
    """With ordinary nodes for each `map`. The result must not be differentiated."""
    if not has_maps(graph):
        return graph
    with emitting.new_function(graph) as builder:
        return MapExpander(builder).region(graph)


class MapExpander(Cloner):
    def node(self, node: Node) -> None:
        if node.op is not ins.MAP:
            return super().node(node)
        (size,) = self.attrs(node)["shape"]
        results = self.expand(node.attrs["function"], size, [self.value_map[value] for value in node.inputs])
        self.value_map.update(zip(node.results, results))

    def expand(self, function: Mapped, size: Size, args: Sequence[Argument]) -> list[Value]:
        return function.as_vectors(self.builder, size, args)
