"""Cuts a closed function down to some of its results, or to some of its inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from oarlock.eager.core import trees
from oarlock.runtime.ir.graph import Node, Value, region_of
from oarlock.runtime.ir.verifier import verify

from .closed import ClosedFunction, Input, InputSize, ParamAlias
from .structure import Slot


def _apart_from(function: ClosedFunction, inputs: Collection[int]) -> tuple[list[Node], set[Value]]:
    """The nodes that do not depend on these inputs, and the values that do."""
    graph, nodes = function.graph, []
    lost = {
        param
        for param, source in zip(graph.params, function.sources)
        if isinstance(source, Input | InputSize) and source.index in inputs
    }
    for node in graph.nodes:
        if lost.isdisjoint(node.uses()):
            nodes.append(node)
        else:
            lost.update(node.results)
    return nodes, lost


def needed_inputs(function: ClosedFunction, results: Iterable[Value] | None = None) -> list[int]:
    """The places of the inputs on which these results depend, by default all of the graph's."""
    if results is None:
        shared = [one.param for one in (*function.writes, *function.aliases) if hasattr(one, "param")]
        results = [*function.graph.results, *(function.graph.params[at] for at in shared)]
    wanted = set(results)
    return [at for at in range(len(function.inputs)) if wanted & _apart_from(function, [at])[1]]


def without_inputs(function: ClosedFunction, dropped: Collection[int]) -> ClosedFunction:
    """None of them may be needed. The checks on them go too. In the arguments, a dict loses the key."""
    nodes, lost = _apart_from(function, dropped)
    graph = function.graph
    inputs = {
        old: new for new, old in enumerate(at for at in range(len(function.inputs)) if at not in dropped)
    }
    params = {
        old: new for new, old in enumerate(at for at, param in enumerate(graph.params) if param not in lost)
    }
    sources = [function.sources[at] for at in params]
    is_dropped = lambda item: type(item) is Slot and item.index in dropped

    def renumbered(tree: object) -> object:
        if isinstance(tree, dict):
            return {key: renumbered(item) for key, item in tree.items() if not is_dropped(item)}
        if isinstance(tree, list | tuple):
            return trees.sequence_like(tree, list(map(renumbered, tree)))
        return None if is_dropped(tree) else Slot(inputs[tree.index]) if type(tree) is Slot else tree

    args, kwargs = function.arguments
    while args and is_dropped(args[-1]):
        args = args[:-1]
    smaller = region_of(nodes, graph.results, [graph.params[at] for at in params])
    verify(smaller)
    return dataclasses.replace(
        function,
        graph=smaller,
        sources=tuple(
            dataclasses.replace(one, index=inputs[one.index]) if isinstance(one, Input | InputSize) else one
            for one in sources
        ),
        inputs=tuple(function.inputs[at] for at in inputs),
        arguments=renumbered((args, kwargs)),  # type: ignore[arg-type]
        writes=tuple(dataclasses.replace(one, param=params[one.param]) for one in function.writes),
        aliases=tuple(
            dataclasses.replace(one, param=params[one.param]) if type(one) is ParamAlias else one
            for one in function.aliases
        ),
        contiguous={inputs[at]: need for at, need in function.contiguous.items() if at in inputs},
    )
