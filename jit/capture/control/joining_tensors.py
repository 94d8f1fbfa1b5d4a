"""Joins tensors. The one that stands for several notes whose memory it may be, so that no write goes unnoticed."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym, atoms_in, freeze
from oarlock.runtime.ir.types import INT, SIZE, TensorType

from ..core.builder import tick
from ..core.values import DEAD, Poison, refuse
from ..tensors import given_views
from ..tensors.state import HIDDEN, Memory, TensorState, TracedValue, has_own_attributes, must_on_every_path
from .join_state import JoinState, alive, each_alive


def _written_now() -> Memory:
    """As a source of a tensor, it makes any use of that tensor ask for exact identities."""
    memory = Memory()
    memory.written = tick()
    return memory


class TensorJoiner(JoinState):
    def _masks(self, may: int, must: int) -> tuple[int, int]:
        """A leaf that was made on one of the paths is out of reach after them."""
        leaves = self.capture.tensors.leaves
        lost = sum(4 << at for at in range(self.fork.leaves, len(leaves)) if leaves[at][0].source is None)
        if may & lost:
            may = (may & ~lost) | HIDDEN
        return may, must & ~lost

    def _held_on(self, state: TensorState, side: int) -> TracedValue:
        """Its masks cover what a view will have once it has caught up with its base."""
        held = self._content(state, side)["held"]
        if state.base is None or not state.linked:
            return held
        return held._replace(may=held.may | self._held_on(state.base, side).may)

    def _held(self, states: list[Any], always: bool = False, catches_up: bool = True) -> TracedValue:
        helds = [state if state is DEAD else self._held_on(state, side) for side, state in enumerate(states)]
        live = alive(helds)
        if not always and all(held == live[0] for held in live) and self._is_visible(live[0].value):
            self.form.append(live[0])
            return live[0]
        kind = live[0].value.type
        shapes = each_alive(lambda held: held.value.type.shape, helds)
        shape = tuple(
            self.number(each_alive(operator.itemgetter(axis), shapes), SIZE) for axis in range(kind.rank)
        )
        fill = lambda state: (self.capture.tensors.held(state, False) if catches_up else state.held).value
        value = self._phi(kind.with_shape(shape), states, fill)
        may = functools.reduce(operator.or_, [held.may for held in live])
        must = must_on_every_path(held.must for held in live)
        masks = self._masks(may, must)
        self.form.append(masks)
        return TracedValue(
            value, *masks, live[0].epoch if len({held.epoch for held in live}) == 1 else tick()
        )

    def _tensor(self, values: Sequence[object]) -> Tensor:
        tensors = self.capture.tensors
        states = each_alive(tensors.state, values)
        is_behind = (
            self._is_behind(state, side) and self.is_older(state) for side, state in enumerate(states)
        )
        if any(is_behind) or any(given_views.is_unused(self.capture, state) for state in alive(states)):
            tensors.needs_identities()  # it takes a new place on the tape at its next use, under any name
        made = tensors.new(self._held(states, always=True)._replace(epoch=0))
        joined = tensors.state(made)
        joined.is_leaf = None if any(state.is_leaf is not False for state in alive(states)) else False
        sources = []
        for side, value in enumerate(values):
            for original in () if value is DEAD else self._originals(value):
                sources.append(tensors.state(original))
                self._inherit(joined, sources[-1], side)
        self._made_from[id(made)] = alive(values)
        joined.chosen = Sym.of(self._phi(INT, states, lambda state: self.capture.number(state.identity)))
        if self.capture.hints.lineages and any(state.may_be_view for state in alive(states)):
            joined.lineage = self._lineage(states)
        joined.gaps = functools.reduce(operator.or_, (state.gaps for state in sources), 0)
        joined.has_open_gaps = bool(joined.gaps) and any(
            state.root.has_open_gaps or state.gaps != joined.gaps for state in sources
        )
        self.form += [joined.gaps, joined.has_open_gaps]
        self.form += [len(joined.twins), joined.memory.frozen, bool(joined.may_be_in)]
        # These lead to a refusal or a restart at a later use, so a loop's next round has to meet them.
        self.form += [tensors.is_stale(joined), joined.was_cut, joined.is_listed, type(joined.grad)]
        return made

    def _can_stay_a_view(self, state: TensorState) -> bool:
        """Whether a branch has made this view of an older tensor, by steps that can be taken again on any path."""
        if self.for_loop or state.base is None or self.is_older(state) or state.toggled or state.is_uncertain:
            return False
        numbers = [
            state.base.held.value.tensor_type.shape,
            *(tuple(attrs.values()) for _, attrs in state.steps),
        ]
        return not any(atoms_in(numbers)) and (self.is_older(state.base) or self._can_stay_a_view(state.base))

    def _view(self, state: TensorState, exists: list[bool]) -> TensorState:
        """That view for after the branch, where it `exists` on one path. It follows its base as any other does."""
        if self.is_older(state):
            return state
        if state not in self._memo:
            assert state.base is not None
            tensors, states = self.capture.tensors, [state if is_here else DEAD for is_here in exists]
            held = self._held(states, always=True, catches_up=not state.linked)
            made = self._memo[state] = tensors.view_like(state, self._view(state.base, exists), held)
            made.rebased = self.number(each_alive(operator.itemgetter("rebased"), self._contents(states)))
        return self._memo[state]

    def _lineage(self, states: list[Any]) -> Value:
        lineage_of = functools.cache(lambda side: self.capture.tensors.lineage(states[side]))
        sides = [state if state is DEAD else side for side, state in enumerate(states)]
        size = self._phi(SIZE, sides, lambda side: self.capture.number(lineage_of(side).tensor_type.shape[0]))
        return self._phi(TensorType((Sym.of(size),), int64, self.capture.device), sides, lineage_of)

    def _is_behind(self, state: Any, side: int) -> bool:
        """Whether this is a view that may have gone unused since its base was written on the tape."""
        if state is DEAD or not state.linked:
            return False
        own, due = (freeze(self._content(part, side)["rebased"]) for part in (state, state.base))
        return own != due

    def _inherit(self, joined: TensorState, state: TensorState, side: int) -> None:
        """Notes which memory `joined` may be, so that a write to either does not go unnoticed."""
        root = state.root
        may_be_in = [*root.may_be_in, *([state.memory] if self.is_older(root) else [])]
        is_behind = self._is_behind(state, side)
        if is_behind:
            self._caught_up.add(joined)
        met: set[TensorState] = set()  # two tensors can have many memories in common
        for memory in [] if self.is_older(root) else [state.memory, *root.may_be_in]:
            others = self._exported.setdefault(memory, [])
            if joined in others:
                continue
            for other in others:
                if other in met:
                    continue
                met.add(other)
                may_be_in.append(other.memory)
                other.may_be_in.append(joined.memory)
                for one in self._caught_up & {joined, other} if memory is state.memory else ():
                    one.may_be_in.append(_written_now())
            others.append(joined)
        joined.may_be_in = list(dict.fromkeys(joined.may_be_in + may_be_in))
        if not self.is_older(state) and has_own_attributes(self._content(vars(state.tensor), side)):
            refuse(
                "a tensor with attributes of its own is made on a path that depends on a tensor",
                "Set them afterwards",
            )
        joined.was_cut |= state.was_cut
        joined.is_listed |= state.is_listed
        joined.has_other_names |= state.has_other_names
        if not self.is_older(state) and (other := self._names.setdefault(state, joined)) is not joined:
            joined.has_other_names = other.has_other_names = True
        joined.memory.frozen = joined.memory.frozen or state.memory.frozen
        joined.group.merge(state.group)
        joined.group.has_views |= state.may_be_view
        # A view catches up here, but in eager mode at its next use. That shows in the sum of a base with other uses.
        if self.capture.tensors.is_stale(root) or (is_behind and self.is_older(root)):
            joined.may_be_in.append(_written_now())
        older = state.twins or [state]
        joined.twins += [twin for twin in older if self.is_older(twin) and twin not in joined.twins]
        if self._content(state, side)["grad"] is not None and not self.is_older(state):
            joined.grad = Poison(
                "the `.grad` of a tensor made on a path that depends on a tensor is read after it"
            )
