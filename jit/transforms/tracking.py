"""Works out which values of a stretch are on the tape, and replaces each `grad` node by the ops that it runs.

On the tape a running sum belongs to a tensor, not to a name, and two names for one tensor share it. Float
addition does not regroup, so a graph must do the same: each tensor that passes through a branch, a loop or a
list travels with an accumulator for its sum, and the names that turn out to be one tensor hold one accumulator.

A backward pass through control flow is itself control flow, with lists of residuals and with sums in accumulators. To
differentiate it, `track` goes over the graph again and takes all that as ordinary code. Each sum then has an
accumulator of its own, which lies in a companion of the accumulator that holds the sum.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.primitive import Effect, Primitive
from oarlock.runtime.ir.symbolic import Bool, Int, Sym
from oarlock.runtime.ir.types import ACCUMULATOR, INT, ListType, TensorType, Type
from oarlock.runtime.ops.movement import copy
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from .cloning import Cloner
from .gradient_flow import (
    Flow,
    closure,
    grad_operands,
    is_control,
    is_differentiable,
    new_leaves,
    passes_sum_on,
)
from .reverse import NeedsHostControl, Reverse, Tape

_MOST_ADDED = 20_000  # nodes, by the later rounds. More would take minutes and gigabytes to compile.


def _any_of(tests: list[Bool]) -> Bool:
    if any(test is True for test in tests):
        return True
    distinct = {test.atom: test for test in tests if type(test) is Sym}
    return functools.reduce(operator.or_, distinct.values(), False)


class TrackingBuilder(Builder):
    """Keeps a `Tape` up to date with the ops that it appends."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.is_paused = False  # what is appended now is left to the next round

    def append(
        self,
        op: Primitive,
        inputs: Iterable[Value],
        results: Iterable[Value],
        attrs: dict[str, Any] | None = None,
        regions: Iterable[Region] = (),
        recorded: bool = False,
        effects: Effect = Effect.NONE,
    ) -> Node:
        if self.is_paused:
            return super().append(op, inputs, results, attrs, regions, recorded, effects)
        inputs, results = list(inputs), list(results)
        tests = {result: self._test(op, inputs, result, recorded) for result in results}
        if recorded and op is ins.MAP:
            assert attrs is not None
            for result, places in zip(results, attrs["function"].sources):
                tests[result] = _any_of([self.tape.tracked.get(inputs[at], False) for at in places])
        tracked = {result: test for result, test in tests.items() if test is not False}
        if (isinstance(op, Op) or op is ins.MAP) and not tracked:
            recorded = False
        self.tape.tracked.update(tracked)
        return super().append(op, inputs, results, attrs, regions, recorded, effects)

    def _test(self, op: Primitive, inputs: list[Value], result: Value, recorded: bool) -> Bool:
        """Whether `result` needs a gradient. `append` sees to a `map`, and `Tracker` to the other instructions."""
        tracked = self.tape.tracked
        if recorded and isinstance(op, Op) and type(result.type) is TensorType:
            operands = op.gradient_operands(inputs, result.type.dtype)
            return _any_of([tracked[value] for value in operands if value in tracked])
        if op is ins.GATE and inputs[0] in tracked:
            return tracked[inputs[0]] & Sym.of(inputs[1])
        return False


def track(graph: Region, given: Mapping[Value, Value]) -> tuple[Region, Tape]:
    """A copy of `graph` without `grad` nodes, and what the tape knows of it. It takes a round for each order of
    derivative that passes through control flow.
    """
    freed: set[Node] = set()
    most = None
    for rounds_done in itertools.count():
        tracker = Tracker(graph, given, freed, rounds_done)
        if not tracker.needs_another_round:
            break
        size = sum(1 for _ in tracker.result.walk())
        if size > (most := most or size + _MOST_ADDED):
            raise NeedsHostControl
        given = {tracker.value_map[value]: tracker.value_map[first] for value, first in given.items()}
        graph, freed = tracker.result, tracker.tape.freed
    return tracker.result, tracker.tape


