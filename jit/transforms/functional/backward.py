"""Reverse mode over a pure function. Its result is pure too, so it can be batched and differentiated again.

Unlike `transforms/reverse.py`, it keeps no accumulators: a sum belongs to a name, and is handed back through each
branch and loop. A sum that may be absent is zeros with a flag, and the rules behind it run only if that is set.
A branch keeps nothing, and a loop only its state at each turn. The rest is computed again on the way back.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, gradient_of
from oarlock.runtime.ir.symbolic import Bool, Int, Sym, negate
from oarlock.runtime.ir.types import BOOL, SIZE, ListType, ScalarType, TensorType, Type
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.gradients import pull_back
from oarlock.runtime.ops.op import Op, op_of

from ..cloning import Cloner
from ..reverse import WindowPart, added, rule_operands
from . import emitting
from .emitting import NUMBER_DTYPES, Unsupported, filled
from .segments import in_segments
from .survey import Survey, collected_item


class Sum(NamedTuple):
    """That of a list is the gradient of the stack that it ends in."""

    value: Value
    present: Bool = True


class _Turns(NamedTuple):
    """What a loop has kept. Row `i + 1` of a stack is what its param was in turn `i`."""

    turns: Int
    room: Int
    stacks: dict[Value, Value]


Sums = dict[Value, Sum]


def vjp(
    function: Region,
    seeded: Sequence[int],
    wanted: Sequence[int],
    with_results: bool = False,
    tallied: Sequence[int] = (),
) -> Region:
    """It also takes a cotangent for each `seeded` result, and gives a gradient for each `wanted` param.

    The gradients of the `tallied` params are no results. Their parts go to `tally` nodes, in slots from 0 up.
    """
    if emitting.has_own_sizes([function.results[at] for at in seeded], function):
        raise Unsupported
    survey = lambda: Survey(
        function.nodes,
        [function.results[at] for at in seeded],
        [function.params[at] for at in (*wanted, *tallied)],
    )
    function = in_segments(function, survey())
    with emitting.new_function(function) as builder:
        backward = Backward(builder, survey(), {function.params[at]: slot for slot, at in enumerate(tallied)})
        params = backward.fresh(function.params)
        seeds = [(function.results[at], Value(backward.type(function.results[at].type))) for at in seeded]
        backward.forward(function.nodes, whole=with_results)
        results = backward.values(function.results) if with_results else []
        totals = backward.run(function.nodes, seeds)
        for value in (function.params[at] for at in wanted):
            results.append(totals.get(value) or filled(builder, backward.type(value.type)))
        builder.region.params, builder.region.results = [*params, *(seed for _, seed in seeds)], results
        return builder.region


class Backward(Cloner):
    """The keys of `sums` are old values. `value_map` has the latest copy of each."""

    def __init__(self, builder: Builder, survey: Survey, slots: Mapping[Value, int] | None = None) -> None:
        super().__init__(builder)
        self.survey, self.slots = survey, slots or {}
        self.sums: Sums = {}
        self._turns: dict[Node, _Turns] = {}

    def run(self, nodes: Sequence[Node], seeds: Sequence[tuple[Value, Value]]) -> dict[Value, Value]:
        """The totals of the values from before `nodes`, once `forward` has been through those."""
        for value, seed in seeds:
            self._contribute(value, seed)
        self._walk(nodes)
        return {value: total.value for value, total in self.sums.items()}

    def forward(self, nodes: Sequence[Node], whole: bool = False) -> None:
        """Copies those of `nodes` that their gradients need, or all."""
        needed = self.survey.needs(nodes).nodes
        for node in nodes:
            if node.op is ins.LOOP and self.survey.is_on_path(node):
                self._store_turns(node)
            elif whole or node in needed:
                self.nodes([node])

    # Sums

    def _contribute(self, value: Value, part: Value | WindowPart, present: Bool = True) -> None:
        if value not in self.survey.path:
            return
        if value in self.slots:
            self.builder.append(ins.TALLY, [added(None, part)], [], {"slot": self.slots[value]})
        elif (earlier := self.sums.get(value)) is None:
            self.sums[value] = Sum(added(None, part), present)
        elif type(value.type) is ListType:
            raise Unsupported
        else:
            is_new = not _are_same(earlier.present, present)
            self.sums[value] = Sum(
                added(earlier.value, part), earlier.present | present if is_new else present
            )

    def _branch(self, test: Bool, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Appends a `cond`, whose results are the sums that its two sides leave different."""
        builder, before, sides = self.builder, self.sums, list[tuple[Region, Sums]]()
        if (known := builder.fact(test)) is not None:
            return then() if known else otherwise()
        for truth, fill in ((True, then), (False, otherwise)):
            self.sums = dict(before)
            with builder.inside(Region()) as region:
                builder.learn(builder.number(test), truth)
                fill()
            sides.append((region, self.sums))
        results: list[Value] = []

        def phi(kind: Type, options: Sequence[Value | Bool | None]) -> Value:
            for (region, _), option in zip(sides, options):
                with builder.inside(region):
                    made = filled(builder, kind) if option is None else emitting.as_value(builder, option)
                    region.results.append(made)
            results.append(Value(kind))
            return results[-1]

        self.sums = {}
        for key in sides[0][1] | sides[1][1]:
            totals = [sums.get(key) for _, sums in sides]
            first, second = (total.value if total else None for total in totals)
            one, other = (total.present if total else False for total in totals)
            some = first or second
            assert some is not None
            kind = some.type if type(key.type) is ListType else self.type(key.type)
            if type(one) is bool and type(other) is bool and one != other:
                present = test if one else negate(test)
            else:
                present = one if _are_same(one, other) else Sym.of(phi(BOOL, [one, other]))
            self.sums[key] = Sum(some if first is second else phi(kind, [first, second]), present)
        builder.append(ins.COND, [builder.number(test)], results, regions=[region for region, _ in sides])

    # Nodes

    def _walk(self, nodes: Sequence[Node]) -> None:
        pending, location = [node for node in nodes if self.survey.is_on_path(node)], self.builder.location
        while pending:
            if type(doubt := self._doubt(pending[-1])) is Sym:
                self._if_present(doubt, pending)
            else:
                self._pull(pending.pop())
        self.builder.location = location

    def _doubt(self, node: Node) -> Sym | None:
        """The test under which its rules may run, if they would turn zeros into NaN."""
        flags = [self.sums[value].present for value in node.results if value in self.sums]
        if node.regions or not self.survey.reads(node) or any(self.builder.fact(flag) for flag in flags):
            return None
        test: Bool = False
        for flag in flags:
            test = test | flag
        return test if type(test) is Sym else None

    def _if_present(self, test: Sym, pending: list[Node]) -> None:
        """Takes the next node under `test`, and those after it that have no gradient unless that holds."""
        if self.builder.fact(test) is False:  # as in the other side of a branch on the same test
            for value in pending.pop().results:
                self.sums.pop(value, None)
            return
        before, taken = self.sums, list[Node]()

        def then() -> None:
            for key, total in self.sums.items():
                if _are_same(total.present, test):
                    self.sums[key] = Sum(total.value)
            while pending and (not taken or self._follows(pending[-1], before, test)):
                taken.append(pending.pop())
                self._pull(taken[-1])

        def otherwise() -> None:
            for node in taken:
                for value in node.results:
                    self.sums.pop(value, None)

        self._branch(test, then, otherwise)

    def _follows(self, node: Node, before: Sums, test: Sym) -> bool:
        is_covered = all(_are_same(before[value].present, test) for value in node.results if value in before)
        return is_covered and self._doubt(node) is None

    def _pull(self, node: Node) -> None:
        totals = {at: self.sums.pop(value) for at, value in enumerate(node.results) if value in self.sums}
        if not totals:
            return
        self.builder.location = gradient_of(node.location)
        first = next(iter(totals.values()))
        if node.op is ins.COND:
            self._cond(node, totals)
        elif node.op is ins.LOOP:
            self._loop(node, totals)
        elif node.op is ins.MAP:
            self._map(node, totals)
        elif node.op in (ins.OVERWRITE, ins.LIST_STACK):
            self._contribute(node.inputs[0], *first)
        elif node.op is ins.LIST_PUSH:
            rest, item = node.inputs
            self._contribute(item, emitting.row(self.builder, first.value, self._length(rest)), first.present)
            self._contribute(rest, *first)
        elif node.op is movement.window:
            kind = self.type(node.inputs[0].type)
            assert type(kind) is TensorType
            part = WindowPart(first.value, self.attrs(node)["window"], kind)
            self._contribute(node.inputs[0], part, first.present)
        elif isinstance(node.op, Op):
            self._op(node, totals, bool(self.survey.reads(node)) or first.present)
        else:
            raise Unsupported

    def _op(self, node: Node, totals: Mapping[int, Sum], present: Bool) -> None:
        op, kinds = op_of(node), [self.type(value.type) for value in (*node.inputs, *node.tensors)]
        grads = tuple(
            wrap(totals[at].value if at in totals else filled(self.builder, kind))
            for at, kind in enumerate(kinds[len(node.inputs) :])
        )
        read = self.survey.reads(node)
        old = [*node.inputs, *node.tensors]
        values = [self._read(value) if value in read else Value(kind) for value, kind in zip(old, kinds)]
        reads = [at for at, value in enumerate(node.inputs) if value in read]
        operands = rule_operands(op, values, self.attrs(node), reads)
        for at in reversed(self.survey.operands(node)):
            part = pull_back(op, at, grads if len(grads) > 1 else grads[0], *operands)
            self._contribute(node.inputs[at], value_in(part), present)

    def _read(self, old: Value) -> Value:
        new = self.value_map[old]
        if old not in self.survey.checkpoints:
            return new
        again = self.survey.checkpoints.again(self.builder, old, self.value_map)
        return self.builder.emit(ins.OVERWRITE, [new, again], new.type)

    def _map(self, node: Node, totals: Mapping[int, Sum]) -> None:
        cotangents = {at: total.value for at, total in totals.items()}
        (size,) = self.attrs(node)["shape"]
        parts = node.attrs["function"].pull_back(
            self.builder, size, self.values(node.inputs), cotangents, self.survey.operands(node)
        )
        for at, part in reversed(parts.items()):
            self._contribute(node.inputs[at], part)

    def _length(self, items: Value) -> Int:
        """Of a list that has only been pushed on."""
        node = items.producer
        if node is not None and node.op is ins.LIST_NEW:
            return 0
        if node is not None and node.op is ins.LIST_PUSH:
            return self._length(node.inputs[0]) + 1
        if node is None or node not in self._turns:
            raise Unsupported
        return self._length(node.inputs[1 + node.results.index(items)]) + self._turns[node].turns

    # Branches and loops

    def _cond(self, node: Node, totals: Mapping[int, Sum]) -> None:
        def side(region: Region) -> None:
            self.forward(region.nodes)
            for at, total in totals.items():
                self._contribute(region.results[at], *total)
            self._walk(region.nodes)

        if any(type(node.results[at].type) is ListType for at in totals):
            raise Unsupported
        then, otherwise = node.regions
        self._branch(self.value_map[node.inputs[0]], lambda: side(then), lambda: side(otherwise))

    def _store_turns(self, node: Node) -> None:
        builder, (old,) = self.builder, node.regions
        kept = self.survey.state_of(node)
        kinds = [self._row_type(param) for param in kept]
        builder.location = node.location
        # A stack cannot be empty, so each begins with a row that is never read.
        lists = [emitting.pushed(builder, emitting.new_list(builder, k), filled(builder, k)) for k in kinds]
        initial = [*self.values(node.inputs), builder.number(0), *lists]
        with builder.inside(Region(self.fresh(old.params))) as body:
            count, *rests = more = [Value(SIZE), *(Value(items.type) for items in lists)]
            body.params += more
            rows = [self.value_map[param] for param in kept]
            rows = [x if type(x) is Value else filled(builder, kind, x) for x, kind in zip(rows, kinds)]
            longer = [emitting.pushed(builder, rest, x) for rest, x in zip(rests, rows)]
            self.nodes(old.nodes)
            body.results = [*self.values(old.results), builder.number(Sym.of(count) + 1), *longer]
        count, *lists = more = [Value(value.type) for value in more]
        builder.append(ins.LOOP, initial, [*self.fresh(node.results), *more], regions=[body])
        room = Sym.of(builder.emit(ins.UPPER_BOUND, [count], SIZE))
        stacks = [
            emitting.stacked(builder, items, emitting.with_axes(kind, (room + 1,)))
            for items, kind in zip(lists, kinds)
        ]
        self._turns[node] = _Turns(Sym.of(count), room, dict(zip(kept, stacks)))

    def _row_type(self, param: Value) -> Type:
        if type(param.type) is ScalarType:
            return TensorType((), NUMBER_DTYPES[param.type.kind], self.builder.device)
        return self.type(param.type)

    def _loop(self, node: Node, totals: Mapping[int, Sum]) -> None:
        builder, (old,), turns = self.builder, node.regions, self._turns[node]
        carried = self.survey.carried(node)
        collected = {at: total for at, total in totals.items() if at not in carried}
        outer = [value for value in old.free() if value in self.survey.path and value not in self.slots]
        if any(type(value.type) is ListType for value in outer):
            raise Unsupported
        self.sums.update((old.params[at], totals[at]) for at in carried if at in totals)
        keys, before = [*(old.params[at] for at in carried), *outer], self.sums
        sure = {key for key in keys if key in before and before[key].present is True}

        def flattened(sums: Sums) -> list[Value]:
            found = [sums.get(key) or Sum(filled(builder, self.type(key.type)), False) for key in keys]
            return [*(total.value for total in found), *(builder.number(total.present) for total in found)]

        def restore(values: Sequence[Value]) -> None:
            self.sums = before | {
                key: Sum(value, key in sure or Sym.of(flag))
                for key, value, flag in zip(keys, values, values[len(keys) :])
            }

        def turn(params: list[Value]) -> tuple[Bool, list[Value]]:
            position = Sym.of(params[0]) - 1
            restore(params[1:])
            rows = {
                param: emitting.row(builder, stack, position + 1) for param, stack in turns.stacks.items()
            }
            back = lambda: self._turn(node, position, rows, collected)
            self._branch(position < turns.turns, back, lambda: None)
            return position > 0, [builder.number(position), *flattened(self.sums)]

        initial = [builder.number(turns.room), *flattened(before)]
        while True:  # until the sums that it takes to be present in every turn are
            body = emitting.loop_body(builder, initial, turn)
            still = {key for key in sure if self.sums[key].present is True}
            if still == sure:
                break
            sure = still
        restore(emitting.append_loop(builder, turns.room > 0, initial, body)[1:])
        for at, total in ({at: self.sums.pop(old.params[at]) for at in carried} | collected).items():
            self._contribute(node.inputs[1 + at], *total)

    def _turn(
        self, node: Node, position: Int, rows: Mapping[Value, Value], collected: Mapping[int, Sum]
    ) -> None:
        (old,) = node.regions
        for param, row in rows.items():
            is_number = type(param.type) is ScalarType
            self.bind(param, self.builder.emit(ins.ITEM, [row], param.type) if is_number else row)
        self.forward(old.nodes)
        for at, total in {at: self.sums.pop(old.params[at]) for at in self.survey.carried(node)}.items():
            self._contribute(old.results[1 + at], *total)
        for at, (stack, present) in collected.items():
            row = emitting.row(self.builder, stack, self._length(node.inputs[1 + at]) + position)
            self._contribute(collected_item(old, at), row, present)
        self._walk(old.nodes)


def _are_same(a: Bool, b: Bool) -> bool:
    return a is b or (type(a) is Sym and type(b) is Sym and a.atom is b.atom)
