"""The backward pass over graph nodes. It mirrors the engine: nodes last to first, and last operand first.

A running sum is a graph value while it is certain to exist. Once it is in doubt, or shared with other names,
it lives in an accumulator, and the nodes behind it run under a `cond` on its presence. An absent gradient is never
replaced by zeros, which would turn an infinity into NaN and make an optimiser move an unused parameter.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.op_tracing import OpTracer, modes
from oarlock.eager.core.tape import used_up
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, gradient_of
from oarlock.runtime.ir.symbolic import Bool, Int, Shape, Sym
from oarlock.runtime.ir.types import ACCUMULATOR, BOOL, INT, TensorType, Type
from oarlock.runtime.ops import arithmetic, movement, sources
from oarlock.runtime.ops.gradients import add_to_window, pull_back
from oarlock.runtime.ops.op import Op, op_of

from .checkpoints import Checkpoints
from .cloning import Cloner, ValueMap
from .gradient_flow import Flow, is_control, is_differentiable
from .long_loops import LongLoop, WayBack, holds_tensors, may_be_long
from .residuals import Exports, bind_item, erase_sizes, wanted_from


class NeedsHostControl(Exception):
    """Only the real tape can give this gradient, so the control flow on its path has to run at host level."""


@dataclass
class Tape:
    """What the tape would know of a graph's values."""

    tracked: dict[Value, Bool] = field(default_factory=dict)  # True, or a symbolic bool
    identity: dict[Value, Value] = field(default_factory=dict)  # values that stand in another's place
    accumulators: dict[Value, Value] = field(default_factory=dict)
    freed: set[Node] = field(default_factory=set)
    exports: Exports = field(default_factory=Exports)
    long_loops: dict[Node, LongLoop | None] = field(default_factory=dict)

    def owner(self, value: Value) -> Value:
        return self.identity.get(value, value)

    def accumulator(self, value: Value) -> Value | None:
        return self.accumulators.get(self.owner(value))


class WindowPart(NamedTuple):
    """The gradient of a window of a tensor of this `type`."""

    grad: Value
    window: movement.Window
    type: TensorType


def added(total: Value | None, part: Value | WindowPart) -> Value:
    if isinstance(part, Value):
        return part if total is None else value_in(arithmetic.add(wrap(total), wrap(part)))
    if total is None:
        return value_in(movement.embed(wrap(part.grad), shape=part.type.shape, window=part.window))
    return value_in(add_to_window(wrap(total), wrap(part.grad), window=part.window))


class RuleOperands(NamedTuple):
    """What `pull_back` takes after the gradient."""

    kept: list[Tensor]
    shapes: list[Shape]
    dtypes: list[DType]
    attrs: Mapping[str, object]


def rule_operands(
    op: Op, values: Sequence[Value], attrs: Mapping[str, object], reads: Collection[int]
) -> RuleOperands:
    """`values` are an op's operands and then its results.

    Of the places in `reads`, an operand that has no rule is detached: it is a constant at every order.
    """
    kept, kinds = [wrap(value) for value in values], [v.tensor_type for v in values[: -op.result_count]]
    for at in reads:
        if at >= 0 and op.rule(at) is None and is_differentiable(values[at]):
            kept[at] = movement.detach(kept[at])
    shapes = [kind.shape for kind in kinds]
    attrs = attrs if op.rule_attrs is None else op.rule_attrs(shapes, **attrs)
    return RuleOperands(kept, shapes, [kind.dtype for kind in kinds], attrs)


class TapeFlow(Flow):
    def __init__(self, nodes: Sequence[Node], tape: Tape) -> None:
        super().__init__(nodes)
        self.tape = tape

    def sources(self, value: Value) -> list[Value]:
        return [self.tape.owner(source) for source in super().sources(value)]

    def parents(self, value: Value) -> list[Value]:
        owners = map(self.tape.owner, super().parents(value))
        return [
            parent for parent in owners if parent in self.tape.tracked or parent in self.tape.accumulators
        ]