class Tracker(Cloner):
    """One round of `track`. `given` maps each parameter that needs a gradient to the first that is the same tensor.

    `freed` are the nodes whose kept values an earlier round's backward pass has used up. Without `rounds_done`, there
    will be no further round.
    """

    builder: TrackingBuilder

    def __init__(
        self,
        old: Region,
        given: Mapping[Value, Value],
        freed: Collection[Node] = (),
        rounds_done: int | None = None,
    ) -> None:
        self.tape, self._freed, self._rounds_done = Tape(), freed, rounds_done
        self._untracked: set[Value] = set()  # gradients whose past only the next round will know
        self._is_deferring = False
        super().__init__(TrackingBuilder(self.tape))
        flow = Flow(old.nodes)
        leaves = new_leaves(old)
        self.possible = flow.descendants([*given, *leaves], flow.inside)
        self.certain = _always_tracked(old, flow, self.possible, {*given, *leaves})
        passed_on = {
            source for value in self.possible for source in flow.sources(value) if _is_passed(flow, value)
        }
        self.escaping = closure(passed_on, lambda v: flow.sources(v) if _made_by(v, ins.OVERWRITE) else ())
        self.escaping |= {first for value, first in given.items() if value in self.escaping}

        with self.builder.activated(), self.builder.inside(Region(self.fresh(old.params))) as self.result:
            for value, first in given.items():
                self.tape.tracked[self.value_map[value]] = True
                if value is not first:
                    self.tape.identity[self.value_map[value]] = self.value_map[first]
            self._give_accumulators(list(dict.fromkeys(given.values())))
            self.nodes(old.nodes)
            self.result.results = self.values(old.results)

    @property
    def needs_another_round(self) -> bool:
        return bool(self._untracked)

    def _give_accumulators(self, old: Sequence[Value]) -> None:
        for value in old:
            new = self.value_map[value]
            if value in self.escaping and new in self.tape.tracked and self.tape.accumulator(new) is None:
                test = self.builder.number(self.tape.tracked[new])
                self.tape.accumulators[new] = self.builder.emit(ins.ACCUMULATOR_NEW, [test], ACCUMULATOR)

    def _accumulator(self, old: Value) -> Value:
        accumulator = self.tape.accumulator(self.value_map[old])
        if accumulator is None:
            assert type(old.type) is not ListType or _made_by(old, ins.UNDEFINED), (
                "such a list has accumulators"
            )
            return self.builder.emit(ins.UNDEFINED, [], _accumulator_type(old.type))
        return accumulator

    def _receive(self, old: Value, accumulator: Value) -> None:
        new = self.value_map[old]
        self.tape.accumulators[new] = accumulator
        if type(new.type) is not ListType and old in self.certain:
            self.tape.tracked[new] = True
        elif type(new.type) is not ListType:
            self.tape.tracked[new] = (
                Sym.of(self.builder.emit(ins.ACCUMULATOR_ADDRESS, [accumulator], INT)) != 0
            )

    def node(self, node: Node) -> None:
        op, tape = node.op, self.tape
        if op is ins.TRACKED:
            self.value_map[node.result] = tape.tracked.get(self.value_map[node.inputs[0]], False)
        elif op is ins.GRAD:
            self._grad(node)
        elif op is ins.COND:
            if not self.inline_if_known(node):
                self._control(node)
        elif op is ins.LOOP:
            self._control(node)
        elif passes_sum_on(node):
            self._sum(node)
        elif is_control(node):
            self._list(node)
        else:
            super().node(node)
            if node in self._freed:
                tape.freed.add(self.value_map[node.result].producer)
            if op is ins.LEAF:
                tape.tracked[self.value_map[node.result]] = True
            elif op is ins.OVERWRITE and (old := self.value_map[node.inputs[0]]) in tape.tracked:
                tape.tracked[self.value_map[node.result]] = tape.tracked[old]
                tape.identity[self.value_map[node.result]] = tape.owner(old)
        self._give_accumulators([value for value in node.results if is_differentiable(value)])

    def _carries_accumulator(self, value: Value) -> bool:
        """Every list of floats has a list of accumulators beside it, so that lists can meet wherever they came from."""
        return value in self.possible or (type(value.type) is ListType and is_differentiable(value))

    def _control(self, node: Node) -> None:
        """Copies a branch or a loop, which also carries an accumulator for each result that may need a gradient."""
        is_loop = node.op is ins.LOOP
        first = 1 if is_loop else 0  # a loop's inputs and its body's results begin with the test
        carried = [at for at, value in enumerate(node.results) if self._carries_accumulator(value)]
        inputs = self.values(node.inputs)
        if is_loop:
            inputs += [self._accumulator(node.inputs[first + at]) for at in carried]
        regions = []
        for old in node.regions:
            with self.builder.inside(Region(self.fresh(old.params))) as new:
                if is_loop:
                    for at in carried:
                        new.params.append(Value(_accumulator_type(old.params[at].type)))
                        self._receive(old.params[at], new.params[-1])
                self.nodes(old.nodes)
                new.results = self.values(old.results)
                new.results += [self._accumulator(old.results[first + at]) for at in carried]
            regions.append(new)
        results = self.fresh(node.results)
        accumulators = [Value(_accumulator_type(node.results[at].type)) for at in carried]
        self.builder.append(node.op, inputs, results + accumulators, node.attrs, regions)
        for at, accumulator in zip(carried, accumulators):
            self._receive(node.results[at], accumulator)

    def _list(self, node: Node) -> None:
        new = self.copy(node)
        if not is_differentiable(node.result):
            return
        if node.op is not ins.LIST_STACK:
            accumulators = [
                self._accumulator(v) if is_differentiable(v) else mapped
                for v, mapped in zip(node.inputs, new.inputs)
            ]
            accumulator = self.builder.emit(node.op, accumulators, _accumulator_type(node.result.type))
            if self._carries_accumulator(node.result):
                self._receive(node.result, accumulator)
        elif node.result in self.possible:
            listed, count = self._accumulator(node.inputs[0]), new.result.tensor_type.shape[0]
            self.tape.tracked[new.result] = node.result in self.certain or self._any_accumulator(
                listed, count
            )

    def _sum(self, node: Node) -> None:
        """Copies a put or a take, and does the same with the sum's own accumulator."""
        companion = self.copy(node).inputs[0]
        for _ in range(self._rounds_done or 0):  # each round has a companion further down the chain
            companion = self.builder.emit(ins.ACCUMULATOR_COMPANION, [companion], ACCUMULATOR)
        if node.op is ins.ACCUMULATOR_PUT:
            _, number, total = node.inputs
            self.builder.append(node.op, [companion, *self.values([number]), self._accumulator(total)], [])
        elif node.result in self.possible:
            self._receive(node.result, self.builder.emit(node.op, [companion], ACCUMULATOR, **node.attrs))

    def _any_accumulator(self, accumulators: Value, count: Int) -> Sym:
        def turn(_: Int, accumulator: Value, found: Value) -> list[Value]:
            address = Sym.of(self.builder.emit(ins.ACCUMULATOR_ADDRESS, [accumulator], INT))
            return [self.builder.number(Sym.of(found) | (address != 0))]

        return Sym.of(self.builder.for_each([accumulators], count, turn, [self.builder.number(False)])[0])

    def _zeros(self, old: Value) -> list[Value]:
        kind = self.type(old.type)
        assert type(kind) is TensorType
        zeros = {"shape": kind.shape, "value": 0, "dtype": kind.dtype}
        return self.builder.append(full, [], [Value(kind)], zeros).results[:1]

    def _grad(self, node: Node) -> None:
        outputs, cotangents, inputs, blocked = map(self.values, grad_operands(node))
        create_graph = node.attrs["create_graph"]
        if self._is_deferring or self._depends_on_untracked([*outputs, *cotangents]):
            return self._defer(node)
        reverse = Reverse(
            self.builder,
            self.tape,
            self.builder.region.nodes,
            outputs,
            inputs,
            blocked,
            create_graph,
            strict=False,
            will_track=self._rounds_done is not None,
        )
        is_for_next_round = self.builder.is_paused = create_graph and reverse.dynamic
        totals = reverse.run(list(zip(outputs, cotangents)))
        self.builder.is_paused = False
        if reverse.meets_freed:  # whether a run does depends on its path, and the tape raises if so
            raise NeedsHostControl
        if not node.attrs["retain"]:
            self.tape.freed |= reverse.consumed
        for (total, present), result, flag in zip(totals, node.results, node.results[len(totals) :]):
            zeros = functools.partial(self._zeros, result)  # what an absent gradient is at host level
            if total is None:
                (total,) = zeros()
            elif reverse.dynamic and present is not True:
                (total,) = self.builder.branch(present, [total].copy, zeros)
            elif not create_graph:
                # It may be a seed, or another input's too. A copy is free unless both are used.
                total = self.builder.apply(copy, [total], {})
            if create_graph and present is not False:
                total = self.builder.append(ins.LEAF, [total], [Value(total.type)], recorded=True).result
                self.tape.tracked[total] = True
                if is_for_next_round:
                    self._untracked.add(total)
            self.value_map[result], self.value_map[flag] = total, present

    def _depends_on_untracked(self, values: Sequence[Value]) -> bool:
        if not self._untracked:
            return False
        return not self._untracked.isdisjoint(closure(values, Flow(self.builder.region.nodes).parents))

    def _defer(self, node: Node) -> None:
        """Leaves a `grad` node to the next round, and so all later ones, since a pass may free what they need."""
        self._is_deferring = True
        gradients = self.copy(node).results[: len(node.results) // 2]
        if node.attrs["create_graph"]:
            self.tape.tracked.update(dict.fromkeys(gradients, True))


def _always_tracked(graph: Region, flow: Flow, possible: set[Value], roots: set[Value]) -> set[Value]:
    """The values that need a gradient on every path where they exist."""
    nothing = {node.result for node in graph.walk() if node.op in (ins.UNDEFINED, ins.LIST_NEW)}
    certain, order = possible | nothing, sorted(possible - roots, key=lambda value: value.id)
    while True:
        before = len(certain)
        for value in order:
            holds = all if _is_passed(flow, value) else any
            if _made_by(value, ins.GATE) or not holds(parent in certain for parent in flow.parents(value)):
                certain.discard(value)
        if len(certain) == before:
            return certain


def _made_by(value: Value, op: Primitive) -> bool:
    return value.producer is not None and value.producer.op is op


def _is_passed(flow: Flow, value: Value) -> bool:
    return value in flow.loop_of or (value.producer is not None and is_control(value.producer))


def _accumulator_type(kind: Type) -> Type:
    return ListType(_accumulator_type(kind.item)) if type(kind) is ListType else ACCUMULATOR
