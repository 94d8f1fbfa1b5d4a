"""Tensor ops, views and writes in place, as nodes of the graph: what eager functions turn to during capture.

The graph is pure (this is functionalization). A write gives a tensor a new value, and a view is made again from its
base when that has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.gaps import Gaps, gaps_after
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.tape import Leaf
from oarlock.eager.core.tracer import MemoryTracer
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int, NeedsValue, Shape, Sym, atoms_in, negate, select
from oarlock.runtime.ir.types import BOOL, INT, number_type
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from ...errors import CallOut
from ...execution.aliasing import Link
from ..core.builder import CaptureBuilder, tick
from ..core.values import KEEP, Restart, refuse
from ..outside.access import Access
from ..outside.source import Source
from ..outside.state import OutsideState
from . import given_views
from .inputs import InputGuards
from .listed_views import CatchUp
from .state import HIDDEN, TensorState, TracedValue, must_on_every_path


def _refuse_toggle(why: str) -> NoReturn:
    refuse(f"`stop_gradient` is set on a tensor that {why}", "Set it on a `detach()` of the tensor")


class TensorTracer(MemoryTracer):
    def __init__(self, builder: CaptureBuilder, outside: OutsideState) -> None:
        self.builder, self.outside, self.hints = builder, outside, builder.hints
        self.input_guards = InputGuards(outside)
        self.states: dict[int, TensorState] = {}
        self.leaves: list[tuple[TensorState, Value]] = []  # leaf `i` has the bit `4 << i`
        self.history: list[Value] = []  # parameters that have a past on the tape
        self.inputs: list[TensorState] = []
        self.reshaped_inputs: dict[TensorState, None] = {}  # those whose strides have decided something
        self.links: list[Link] = []  # what the lineages refer to
        self.catch_ups: list[CatchUp] = []
        self.callbacks: list[Callable[[], object]] = []  # each traces what the tape will call
        self.has_linked_views = False
        self.stream: tuple[Sym, Int] | None = None  # a key and a first draw that stand in for the generator's

    def new(self, held: TracedValue) -> Tensor:
        tensor = wrap(held.value)
        turn = self.builder.registers.turns if self.builder.loops else 0
        self.states[id(tensor)] = TensorState(tensor, held, len(self.states) + 1, turn)
        return tensor

    def leaf_bit(self, state: TensorState, value: Value) -> int:
        self.leaves.append((state, value))
        return 4 << (len(self.leaves) - 1)

    def adopt(self, source: Source) -> None:
        """Makes an outside tensor a parameter of the graph."""
        x, value = source.obj, self.input_guards.param(source)
        state = self.states[id(x)] = TensorState(x, TracedValue(value), len(self.states) + 1)
        state.source = state.memory.source = source
        state.born, state.grad, state.gaps = 0, KEEP, x._gaps
        state.awaits_use = x._view is not None and x._view.stamp != x._view.root._rebased
        state.is_leaf = type(x._edge) is Leaf and not state.awaits_use
        if x._edge is not None or state.awaits_use:
            bit = self.leaf_bit(state, value) if state.is_leaf else HIDDEN
            state.held = state.first = TracedValue(value, bit, bit)
            if not state.is_leaf:
                self.history.append(value)
        self.inputs.append(state)
        if source.path in self.hints.views and x._view is not None:
            given_views.adopt_base(self.outside, state, self.state)

    def state(self, x: Tensor) -> TensorState:
        if id(x) not in self.states:  # reached through code that capture does not follow
            self.adopt(self.outside.hold(x, f"tensor {len(self.states)}"))
        return self.states[id(x)]

    def held(self, x: Tensor | TensorState, check: bool = True) -> TracedValue:
        state = x if isinstance(x, TensorState) else self.states.get(id(x)) or self.state(x)
        if check and state.may_be_in and self.is_stale(state):
            self.needs_identities()
        if state.awaits_use and check:
            given_views.use(self.builder, state)
        if state.base is not None and (base := self.held(state.base, check)) is not state.seen:
            held = self._caught_up(state, base)
            self.builder.journal.touch(state)
            state.held, state.seen = held, base
            state.rebased = state.base.rebased if state.linked else state.rebased
        return state.held

    def list_item(self, state: TensorState) -> tuple[Value, Bool]:
        """What a tensor puts in a list of the graph, and whether that is a stale view: see `listed_views.py`."""
        if given_views.is_unused(self.builder, state):
            refuse(
                "a view goes into a list whose length depends on the data, unused since its base was written",
                "Put a clone() of it in the list",
            )
        is_behind, count = self.is_behind(state), len(self.catch_ups)
        stays_stale = is_behind is not False and self.hints.stale_items
        held = (
            self._caught_up(state, self.held(state.base)) if stays_stale and state.base else self.held(state)
        )
        self.catch_ups[count:] = [one._replace(is_listed=one.view is state) for one in self.catch_ups[count:]]
        return held.value, is_behind if stays_stale else False

    def is_behind(self, state: TensorState) -> Bool:
        """Whether a view has yet to take its place on the tape behind a write. The path may decide that."""
        if state.base is None or not state.linked:
            return False
        test = state.rebased != state.base.rebased
        known = self.builder.fact(test)
        return test if known is None else known

    def _caught_up(self, state: TensorState, base: TracedValue) -> TracedValue:
        """What a view holds once its base holds `base`."""

        def replayed(on_tape: bool) -> TracedValue:
            with modes(self, on_tape):
                return self.held(views.replay(self.new(base), state.steps))

        is_behind = self.is_behind(state)
        if is_behind is False:
            return self._overwritten(state.held, replayed(False))
        if is_behind is True:
            held = replayed(True)
        else:
            kept, moved = self._overwritten(state.held, replayed(False)), replayed(True)
            (value,) = self.builder.branch(is_behind, lambda: [moved.value], lambda: [kept.value])
            held = TracedValue(value, moved.may | kept.may, must_on_every_path([moved.must, kept.must]))
        assert state.base is not None
        outlives_turn = self.builder.loops and state.base.turn is not self.builder.registers.turns
        since = base.value.id if outlives_turn else held.value.id
        self.catch_ups.append(CatchUp(state, base.value, held.value, since, False))
        return held._replace(epoch=tick())

    @staticmethod
    def is_stale(state: TensorState) -> bool:
        return any(memory.written > state.born for memory in state.may_be_in)

    def are_one(self, a: Tensor, b: Tensor) -> Bool:
        """`a is b`, which the path may decide."""
        first, second = self.state(a), self.state(b)
        if a is b or first.group is not second.group or (first.chosen is None and second.chosen is None):
            return a is b
        return first.identity == second.identity

    def lineage(self, state: TensorState, is_stale: Bool = False) -> Value:
        """The views that lead to a tensor, in the form that `execution.aliasing` describes."""
        numbers: list[object] = []
        while state.base is not None or state.reshaped is not None:
            base, linked = state.reshaped or (state.base, state.linked)
            assert base is not None
            steps = state.steps or ((movement.reshape, {"shape": state.held.value.tensor_type.shape}),)
            shape = base.held.value.tensor_type.shape
            atoms = tuple(dict.fromkeys(atoms_in([shape, *(tuple(attrs.values()) for _, attrs in steps)])))
            place: Int = len(self.links)
            self.links.append(Link(shape, steps, linked, atoms))
            if is_stale is not False:
                self.links.append(self.links[-1]._replace(stale=True))
                place = select(is_stale, place + 1, place)
            numbers[:0] = place, base.identity, *map(Sym.of, atoms)
            state, is_stale = base, False
        filled = lambda size, n: self.builder.apply(full, [], {"shape": (size,), "value": n, "dtype": int64})
        parts = [state.lineage or filled(0, 0), *(filled(1, number) for number in numbers)]
        return self.builder.apply(movement.concat, parts, {"axis": 0}) if numbers else parts[0]

    def may_hide_base(self, state: TensorState) -> bool:
        """Whether only a run can tell to which base a write on the tape through this tensor goes."""
        return state.is_uncertain and state.group.has_views and self.has_linked_views

    def needs_identities(self) -> None:
        hints = self.hints
        if not hints.exact_views:
            hints.exact_tensors, hints.exact_views = True, hints.exact_tensors
            raise Restart
        refuse(
            "a tensor is changed in place, and which others share its memory is known only when the graph runs",
            "`clone()` it first",
        )

    def _overwritten(self, old: TracedValue, new: TracedValue) -> TracedValue:
        """The numbers of `new`, which is off the tape, in the place of `old`."""
        if old.may:
            return old._replace(
                value=self.builder.emit(ins.OVERWRITE, [old.value, new.value], old.value.type)
            )
        return old._replace(value=new.value)

    def apply_all(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, object]) -> Sequence[Tensor]:
        builder, helds = self.builder, [self.held(x) for x in operands]
        may = must = 0
        if mode.grad_enabled:
            for held in op.gradient_operands(helds, None):  # the result's dtype is not known yet
                if held.may:
                    may, must = may | held.may, must | held.must
        builder.location = user_location()
        values = builder.apply_all(op, [held.value for held in helds], attrs, bool(may))
        return [
            self.new(
                TracedValue(value, may, must)
                if value.tensor_type.dtype.differentiable
                else TracedValue(value)
            )
            for value in values
        ]

    def dims(self, x: Tensor) -> Shape:
        return (self.states.get(id(x)) or self.state(x)).held.value.tensor_type.shape

    def number(self, x: Tensor) -> Any:
        value = self.held(x).value
        dtype = value.tensor_type.dtype
        if dtype.is_complex:
            refuse(
                "a complex number cannot be taken out of a tensor inside a graph",
                "Take out its `real()` and its `imag()`",
            )
        self.builder.location = user_location()
        kind = number_type(dtype)
        return Sym.of(self.builder.shared(ins.ITEM, [value], kind))

    def refuse(self, what: str) -> NoReturn:
        refuse(what)

    def array(self, x: Tensor, what: str) -> NoReturn:
        value = self.state(x).held.value
        where = value.producer and value.producer.location
        origin = f", from line {where.line}" if where else ""
        refuse(
            f"{what} needs the tensor's values, which a graph does not have until it runs "
            f"(it is {value.type}{origin})",
            "Use tensor ops, or `item()` or `tolist()` for a few numbers",
            CallOut.OTHER,
        )

    def needs_grad(self, x: Tensor) -> Bool:
        held = self.held(x)
        if held.must or not held.may:
            return bool(held.must)
        return Sym.of(self.builder.shared(ins.TRACKED, [held.value], BOOL))

    def set_needs_grad(self, x: Tensor, wanted: bool) -> None:
        state, held, builder = self.state(x), self.held(x), self.builder
        wanted = bool(wanted)
        if (held.must if wanted else not held.may) or (wanted and self.needs_grad(x)):
            return
        if state.twins or state.has_other_names:
            self.needs_identities()
        if state.is_listed:
            _refuse_toggle("is also in a list whose length depends on the data")
        if state.linked and state.source is not None:
            refuse(
                f"`{state.source.label}` is a view that is changed in place, and its `stop_gradient` is set too"
            )
        if state.linked:
            state.linked = False
        has_one_place = state.source is not None or state.first.must
        if not wanted:
            state.was_cut = True
            with modes(self, False):
                new = TracedValue(self.held(movement.detach(x)).value)
        elif state.was_cut and not (has_one_place and held.epoch == state.first.epoch):
            _refuse_toggle(
                "would go back to a place on the tape that a branch, a loop or a write has decided"
            )
        else:
            new = self._former_place(state) if has_one_place else self._new_leaf(state)
        builder.journal.touch(state)
        state.held, state.toggled = new._replace(epoch=held.epoch), True

    def _new_leaf(self, state: TensorState) -> TracedValue:
        value = self.builder.emit(ins.LEAF, [state.held.value], state.held.value.type)
        bit = self.leaf_bit(state, value)
        leaf = TracedValue(value, bit, bit)
        if state.born < self.builder.entered_at:  # so there are paths on which it is no leaf, or another
            state.is_leaf = None
        else:
            state.first, state.is_leaf = leaf, True
        return leaf

    def _former_place(self, state: TensorState) -> TracedValue:
        """What a tensor holds once it needs a gradient again, or an outside one for the first time."""
        if not state.first.may:
            value = self.input_guards.as_leaf(state)
            bit = self.leaf_bit(state, value)
            state.first, state.is_leaf = TracedValue(value, bit, bit), True
        return self._overwritten(state.first, state.held)

    def is_leaf(self, x: Tensor) -> Bool:
        state = self.state(x)
        self.input_guards.guard_kind(state)
        if state.is_leaf is None and self.held(x).may:
            if not state.is_uncertain:
                refuse("whether a tensor is a leaf is known only when the graph runs", "`clone()` it first")
            self.needs_identities()
        is_leaf = state.is_leaf or self.input_guards.is_returned_leaf(state)
        return True if is_leaf and not state.held.epoch else negate(self.needs_grad(x))

    def gaps(self, x: Tensor) -> Gaps:
        """Those that it has on any path."""
        state = self.state(x)
        root = state.root
        outer = [other for other in self.inputs if other.group is root.group] if root.is_uncertain else [root]
        self.reshaped_inputs.update({other: None for other in outer if other.source is not None})
        return state.gaps

    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        if self.state(x).root.has_open_gaps:
            self.needs_identities()
        if (gaps := self.gaps(x)) and not else_copied:
            self.needs_sizes_of_view(self.state(x))
        return not gaps

    def needs_sizes_of_view(self, state: TensorState) -> None:
        """A gap closes at some values of a symbolic size, such as 1."""
        if sizes := [*state.held.value.sizes(), *state.root.held.value.sizes()]:
            raise NeedsValue("whether a view is contiguous", sizes)

    def copied_for_gaps(self, copy: Tensor, x: Tensor, is_reshape: bool) -> None:
        """`x` may lack a gap on some path, or at some value of a symbolic size. Eager mode would then give a view."""
        state, made = self.state(x), self.state(copy)
        root = state.root
        if root.has_open_gaps or any(any(end.held.value.sizes()) for end in (made, state, root)):
            made.may_be_in += [state.memory, *root.may_be_in]
            if is_reshape:
                made.reshaped = state, mode.grad_enabled
                made.group.merge(state.group)
                made.group.has_views = True

    def view(self, x: Tensor, op: Op, attrs: dict[str, object]) -> Tensor:
        out, base = self.apply(op, [x], attrs), self.state(x)
        state = self.states[id(out)]
        state.memory, state.linked = base.memory, mode.grad_enabled and op is not movement.detach
        state.gaps = gaps_after(op, self.dims(x), attrs, base.gaps) or 0
        self.has_linked_views |= state.linked
        # Even off the tape it goes to the root: by way of `x`, each use would bring `x` up to date on the tape.
        state.base, state.steps = (
            (base.base, (*base.steps, (op, attrs))) if base.linked else (base, ((op, attrs),))
        )
        assert state.base is not None
        state.seen, state.rebased = state.base.held, state.base.rebased
        return out

    def view_like(self, view: TensorState, base: TensorState, held: TracedValue) -> TensorState:
        state = self.state(self.new(held))
        state.base, state.steps, state.memory = base, view.steps, view.memory
        state.linked, state.gaps = view.linked, view.gaps
        return state

    def snapshot(self, x: Tensor) -> Tensor:
        held = self.held(x)
        with modes(self, False):
            return self.new(self._overwritten(held, self.held(movement.copy(x))))

    def write(self, target: Tensor, new: Tensor, name: str) -> None:
        state = self.state(target)
        root, steps = (state.base, state.steps) if state.linked and state.base else (state, ())
        old = self.held(root)
        recorded = bool(mode.grad_enabled and (old.may or self.held(new).may))
        if recorded and old.may and self.is_leaf(root.tensor) is True and self.needs_grad(root.tensor):
            raise views.leaf_written(name)
        if recorded and root.source is not None:
            given_views.before_write(self.outside, root)
        if state.memory.frozen:
            refuse(f"{name} changes a tensor that {state.memory.frozen}")
        if steps or recorded:
            with modes(self, recorded):
                written = self.held(views.scatter(self.new(old), steps, movement.copy(new)))
        else:  # the same in less time, as an optimiser writes several tensors for each parameter
            numbers, self.builder.location = self.held(new).value, user_location()
            written = TracedValue(self.builder.apply(movement.copy, [numbers], {}))
        self._replace(
            root, written._replace(epoch=tick()) if recorded else self._overwritten(old, written), name
        )
        root.rebased += recorded
        state.memory.written = tick()
        state.memory.by_set_value |= name == views.SET_VALUE

    def _replace(self, state: TensorState, held: TracedValue, writer: str) -> None:
        """Gives a tensor a new value, and the tensors whose memory it views the same numbers."""
        if state.may_be_in:
            self.needs_identities()
        if writer != views.SET_VALUE:
            self.spoil(state.held.value, writer)
        self.builder.journal.touch(state)
        state.held, state.dirty = held, True
        if state.base is not None:
            old = self.held(state.base)
            with modes(self, False):
                numbers = movement.detach(self.new(held))
                written = self.held(views.scatter(self.new(old), state.steps, numbers))
            self._replace(state.base, self._overwritten(old, written), writer)

    def spoil(self, old: Value, writer: str) -> None:
        """At the location of the copy that `write` has just made. The tracer of a closed function leaves it out."""
        self.builder.append(ins.SPOIL, [old], [], {"writer": writer})

    def become(self, target: Tensor, view_of: Callable[[Tensor], Tensor]) -> None:
        state = self.state(target)
        if state.born < self.builder.entered_at or state.source is not None or state.may_be_in:
            refuse(
                "a tensor from outside this branch or function is reshaped, cast or detached in place",
                "Use the form without the underscore",
            )
        if mode.grad_enabled and state.is_leaf and state.held.may:
            raise views.leaf_written("an in-place change of shape")
        if not mode.grad_enabled and state.is_leaf is not False and state.held.may:
            refuse("a leaf that needs a gradient is reshaped in place", "Set its `stop_gradient` afterwards")
        former = state.tensor = wrap(state.held.value)  # older views go on with the old state
        self.states[id(former)] = state
        new = self.states[id(target)] = self.state(result := view_of(former))
        self.builder.keep_alive.append(result)
        new.tensor, target._data = target, new.held.value

    def next_draw(self) -> tuple[Sym, Int]:
        registers, name = self.builder.registers, self.outside.constant(generator)
        key, start = self.stream or (
            Sym.of(self.outside.param(Access.named(f"{name}.key", "random_key"), INT)),
            Sym.of(self.outside.param(Access.named(f"{name}.draws", "random_draws"), INT)),
        )
        self.builder.journal.touch(registers)
        registers.draws += 1
        return key, start + registers.draws - 1
