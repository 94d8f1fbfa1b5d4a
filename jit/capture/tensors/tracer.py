"""The capture's account of tensors, real and symbolic: the `Tracer` that eager functions turn to.

A real tensor is used as itself, and never changed: its symbolic state is kept here. A write in place gives a
tensor a new value; a view is made again from its base when that has changed.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.dispatch import escaped, wrap
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.placement import device_of
from oarlock.eager.core.tape import Leaf, current
from oarlock.runtime.dtypes import FROM_NUMPY, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Shape, Sym, atoms_in
from oarlock.runtime.ir.types import BOOL, FLOAT, INT, SIZE, TensorType
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from ...execution.aliasing import Link
from ...transforms.op_tracing import modes
from ..core.values import KEEP, Restart, fingerprint, refuse
from ..outside.state import Source
from . import given_views

if TYPE_CHECKING:
    from ..session import Capture

# Bits of a mask of leaves that stand for no one leaf: one whose `.grad` nobody can see, and one out of reach.
UNSEEN, HIDDEN = 1, 2
tick = itertools.count(1).__next__
_MOST_TENSORS = 1 << 24  # in one capture


class TracedValue(NamedTuple):
    """A tensor's value. `may` and `must` are the leaves that its gradient can, and is sure to, reach."""

    value: Value
    may: int = 0
    must: int = 0
    epoch: int = 0  # changes when the tensor takes a new place on the tape


class Group:
    """Memories that have met where paths do. Tensors of two groups never share memory."""

    def __init__(self) -> None:
        self._merged_into: Group | None = None
        self.has_views = False  # one of them has met the others as a view

    @property
    def whole(self) -> Group:
        group = self
        while group._merged_into is not None:
            group = group._merged_into
        if group is not self:
            self._merged_into = group
        return group

    def merge(self, other: Group) -> None:
        own, theirs = self.whole, other.whole
        if own is not theirs:
            own._merged_into = theirs
            theirs.has_views |= own.has_views


class Memory:
    """Shared by a tensor and its views. `written` is on the capture's clock, and no rollback resets it."""

    written = 0
    by_set_value = False  # whether one of the writes is
    frozen = ""  # why a write could not be followed
    source: Source | None = None

    @functools.cached_property
    def group(self) -> Group:
        return Group()


class TensorState:
    """The slots are what a branch can change."""

    __slots__ = ("held", "grad", "seen", "dirty", "rebased", "__dict__")

    def __init__(self, tensor: Tensor, held: TracedValue, serial: int, turn: Any = 0) -> None:
        self.tensor, self.held, self.born = tensor, held, tick()
        self.serial, self.turn = serial, turn
        self.grad: Any = None
        self.seen: TracedValue | None = None  # for a view, what its base held when the view was last made
        self.dirty: Any = False  # whether it has been written
        self.rebased: Any = 0  # its writes on the tape; for a view, those of its base that it has followed
        self.memory = Memory()
        self.base: TensorState | None = None
        self.steps: views.Steps = ()
        self.linked = self.strided = False  # `linked`: gradients flow from the view to its base
        self.is_leaf: bool | None = False  # None: it depends on the path
        self.source: Source | None = None
        self.first = held
        self.retains = self.toggled = False
        # For a tensor that stands where paths meet: the memory that it may be, and which older tensor it is.
        self.may_be_in: list[Memory] = []
        self.twins: list[TensorState] = []
        self.chosen: Any = None  # the identity of the one that it is
        self.lineage: Value | None = None  # of that one, if it may be a view
        # For the result of a reshape that only may have to copy: its operand, and whether gradients were enabled.
        self.reshaped: tuple[TensorState, bool] | None = None
        self.may_be_dense = False  # although it counts as strided

    @property
    def root(self) -> TensorState:
        return self if self.base is None else self.base.root

    @property
    def group(self) -> Group:
        return self.memory.group.whole

    @property
    def identity(self) -> Any:
        """A number that is equal for two states just when they are one tensor. 0 is for one that does not exist."""
        return self.serial + self.turn * _MOST_TENSORS if self.chosen is None else self.chosen

    @property
    def is_uncertain(self) -> bool:
        """Whether only a run can tell whose memory it is."""
        return self.root.chosen is not None or self.root.reshaped is not None

    @property
    def may_be_view(self) -> bool:
        return not (self.base is self.reshaped is self.lineage is None)

    def freeze(self, reason: str) -> None:
        for memory in (self.memory, *self.root.may_be_in):
            memory.frozen = reason

    @property
    def has_new_grad(self) -> bool:
        return self.grad is not KEEP