class Reverse:
    """One backward pass through `nodes`, appended to the builder's open region.

    With `strict` off, it stops quietly at nodes that an earlier pass has freed. With `create_graph`, a pass through
    control flow is differentiable only once it has been tracked again, which the caller promises by `will_track`.
    """

    def __init__(
        self,
        builder: Builder,
        tape: Tape,
        nodes: list[Node],
        outputs: Sequence[Value],
        inputs: Sequence[Value],
        blocked: Sequence[Value] = (),
        create_graph: bool = False,
        strict: bool = True,
        will_track: bool = False,
    ) -> None:
        self.builder, self.tape, self.nodes = builder, tape, nodes
        self.create_graph, self.strict = create_graph, strict
        self.inputs = [tape.owner(value) for value in inputs]
        flow = TapeFlow(nodes, tape)
        ends = [[tape.owner(v) for v in values if v in tape.tracked] for values in (outputs, inputs, blocked)]
        self.path = flow.path(*ends)
        self.dynamic = self.path.dynamic
        if create_graph and self.dynamic and not will_track:
            raise NeedsHostControl
        self.keep = any(flow.sources(value) for value in self.inputs)  # an input may be any tensor behind it
        self.consumed: set[Node] = set()
        self.kept: set[Value] = set()  # what the tape would keep for those
        self.anchors: list[Value] = []  # what the pass uses too if it has `create_graph`
        self.meets_freed = False
        self.checkpoints = Checkpoints(() if create_graph else nodes)
        self.sources = self.checkpoints.sources  # what it reads to compute residuals again
        self.sums: dict[Value, Value] = {}
        self.spilled: dict[Value, Value] = {}
        self._loops_around = 0  # of the node whose gradient is being written
        self.certain: set[Value] = set()  # in an accumulator, and known to be there

    def run(self, seeds: Sequence[tuple[Value, Value]]) -> list[tuple[Value | None, Bool]]:
        """For each input, its total (None if there is certainly none) and whether it is present."""
        nodes = list(self.nodes)
        with modes(OpTracer(self.builder), self.create_graph):
            if self.dynamic:
                self.number = self.builder.emit(ins.UNIQUE, [], INT)
            for value, seed in seeds:
                self._contribute(value, seed)
            location = self.builder.location
            self._walk(nodes, self.nodes)
            self.builder.location = location
            return [self._total(value) for value in self.inputs]

    def _total(self, value: Value) -> tuple[Value | None, Bool]:
        accumulator, builder = self._accumulator(value), self.builder
        if accumulator is None or value not in self.tape.tracked:
            return (self.sums[value], self.tape.tracked[value]) if value in self.sums else (None, False)
        present = self._has(accumulator)
        absent = lambda: [builder.emit(ins.UNDEFINED, [], erase_sizes(value.type))]
        return builder.branch(present, lambda: [self._take(value, keep=True)], absent)[0], present

    def _accumulator(self, value: Value) -> Value | None:
        return (self.tape.accumulators.get(value) or self.spilled.get(value)) if self.dynamic else None

    def _has(self, accumulator: Value) -> Sym:
        return Sym.of(self.builder.emit(ins.ACCUMULATOR_HAS, [accumulator, self.number], BOOL))

    def _take(self, value: Value, keep: bool = False) -> Value:
        accumulator = self._accumulator(value)
        assert accumulator is not None
        return self._take_from(accumulator, value.type, keep)

    def _take_from(self, accumulator: Value, kind: Type, keep: bool) -> Value:
        return self.builder.append(
            ins.ACCUMULATOR_TAKE, [accumulator], [Value(kind)], {"keep": keep}, recorded=self.create_graph
        ).result

    def _put(self, accumulator: Value, total: Value) -> list[Value]:
        operands = [accumulator, self.number, total]
        return self.builder.append(ins.ACCUMULATOR_PUT, operands, [], recorded=self.create_graph).results

    def _add_to_accumulator(self, accumulator: Value, part: Value | WindowPart) -> list[Value]:
        def onto_earlier() -> list[Value]:
            return self._put(accumulator, added(self._take_from(accumulator, part.type, False), part))

        first = lambda: self._put(accumulator, added(None, part))
        return self.builder.branch(self._has(accumulator), onto_earlier, first)

    def _needs(self, value: Value) -> bool:
        return value in self.tape.tracked and self.tape.owner(value) in self.path.values

    def _contribute(self, value: Value, part: Value | WindowPart) -> None:
        if not self._needs(value):
            return
        value = self.tape.owner(value)
        accumulator = self._accumulator(value)
        if accumulator is None:
            self.sums[value] = added(self.sums.get(value), part)
            return
        self._add_to_accumulator(accumulator, part)
        if self.tape.tracked[value] is True:
            self.certain.add(value)

    def _spill(self, values: Sequence[Value]) -> None:
        """Moves these sums into accumulators, ahead of a region that may add to them."""
        for value in dict.fromkeys(self.tape.owner(value) for value in values if self._needs(value)):
            if self._accumulator(value) is None:
                test = self.builder.number(True)
                accumulator = self.spilled[value] = self.builder.emit(
                    ins.ACCUMULATOR_NEW, [test], ACCUMULATOR
                )
                if value in self.sums:
                    self._put(accumulator, self.sums.pop(value))
                    self.certain.add(value)

    def _is_on_path(self, node: Node) -> bool:
        if node.regions:
            return any(self._is_on_path(inner) for region in node.regions for inner in region.nodes)
        passes_on = node.op is ins.OVERWRITE or (is_control(node) and node.op is not ins.LIST_STACK)
        return not passes_on and not self.path.passed.isdisjoint(node.tensors)

    def _walk(self, nodes: list[Node], home: list[Node]) -> None:
        """Goes back through `nodes`, which stand in the list `home`."""
        makers = self.path.nodes
        pending = [node for node in nodes if (node in makers or node.regions) and self._is_on_path(node)]
        while pending:
            node = pending.pop()
            self.builder.location = gradient_of(node.location)
            if node.regions:
                self._spill([value for region in node.regions for value in region.free()])
                if node.op is ins.COND:
                    self._branches(node)
                else:
                    self._loop(node, home)
            elif len(node.tensors) > 1:
                self._pull_several(node)
            elif node.result in self.sums or (node.result in self.certain and node.op is not ins.LIST_STACK):
                self._pull(node, self._sum_of(node.result))
            elif (accumulator := self._accumulator(node.result)) is not None:
                self._if_present(node, accumulator, pending)

    def _sum_of(self, value: Value) -> Value:
        wanted = value in self.inputs
        if value in self.sums:
            return self.sums[value] if wanted else self.sums.pop(value)
        return self._take(value, keep=self.keep or wanted)

    def _if_present(self, first: Node, accumulator: Value, pending: list[Node]) -> None:
        """Runs `first` under a test of its accumulator, with the nodes before it whose gradients come from it alone."""
        group, reached = [first], dict.fromkeys(map(self.tape.owner, first.inputs))
        while pending and not is_control(node := pending[-1]):
            if (
                node.op is ins.GATE
                or len(node.tensors) > 1
                or node.result in self.sums
                or self._accumulator(node.result)
                or node.result in self.inputs
            ):
                break
            pending.pop()
            if node.result in reached:
                group.append(node)
                del reached[node.result]
                reached.update(dict.fromkeys(map(self.tape.owner, node.inputs)))
        self._spill(list(reached))

        def pull_all() -> list[Value]:
            certain = set(self.certain)
            for node in group:
                if node is first or node.result in self.sums:
                    self.builder.location = gradient_of(node.location)
                    self._pull(node, self._sum_of(node.result))
            self.certain = certain
            return []

        self.builder.branch(self._has(accumulator), pull_all, list)

    def _pull_several(self, node: Node) -> None:
        """An op with several results runs if a gradient has reached any of them. The others get zeros."""
        builder, passed = self.builder, [value for value in node.tensors if value in self.path.passed]
        sure = {value for value in passed if value in self.sums or value in self.certain}
        tests = {v: self._has(found) for v in passed if v not in sure and (found := self._accumulator(v))}

        def gradient(value: Value) -> Value:
            kind = value.tensor_type
            attrs = {"shape": kind.shape, "value": 0, "dtype": kind.dtype}
            zeros = lambda: builder.append(sources.full, [], [Value(kind)], attrs).results
            if value in tests:
                return builder.branch(tests[value], lambda: [self._sum_of(value)], zeros)[0]
            return self._sum_of(value) if value in sure else zeros()[0]

        def pull() -> list[Value]:
            if node.op is ins.MAP:
                reached = [at for at, value in enumerate(node.results) if value in sure or value in tests]
                self._pull_map(node, {at: gradient(node.results[at]) for at in reached})
            else:
                self._pull_op(node, [gradient(value) for value in node.tensors])
            return []

        if sure:
            pull()
        elif tests:
            self._spill(node.inputs)
            certain = set(self.certain)
            builder.branch(functools.reduce(operator.or_, tests.values()), pull, list)
            self.certain = certain

    def _pull(self, node: Node, grad: Value) -> None:
        if node.op is ins.LEAF:
            return self._contribute(node.inputs[0], grad)
        if node.op is ins.LIST_STACK:
            return self._unstack(node, grad)
        if node.op is ins.GATE:
            return self._gate(node, grad)
        if node.op is ins.MAP:
            return self._pull_map(node, {0: grad})
        if node.op is movement.window:
            (whole,) = node.inputs
            return self._contribute(whole, WindowPart(grad, node.attrs["window"], whole.tensor_type))
        self._pull_op(node, [grad])

    def _may_use(self, node: Node, kept: Sequence[Value]) -> bool:
        """Notes that the pass uses what the tape keeps for `node`, unless that has been freed."""
        if node in self.tape.freed:
            if self.strict:
                raise used_up(node.op.name)
            self.meets_freed = True
            return False
        self.consumed.add(node)
        self.kept.update(kept)
        return True

    def _pull_map(self, node: Node, grads: Mapping[int, Value]) -> None:
        if self._may_use(node, [value for value in node.inputs if type(value.type) is TensorType]):
            wanted = [at for at, value in enumerate(node.inputs) if self._needs(value)]
            parts = node.attrs["function"].pull_back(
                self.builder, *node.attrs["shape"], node.inputs, grads, wanted, self.create_graph
            )
            for at, part in reversed(parts.items()):
                self._contribute(node.inputs[at], part)

    def _pull_op(self, node: Node, grads: Sequence[Value]) -> None:
        op, tracked, values = op_of(node), self.tape.tracked, [*node.inputs, *node.tensors]
        grad = wrap(grads[0]) if len(grads) == 1 else tuple(map(wrap, grads))
        rules = [op.rule(at) if value in tracked else None for at, value in enumerate(node.inputs)]
        reads = {at for rule in rules if rule for at in rule.reads}
        if reads and not self._may_use(node, [values[at] for at in reads]):
            return
        used = [rule for rule, value in zip(rules, node.inputs) if rule and self._needs(value)]
        for at in sorted({at for rule in used for at in rule.reads}):
            if values[at] in self.checkpoints:
                values[at] = self.checkpoints.again(self.builder, values[at], ValueMap())
        operands = rule_operands(op, values, node.attrs, reads if self.create_graph else ())
        for at, value in reversed(list(enumerate(node.inputs))):
            if rules[at] and self._needs(value):
                part = pull_back(op, at, grad, *operands, self.create_graph)
                if op.bilinear and all(rules):
                    self.anchors.append(value)
                if self.create_graph and op.bilinear and all(rules):
                    part = movement.connect(part, wrap(self._anchor(value, tracked[node.inputs[1 - at]])))
                self._contribute(value, value_in(part))

    def _anchor(self, value: Value, test: Bool) -> Value:
        """`value`, on the tape only if `test` holds."""
        own = self.tape.tracked[value]
        if type(test) is not Sym or (type(own) is Sym and own.atom is test.atom):
            return value
        inputs = [value, self.builder.number(test)]
        return self.builder.append(ins.GATE, inputs, [Value(value.type)], recorded=True).result

    def _gate(self, node: Node, grad: Value) -> None:
        self._spill(node.inputs[:1])
        if self._needs(node.inputs[0]) and (
            accumulator := self._accumulator(self.tape.owner(node.inputs[0]))
        ):
            self.builder.branch(
                Sym.of(node.inputs[1]), lambda: self._add_to_accumulator(accumulator, grad), list
            )

    def _unstack(self, node: Node, grad: Value) -> None:
        count, *shape = node.result.tensor_type.shape

        def turn(position: Int, accumulator: Value) -> list[Value]:
            row = movement.window(wrap(grad), window=(position, *movement.whole(tuple(shape))))
            return self._add_to_accumulator(accumulator, value_in(row))

        self.builder.for_each([self.tape.accumulators[node.inputs[0]]], count, turn)

    def _backward_of(self, forward: Region) -> Region:
        """The backward pass of a region, still in terms of that region's own values."""
        certain = set(self.certain)
        with self.builder.inside(Region()) as backward:
            self._walk(list(forward.nodes), forward.nodes)
        self.certain = certain
        return backward

    def _branches(self, node: Node) -> None:
        def side(index: int) -> list[Value]:
            forward, cloner = node.regions[index], Cloner(self.builder)
            backward = self._backward_of(forward)
            for value in wanted_from(forward, backward, cloner):
                self.tape.exports.from_branch(node, index, value, cloner)
            cloner.nodes(backward.nodes)
            return []

        self.builder.branch(Sym.of(node.inputs[0]), lambda: side(0), lambda: side(1))

    def _loop(self, node: Node, home: list[Node]) -> None:
        (forward,), cloner = node.regions, Cloner(self.builder)
        self._loops_around += 1
        backward = self._backward_of(forward)
        self._loops_around -= 1
        wanted = wanted_from(forward, backward, cloner)
        large, long_loops = list(filter(holds_tensors, wanted)), self.tape.long_loops
        if not self.create_graph and node not in long_loops:
            long_loops[node] = (
                LongLoop(node, home, large) if may_be_long(node, large, self._loops_around) else None
            )
        way_back, listed = None, wanted
        if not self.create_graph and (long := long_loops[node]):
            way_back = WayBack(self.builder, long, large)
            listed = [*(value for value in wanted if not holds_tensors(value)), long.place]
            self.sources |= way_back.sources
        count, *lists = [self.tape.exports.from_loop(node, home, value) for value in (None, *listed)]

        def turn(_: Int, *items: Value) -> list[Value]:
            found, carried = list(zip(listed, items)), list(items[len(listed) :])
            if way_back is not None:
                taken, carried = way_back.take(Sym.of(found[-1][1]), carried)
                found += zip(large, taken)
            for value, item in found:
                bind_item(cloner, value, item)
            cloner.nodes(backward.nodes)
            return carried

        self.builder.for_each(lists, Sym.of(count), turn, way_back.initial if way_back else ())
