"""Joins tensors. The one that stands for several notes whose memory it may be, so that no write goes unnoticed."""

from __future__ import annotations

import functools
import operator
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import freeze
from oarlock.runtime.ir.types import SIZE

from .sides import Sides, alive, each_alive
from .tensors import HIDDEN, UNSEEN, Held, Memory, TensorState, tick
from .values import DEAD, Poison


class TensorJoiner(Sides):
    def _masks(self, may: int, must: int) -> tuple[int, int]:
        """A leaf that was made on one of the paths is out of reach after them."""
        leaves = self.capture.tensors.leaves
        lost = sum(4 << at for at in range(self.fork.leaves, len(leaves)) if leaves[at][0].outside is None)
        return may & ~lost | HIDDEN * bool(may & lost), must & ~lost

    def _held_on(self, state: TensorState, side: int) -> Held:
        """Its masks cover what a view will have once it has caught up with its base."""
        held = self._content(state, side)["held"]
        if state.base is None or not state.linked:
            return held
        return held._replace(may=held.may | self._held_on(state.base, side).may)

    def _held(self, states: list[Any], always: bool = False, catches_up: bool = True) -> Held:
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
        value = self._hole(kind.with_shape(shape), states, fill)
        may = functools.reduce(operator.or_, [held.may for held in live])
        must = functools.reduce(operator.and_, [held.must | UNSEEN * bool(held.must) for held in live])
        masks = self._masks(may, must)
        self.form.append(masks)
        return Held(value, *masks, live[0].epoch if len({held.epoch for held in live}) == 1 else tick())

    def _tensor(self, values: list[Any]) -> Tensor:
        tensors = self.capture.tensors
        states = each_alive(tensors.state, values)
        if any(state is not DEAD and self._may_be_behind(state, side) for side, state in enumerate(states)):
            tensors.needs_identities()
        made = tensors.new(self._held(states, always=True)._replace(epoch=0))
        joined = tensors.state(made)
        joined.is_leaf = None if any(state.is_leaf is not False for state in alive(states)) else False
        for side, value in enumerate(values):
            for original in () if value is DEAD else self._originals(value):
                self._inherit(joined, tensors.state(original), side)
        self._made_from[id(made)] = alive(values)
        if joined.twins:
            joined.origin = self.number(
                each_alive(lambda s: s.origin if self._is_older(s) or s.twins else -1, states)
            )
        joined.may_be_dense &= joined.strided
        self.form += [joined.strided, joined.may_be_dense]
        self.form += [len(joined.twins), joined.memory.is_frozen, bool(joined.sources)]
        return made

    def _may_be_behind(self, state: TensorState, side: int) -> bool:
        """Whether this is an older view that takes a new place on the tape at its next use, under any name."""
        if not (state.linked and self._is_older(state)):
            return False
        own, due = (freeze(self._content(part, side)["rebased"]) for part in (state, state.base))
        return own != due

    def _inherit(self, joined: TensorState, state: TensorState, side: int) -> None:
        """Notes which memory `joined` may be, so that a write to either does not go unnoticed."""
        root = state.root
        sources = [*root.sources, *([state.memory] if self._is_older(root) else [])]
        if not self._is_older(root):
            other = self._exported.setdefault(state.memory, joined)
            if other is not joined:
                sources.append(other.memory)
                other.sources.append(joined.memory)
        joined.sources = list(dict.fromkeys(joined.sources + sources))
        joined.memory.is_frozen |= state.memory.is_frozen
        joined.strided |= state.strided
        joined.may_be_dense |= root.may_be_dense or not state.strided
        if self.capture.tensors.is_stale(root):
            joined.sources.append(gone := Memory())
            gone.written = tick()
        older = state.twins or [state]
        joined.twins += [twin for twin in older if self._is_older(twin) and twin not in joined.twins]
        if self._content(state, side)["grad"] is not None and not self._is_older(state):
            joined.grad = Poison(
                "the `.grad` of a tensor made on a path that depends on a tensor is read after it"
            )
