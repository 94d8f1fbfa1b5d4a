"""Forward mode over a pure function: each value on the path travels with its tangent, through branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Shape, same_shape
from oarlock.runtime.ir.types import ListType
from oarlock.runtime.ops import arithmetic, movement
from oarlock.runtime.ops.batching import moved
from oarlock.runtime.ops.gradients import pull_back
from oarlock.runtime.ops.op import op_of

from ..cloning import Cloner
from ..gradient_flow import LIST_INSTRUCTIONS, Flow, closure, is_differentiable
from ..reverse import RuleOperands, rule_operands
from . import emitting
from .backward import Backward
from .emitting import filled, with_axes
from .survey import Survey

Tangents = Mapping[int, Value]  # by the place of the operand or of the result


def jvp(
    function: Region, moving: Sequence[int], observed: Sequence[int], with_results: bool = False
) -> Region:
    """It also takes a tangent for each `moving` param, and gives one for each `observed` result."""
    inputs, outputs = [function.params[at] for at in moving], [function.results[at] for at in observed]
    with emitting.new_function(function) as builder:
        forward = Forward(builder, function.nodes, inputs, outputs)
        params = forward.fresh(function.params)
        tangents = [Value(forward.type(value.type)) for value in inputs]
        forward.jets.update((value, [tangent]) for value, tangent in zip(inputs, tangents))
        forward.nodes(function.nodes)
        results = forward.values(function.results) if with_results else []
        builder.region.params = [*params, *tangents]
        builder.region.results = [*results, *(forward.jet(value)[0] for value in outputs)]
        return builder.region


class Forward(Cloner):
    """A value's *jet* has a tensor for each of `leads`, with those axes before the value's own."""

    leads: Sequence[Shape] = [()]

    def __init__(
        self, builder: Builder, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
    ) -> None:
        super().__init__(builder)
        flow = Flow(nodes)
        lists = lambda value: [source for source in flow.sources(value) if type(source.type) is ListType]
        self.path = closure(flow.path(outputs, inputs).values, lists)  # a list has a jet from its beginning
        self.jets: dict[Value, list[Value]] = {}

    def jet(self, old: Value) -> list[Value]:
        """Zeros if it has none."""
        if old in self.jets:
            return self.jets[old]
        kinds = [with_axes(self.type(old.type), lead) for lead in self.leads]
        if type(old.type) is ListType:
            return [self.builder.emit(ins.UNDEFINED, [], kind) for kind in kinds]
        return [filled(self.builder, kind) for kind in kinds]

    def push(self, node: Node, jets: Mapping[int, list[Value]]) -> dict[int, list[Value]]:
        """The jets of the results of a new op or `map`, given those of its operands."""
        tangents = tangents_of(self.builder, node, {at: jet[0] for at, jet in jets.items()})
        return {at: [tangent] for at, tangent in tangents.items()}

    def node(self, node: Node) -> None:
        if self.path.isdisjoint(
            [*node.results, *(param for inner in node.regions for param in inner.params)]
        ):
            super().node(node)
        elif node.regions:
            self._control(node)
        elif node.op in LIST_INSTRUCTIONS:
            self._list(node)
        else:
            new = self.copy(node)
            jets = {at: self.jets[value] for at, value in enumerate(node.inputs) if value in self.jets}
            if node.op is ins.OVERWRITE:
                self.jets[node.result] = self.jet(node.inputs[0])
            elif jets:
                self.jets.update((node.results[at], jet) for at, jet in self.push(new, jets).items())

    def _new_jets(self, old: Sequence[Value]) -> list[Value]:
        for value in old:
            self.jets[value] = [Value(with_axes(self.type(value.type), lead)) for lead in self.leads]
        return self._jets(old)

    def _jets(self, old: Sequence[Value]) -> list[Value]:
        return [part for value in old for part in self.jet(value)]

    def _control(self, node: Node) -> None:
        params = node.regions[0].params
        first = int(node.op is ins.LOOP)  # a loop's inputs and its body's results begin with the test
        carried = [
            at
            for at, value in enumerate(node.results)
            if value in self.path or (first and params[at] in self.path)
        ]
        inputs = self.values(node.inputs) + self._jets([node.inputs[1 + at] for at in carried if first])
        regions = []
        for old in node.regions:
            with self.builder.inside(Region(self.fresh(old.params))) as new:
                new.params += self._new_jets([params[at] for at in carried if first])
                self.nodes(old.nodes)
                new.results = self.values(old.results) + self._jets(
                    [old.results[first + at] for at in carried]
                )
            regions.append(new)
        results = self.fresh(node.results) + self._new_jets([node.results[at] for at in carried])
        self.builder.append(node.op, inputs, results, regions=regions)

    def _list(self, node: Node) -> None:
        new, parts = self.copy(node), []
        jets = [self.jet(value) if is_differentiable(value) else None for value in node.inputs]
        for at, lead in enumerate(self.leads):
            inputs = [jet[at] if jet else value for jet, value in zip(jets, new.inputs)]
            if node.op is ins.LIST_STACK:
                count, *shape = (kind := new.result.tensor_type).shape
                stack = emitting.stacked(self.builder, inputs[0], kind.with_shape((count, *lead, *shape)))
                parts.append(value_in(moved(wrap(stack), 0, len(lead))))
            else:
                parts.append(self.builder.emit(node.op, inputs, with_axes(new.result.type, lead)))
        self.jets[node.result] = parts


def tangents_of(builder: Builder, node: Node, tangents: Tangents) -> Tangents:
    """For an op or a `map` whose operands and results are in scope. A result that does not move is left out."""
    if node.op is ins.MAP:
        return node.attrs["function"].push_forward(builder, *node.attrs["shape"], node.inputs, tangents)
    op = op_of(node)
    tangents = {at: tangent for at, tangent in tangents.items() if op.rule(at)}
    apply = lambda inputs: builder.apply(op, inputs, node.attrs, recorded=True)
    if not tangents:
        return {}
    if op.jvp:
        given = [wrap(tangents[at]) if at in tangents else None for at in range(len(node.inputs))]
        return {0: value_in(op.jvp(given, *map(wrap, node.inputs), **node.attrs))}
    if op.linear:
        still = lambda at, value: filled(builder, value.type) if op.rule(at) else value
        return {0: apply([tangents.get(at) or still(at, value) for at, value in enumerate(node.inputs)])}
    if op.bilinear:
        parts = [wrap(apply([*node.inputs[:at], t, *node.inputs[at + 1 :]])) for at, t in tangents.items()]
    elif _is_own_transpose(node, tangents):
        operands = _rule_operands(node)
        parts = [rule.call(wrap(t), at, *operands) for at, t in tangents.items() if (rule := op.rule(at))]
    else:
        return _by_transposing(builder, node, tangents)
    total, shape = functools.reduce(arithmetic.add, parts), node.result.tensor_type.shape
    return {0: value_in(total if same_shape(total._dims, shape) else movement.expand(total, shape=shape))}


def _rule_operands(node: Node) -> RuleOperands:
    return rule_operands(op_of(node), [*node.inputs, *node.tensors], node.attrs, range(len(node.inputs)))


def _is_own_transpose(node: Node, tangents: Tangents) -> bool:
    """Whether each gradient rule multiplies by the derivative, element by element, and sums nothing."""
    op, dtype = op_of(node), node.result.tensor_type.dtype
    sums = any(name.endswith("_shape") for at in tangents if (rule := op.rule(at)) for name in rule.names)
    is_alike = all(tangent.tensor_type.dtype is dtype for tangent in tangents.values())
    return op.emit is not None and not sums and is_alike and (op.holomorphic or not dtype.is_complex)


def _by_transposing(builder: Builder, node: Node, tangents: Tangents) -> Tangents:
    """A gradient rule is linear in the gradients that it is given. Its own gradient in those is the tangent."""
    op = op_of(node)
    grads = [filled(builder, value.type) for value in node.tensors]
    with builder.inside(Region()) as rule:
        operands = _rule_operands(node)
        grad = tuple(map(wrap, grads)) if len(grads) > 1 else wrap(grads[0])
        pulled = [value_in(pull_back(op, at, grad, *operands)) for at in tangents]
    backward = Backward(builder, Survey(rule.nodes, pulled, grads))
    backward.forward(rule.nodes)
    totals = backward.run(rule.nodes, list(zip(pulled, tangents.values())))
    return {at: totals[grad] for at, grad in enumerate(grads) if grad in totals}
