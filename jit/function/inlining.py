"""A loaded graph inside a capture: its nodes are copied into the graph that is being built."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.symbolic import convert
from oarlock.runtime.ir.types import ListType, TensorType
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.op import Op

from ..capture.control.context import current
from ..capture.core.values import Choice, refuse
from ..capture.python import tracing
from ..capture.python.calls import handles
from ..capture.tensors.state import UNSEEN, TracedValue
from ..execution.partition import region_of
from ..transforms.devices import common_device, on_device
from ..transforms.gradient_flow import is_differentiable
from ..transforms.op_tracing import modes
from .aliases import rebuilt
from .closed import Random, Write
from .running import Bypassing, Runner, entrances
from .structure import Either, Slot, mapped

Masks = tuple[int, int]  # the `may` and `must` of a `TracedValue`


@handles(Runner.__call__)
def _call(runner: Runner, weights: Any, args: Any, kwargs: Any) -> Any:
    current().outside.pin(runner)

    def a_loaded_model(weights: Any, args: Any, kwargs: Any) -> Any:
        return _splice(runner, weights, runner.inputs(args, kwargs))

    return tracing.traced_as_is(a_loaded_model, (weights, args, kwargs), {})


def _splice(runner: Runner, weights: Sequence[Tensor], inputs: list[Tensor]) -> Any:
    capture, exported = current(), runner.exported
    tensors, graph = (
        capture.tensors,
        on_device(exported.graph, common_device("a loaded model", [*weights, *inputs])),
    )
    if any(type(value.type) is ListType for value in graph.results):
        refuse("a loaded model that returns a list whose length depends on the data cannot join a graph")
    is_random = Random.KEY in exported.sources or exported.draws != 0
    given = runner.params(inputs, weights, generator.next_draw() if is_random else (0, 0))
    runner.check_memory(given, lambda x, y: tensors.state(x).memory is tensors.state(y).memory)
    capture.outside.compares_identity |= exported.distinct
    cloner, masks = Bypassing(capture, ()), defaultdict[Value, Masks](lambda: (0, 0))
    cut = []
    for at, (param, source, x) in enumerate(zip(graph.params, exported.sources, given)):
        if type(param.type) is TensorType:
            is_cut = tensors.held(x).may and not runner.takes_gradient(source)
            x, may, must, _ = tensors.held(movement.detach(x) if is_cut else x)
            masks[param] = may, must
            cut += [at] * bool(is_cut and mode.grad_enabled)
        cloner.value_map[param] = x
    cloner.bypassed = {node for node in entrances(graph) if masks[node.inputs[0]][1]}
    cloner.nodes(graph.nodes)
    for node in graph.nodes:
        masks.update(dict.fromkeys(filter(is_differentiable, node.results), _masks(node, masks)))

    def result(value: Value) -> Any:
        if type(value.type) is not TensorType:
            return cloner.value_map[value]
        made = tensors.new(TracedValue(cloner.value_map[value], *masks[value]))
        return made if mode.grad_enabled or not masks[value][0] else movement.detach(made)

    def filled(leaf: Any) -> Any:
        if type(leaf) is Either:
            tag, options = filled(leaf.tag), mapped(filled, leaf.options)
            return options[tag] if type(tag) is int else Choice(tag, options)
        return results[leaf.index] if type(leaf) is Slot else leaf

    results = list(map(result, graph.results))
    if is_random:
        capture.registers.draws += filled(exported.draws) - 1
    for write in exported.writes:
        store = functools.partial(_write, given[write.param], filled(write.value), write)
        capture.paths.cond(
            filled(write.happened), store, lambda: None
        )  # the results stay outside this branch
    results = rebuilt(exported.aliases, results, given, cut, _mark_strided, _put_on_tape)
    return mapped(filled, exported.outputs)


def _write(target: Tensor, new: Tensor, write: Write) -> None:
    with modes(mode.tracer, mode.grad_enabled and write.on_tape):
        views.write(target, new, views.SET_VALUE if write.by_set_value else "a loaded model")


def _mark_strided(x: Tensor) -> None:
    current().tensors.state(x).strided = True


def _put_on_tape(view: Tensor, x: Tensor, stale: Any) -> None:
    tensors = current().tensors
    state = tensors.state(view)
    state.held = tensors.held(x)
    if state.linked and stale is not False:
        state.seen, state.rebased = None, state.rebased - convert(stale, int)


def _masks(node: Node, masks: dict[Value, Masks]) -> Masks:
    may = must = 0
    if isinstance(node.op, Op):
        for at, value in enumerate(node.inputs):
            if node.recorded and node.op.rule(at):
                may, must = may | masks[value][0], must | masks[value][1]
        return may, must
    for value in node.uses():
        may |= masks[value][0]
    if node.op is ins.LEAF:
        return may | UNSEEN, masks[node.inputs[0]][1] | UNSEEN
    makes_leaves = any(
        part.op is ins.LEAF or (part.op is ins.GRAD and part.recorded) for part in region_of([node]).walk()
    )
    return may | UNSEEN * makes_leaves, 0