class Registers:
    __slots__ = ("draws", "payload", "turns")

    def __init__(self) -> None:
        self.draws: Any = 0
        self.payload: Any = None
        self.turns: Any = 0  # of all the graph's loops so far


class TensorTracer:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.states: dict[int, TensorState] = {}
        self.leaves: list[tuple[TensorState, Value]] = []  # leaf `i` has the bit `4 << i`
        self.history: list[Value] = []  # parameters that have a past on the tape
        self.inputs: list[TensorState] = []
        self.shared_sizes: set[str] = set()
        self.sizes: dict[int, tuple[Sym, str]] = {}
        self.links: list[Link] = []  # what the lineages refer to

    def new(self, held: TracedValue) -> Tensor:
        tensor = wrap(held.value)
        turn = self.capture.registers.turns if self.capture.paths.loops else 0
        self.states[id(tensor)] = TensorState(tensor, held, len(self.states) + 1, turn)
        return tensor

    def leaf_bit(self, state: TensorState, value: Value) -> int:
        self.leaves.append((state, value))
        return 2 << len(self.leaves)

    def adopt(self, source: Source) -> None:
        """Makes an outside tensor a parameter of the graph, and guards its type."""
        outside, x, name = self.capture.outside, source.obj, source.name
        if type(x._data) is Value:
            raise escaped()
        shape = tuple(self._size(source, axis, size) for axis, size in enumerate(x._data.shape))
        if all(type(size) is int for size in shape):
            outside.fail_if(f"{name}._data.shape != {shape}")
        else:
            outside.fail_if(f"{name}._data.ndim != {len(shape)}")
            for axis, size in enumerate(shape):
                if type(size) is int:
                    outside.fail_if(f"{name}._data.shape[{axis}] != {size}")
        edge = x._current_edge()
        fetch = f"({name}._edge if {name}._view is None else {name}._current_edge())"
        outside.fail_if(
            f"{name}._data.dtype != {outside.constant(x._data.dtype)} or {fetch} is {'not ' * (edge is None)}None"
        )
        outside.observed[f"{source.path}.dtype"] = x._data.dtype
        outside.observed[f"{source.path}.stop_gradient"] = edge is None
        if settings.device is not None:  # else the guard on that says that every tensor is on the CPU
            outside.fail_if(f"type({name}._data) is not {outside.constant(type(x._data))}")
            outside.observed[f"{source.path}.place"] = device_of(x._data).name
        value = outside.param(name, TensorType(shape, FROM_NUMPY[x._data.dtype], device_of(x._data)))
        state = self.states[id(x)] = TensorState(x, TracedValue(value), len(self.states) + 1)
        state.source = state.memory.source = source
        state.born, state.grad, state.strided = 0, KEEP, x._strided
        state.is_leaf = type(edge) is Leaf
        if edge is not None:
            bit = self.leaf_bit(state, value) if state.is_leaf else HIDDEN
            state.held = state.first = TracedValue(value, bit, bit)
            if not state.is_leaf:
                self.history.append(value)
        self.inputs.append(state)
        if source.path in outside.hints.views and x._view is not None:
            given_views.adopt_base(self.capture, state, x._view)

    def _size(self, source: Source, axis: int, size: int) -> Any:
        outside, path = self.capture.outside, f"{source.path}.shape[{axis}]"
        expression = f"{source.name}._data.shape[{axis}]"
        outside.observed[path] = fingerprint(size)
        if not outside.hints.varies(path, size, 2):
            return size
        outside.observed[path] = int
        if path in outside.hints.varying | outside.hints.shared_sizes or size not in self.sizes or size < 2:
            symbol = Sym.of(outside.param(expression, SIZE, path))
            self.sizes.setdefault(size, (symbol, expression))
            return symbol
        # Sizes that change by themselves and are equal now, such as those of a batch, most likely stay equal.
        outside.fail_if(f"{expression} != {self.sizes[size][1]}")
        self.shared_sizes.add(path)
        return self.sizes[size][0]

    def guard_kind(self, state: TensorState) -> None:
        """Guards whether an outside tensor is a leaf, and that it has no hooks, for code that asks the tape."""
        if state.source is not None and state.first.may and Leaf not in state.source.reads:
            outside, name = self.capture.outside, state.source.name
            state.source.reads[Leaf] = True
            outside.fail_if(f"type({name}._edge) is {'not ' * bool(state.is_leaf)}{outside.constant(Leaf)}")
            assert state.tensor._edge is not None
            hooked = bool(current(state.tensor._edge).hooks)
            edge = f"{name}._edge" if state.is_leaf else f"{outside.constant(current)}({name}._edge)"
            outside.fail_if(f"{'not ' * hooked}{edge}.hooks")
            if hooked:
                refuse(
                    f"`{state.source.path}` has a hook from outside the function, which a graph would skip"
                )

    def state(self, x: Tensor) -> TensorState:
        if id(x) not in self.states:  # reached through code that capture does not follow
            self.adopt(self.capture.outside.hold(x, f"tensor {len(self.states)}"))
        return self.states[id(x)]

    def held(self, x: Tensor | TensorState, check: bool = True) -> TracedValue:
        state = x if isinstance(x, TensorState) else self.states.get(id(x)) or self.state(x)
        if check and state.may_be_in and self.is_stale(state):
            self.needs_identities()
        if state.base is not None and (base := self.held(state.base, check)) is not state.seen:
            held = self._caught_up(state, base)
            self.capture.journal.touch(state)
            state.held, state.seen = held, base
            state.rebased = state.base.rebased if state.linked else state.rebased
        return state.held

    def is_behind(self, state: TensorState) -> Any:
        """Whether a view has yet to take its place on the tape behind a write. The path may decide that."""
        if state.base is None or not state.linked:
            return False
        test = state.rebased != state.base.rebased
        known = self.capture.fact(test)
        return test if known is None else known

    def _caught_up(self, state: TensorState, base: TracedValue) -> TracedValue:
        """What a view holds once its base holds `base`."""

        def replayed(on_tape: bool) -> TracedValue:
            with modes(self, on_tape):
                return self.held(views.replay(self.new(base), state.steps))

        is_behind = self.is_behind(state)
        if is_behind is True:
            return replayed(True)._replace(epoch=tick())
        kept = self._overwritten(state.held, replayed(False))
        if is_behind is False:
            return kept
        moved = replayed(True)
        (value,) = self.capture.branch(is_behind, [moved.value].copy, [kept.value].copy)
        must = moved.must & kept.must | UNSEEN * bool(moved.must and kept.must)
        return TracedValue(value, moved.may | kept.may, must, tick())

    @staticmethod
    def is_stale(state: TensorState) -> bool:
        return any(memory.written > state.born for memory in state.may_be_in)

    def are_one(self, a: Tensor, b: Tensor) -> Any:
        """`a is b`, which the path may decide."""
        first, second = self.state(a), self.state(b)
        if a is b or first.group is not second.group or first.chosen is second.chosen is None:
            return a is b
        return first.identity == second.identity

    def lineage(self, state: TensorState) -> Value:
        """The views that lead to a tensor, in the form that `execution.aliasing` describes."""
        numbers: list[Any] = []
        while state.base is not None or state.reshaped is not None:
            base, linked = state.reshaped or (state.base, state.linked)
            assert base is not None
            steps = state.steps or ((movement.reshape, {"shape": state.held.value.tensor_type.shape}),)
            shape = base.held.value.tensor_type.shape
            atoms = tuple(dict.fromkeys(atoms_in([shape, *(tuple(attrs.values()) for _, attrs in steps)])))
            numbers[:0] = len(self.links), base.identity, *map(Sym.of, atoms)
            self.links.append(Link(shape, steps, linked, atoms))
            state = base
        filled = lambda size, n: self.capture.apply(full, [], {"shape": (size,), "value": n, "dtype": int64})
        parts = [state.lineage or filled(0, 0), *(filled(1, number) for number in numbers)]
        return self.capture.apply(movement.concat, parts, {"axis": 0}) if numbers else parts[0]

    def needs_identities(self) -> None:
        hints = self.capture.outside.hints
        if not hints.exact_views:
            hints.exact_tensors, hints.exact_views = True, hints.exact_tensors
            raise Restart
        refuse(
            "a tensor is changed in place, and which others share its memory is known only when the graph runs"
        )

    def _overwritten(self, old: TracedValue, new: TracedValue) -> TracedValue:
        """The numbers of `new`, which is off the tape, in the place of `old`."""
        if old.may:
            return old._replace(
                value=self.capture.emit(ins.OVERWRITE, [old.value, new.value], old.value.type)
            )
        return old._replace(value=new.value)

    def apply(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Tensor:
        capture, helds = self.capture, [self.held(x) for x in operands]
        may = must = 0
        if mode.grad_enabled and op.differentiable:
            for at, held in enumerate(helds):
                if held.may and op.rule(at):
                    may, must = may | held.may, must | held.must
        capture.location = user_location()
        value = capture.apply(op, [held.value for held in helds], attrs, bool(may))
        return self.new(
            TracedValue(value, may, must) if value.tensor_type.dtype.differentiable else TracedValue(value)
        )

    def dims(self, x: Tensor) -> Shape:
        return (self.states.get(id(x)) or self.state(x)).held.value.tensor_type.shape

    def number(self, x: Tensor) -> Any:
        value = self.held(x).value
        dtype = value.tensor_type.dtype
        if dtype.is_complex:
            refuse("a complex number cannot be taken out of a tensor inside a graph")
        self.capture.location = user_location()
        kind = BOOL if dtype.is_bool else INT if dtype.is_integer else FLOAT
        return Sym.of(self.capture.shared(ins.ITEM, [value], kind))

    def refuse(self, what: str, x: Tensor | None = None) -> Any:
        if x is None:
            refuse(what)
        value = self.state(x).held.value
        where = value.producer and value.producer.location
        origin = f", from line {where.line}" if where else ""
        refuse(f"{what}, which a graph does not have until it runs (it is {value.type}{origin})")

    def needs_grad(self, x: Tensor) -> Any:
        held = self.held(x)
        if held.must or not held.may:
            return bool(held.must)
        return Sym.of(self.capture.shared(ins.TRACKED, [held.value], BOOL))

    def set_needs_grad(self, x: Tensor, wanted: bool) -> None:
        state, held, capture = self.state(x), self.held(x), self.capture
        wanted = bool(wanted)
        if (held.must if wanted else not held.may) or (wanted and self.needs_grad(x)):
            return
        if state.twins:
            self.needs_identities()
        if state.linked and state.source is not None:
            refuse(
                f"`{state.source.path}` is a view that is changed in place, and its `stop_gradient` is set too"
            )
        if state.linked:
            state.linked = False
        if not wanted:
            with modes(self, False):
                new = TracedValue(self.held(movement.detach(x)).value)
        elif state.first.may or state.source is not None:
            new = capture.autograd.former_place(state)
        else:
            value = capture.emit(ins.LEAF, [held.value], held.value.type)
            bit = self.leaf_bit(state, value)
            new, state.is_leaf = TracedValue(value, bit, bit), True
            state.first = new
        capture.journal.touch(state)
        state.held, state.toggled = new._replace(epoch=held.epoch), True

    def is_leaf(self, x: Tensor) -> Any:
        state = self.state(x)
        self.guard_kind(state)
        if state.is_leaf is None and self.held(x).may:
            self.needs_identities()
        return (state.is_leaf and not state.held.epoch) or self.needs_grad(x) ^ True

    def is_strided(self, x: Tensor) -> bool:
        """Whether it is so on some path."""
        state = self.state(x)
        root = state.root
        outer = [other for other in self.inputs if other.group is root.group] if root.is_uncertain else [root]
        self.capture.reshaped_inputs.update({other: None for other in outer if other.source is not None})
        return state.strided

    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        if self.state(x).root.may_be_dense:
            self.needs_identities()
        return not self.is_strided(x)

    def copied_as_strided(self, copy: Tensor, x: Tensor) -> None:
        """`x` may be dense on some path, or if a symbolic size is 1. Eager mode would then give a view."""
        state = self.state(x)
        root = state.root
        if root.may_be_dense or any(any(end.held.value.sizes()) for end in (state, root)):
            made = self.state(copy)
            made.may_be_in += [state.memory, *root.may_be_in]
            made.reshaped = state, mode.grad_enabled
            made.group.merge(state.group)
            made.group.has_views = True

    def view(self, x: Tensor, op: Op, attrs: dict[str, Any]) -> Tensor:
        out, base = self.apply(op, [x], attrs), self.state(x)
        state = self.states[id(out)]
        state.memory, state.linked = base.memory, mode.grad_enabled and op is not movement.detach
        state.strided = base.strided or views.makes_strided(op, self.dims(x), attrs)
        follows = state.linked and base.linked
        state.base, state.steps = (
            (base.base, (*base.steps, (op, attrs))) if follows else (base, ((op, attrs),))
        )
        assert state.base is not None
        state.seen, state.rebased = state.base.held, state.base.rebased
        return out

    def view_like(self, view: TensorState, base: TensorState, held: TracedValue) -> TensorState:
        state = self.state(self.new(held))
        state.base, state.steps, state.memory = base, view.steps, view.memory
        state.linked, state.strided = view.linked, view.strided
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
        if recorded and self.needs_grad(root.tensor) and self.is_leaf(root.tensor):
            raise views.leaf_written(name)
        if recorded and root.source is not None:
            given_views.before_write(self.capture, root)
        if state.memory.frozen:
            refuse(f"{name} changes a tensor that {state.memory.frozen}")
        with modes(self, recorded):
            written = self.held(views.scatter(self.new(old), steps, movement.copy(new)))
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
        self.capture.journal.touch(state)
        state.held, state.dirty = held, True
        if state.base is not None:
            old = self.held(state.base)
            with modes(self, False):
                numbers = movement.detach(self.new(held))
                written = self.held(views.scatter(self.new(old), state.steps, numbers))
            self._replace(state.base, self._overwritten(old, written), writer)

    def spoil(self, old: Value, writer: str) -> None:
        self.capture.location = user_location()
        self.capture.append(ins.SPOIL, [old], [], {"writer": writer})

    def become(self, target: Tensor, view_of: Callable[[Tensor], Tensor]) -> None:
        state = self.state(target)
        if state.born < self.capture.paths.entered_at or state.source is not None or state.may_be_in:
            refuse("the shape of a tensor from outside this branch or function is changed in place")
        if mode.grad_enabled and state.is_leaf and state.held.may:
            raise views.leaf_written("an in-place change of shape")
        former = state.tensor = wrap(state.held.value)  # older views go on with the old state
        self.states[id(former)] = state
        new = self.states[id(target)] = self.state(result := view_of(former))
        self.capture.keep_alive.append(result)
        new.tensor, target._data = target, new.held.value

    def next_draw(self) -> tuple[Any, Any]:
        outside, registers = self.capture.outside, self.capture.registers
        key, start = (
            Sym.of(outside.param(f"{outside.constant(generator)}.{part}", INT)) for part in ("key", "draws")
        )
        self.capture.journal.touch(registers)
        registers.draws += 1
        return key, start + registers.draws - 1

    def __getattr__(self, name: str) -> Any:
        """The rest of `Tracer` is about gradients."""
        return getattr(self.capture.autograd, name)
