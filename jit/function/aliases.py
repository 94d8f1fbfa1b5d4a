"""Results that share memory, with each other or with what the function was given. A graph's own results never do."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ops import movement

from ..capture.control.capture import Capture
from ..capture.tensors.state import TensorState
from ..transforms.op_tracing import modes
from .closed import Alias, Given, Made, View
from .structure import Slot, filled, mapped


class AliasFinder:
    """Sees each tensor that is returned. `slot(value, owner)` makes a value one of the graph's results."""

    def __init__(self, capture: Capture, slot: Callable[..., Slot]) -> None:
        self.capture, self.slot = capture, slot
        self.returned: dict[TensorState, Slot] = {}
        self._stale: dict[TensorState, Any] = {}
        self._aliases: list[Alias] = []
        self._places: dict[Any, int] = {}

    def result(self, state: TensorState) -> Slot:
        self._stale.setdefault(state, self.capture.tensors.is_behind(state))  # before this uses it
        return self.returned.setdefault(state, self.slot(self.capture.tensors.held(state).value, state))

    def aliases(self, given: dict[TensorState, Any]) -> list[Alias]:
        """`given` has what to put in `Given.param`, for each outside tensor that keeps its memory."""
        counts = collections.Counter(state.memory for state in self.returned)
        for state, slot in list(self.returned.items()):
            if state.memory.source or counts[state.memory] > 1:
                self._place(state, given)
            elif state.strided:  # nothing else can see its base
                self._add(state, Made(slot, True))
        return self._aliases

    def _add(self, key: Any, alias: Alias) -> int:
        if key not in self._places:
            self._places[key] = len(self._aliases)
            self._aliases.append(alias)
        return self._places[key]

    def _place(self, state: TensorState, given: dict[TensorState, Any]) -> int:
        if state in given and not state.toggled:
            return self._add(state, Given(self.returned.get(state), given[state]))
        if state in given:  # the caller's own tensor keeps its `stop_gradient`
            place = self._add(state, Given(None, given[state]))
            return self._add((state,), View(self.result(state), place, movement.detach, {}))
        if state.base is None:
            return self._add(state, Made(self.result(state), state.strided))
        place = self._place(state.base, given)
        for step in state.steps:  # views of one view share its steps
            view = View(None, place, step[0], mapped(self._number, step[1]), state.linked)
            place = self._add((id(step), state.linked), view)
        result, stale = self.result(state), self._number(self._stale[state])
        self._aliases[place] = dataclasses.replace(view, result=result, stale=stale)
        return place

    def _number(self, number: Any) -> Any:
        return self.slot(self.capture.number(number)) if type(number) is Sym else number


def rebuilt(
    aliases: Sequence[Alias],
    results: list[Any],
    params: Sequence[Any],
    cut: Collection[int],
    mark_strided: Callable[[Tensor], None],
    put_on_tape: Callable[[Tensor, Tensor, Any], None],
) -> list[Any]:
    """`results`, sharing what they share in eager mode. No gradient may reach the `params` at the places `cut`.

    `put_on_tape(view, x, stale)` gives a view the place of `x`. A stale one takes a new place when it is next used.
    """
    made: list[Tensor] = []
    for alias in aliases:
        if isinstance(alias, View):
            with modes(mode.tracer, mode.grad_enabled and alias.linked):
                made.append(
                    views.view(alias.op, made[alias.base], **filled(alias.attrs, results.__getitem__))
                )
        elif isinstance(alias, Given):
            made.append(params[alias.param].detach() if alias.param in cut else params[alias.param])
        else:
            made.append(results[alias.result.index])
            if alias.strided:
                mark_strided(made[-1])
    tied = list(results)
    for alias, x in zip(aliases, made):  # only now, because making a view of a view uses it
        if alias.result is not None:
            if isinstance(alias, View):
                put_on_tape(x, results[alias.result.index], filled(alias.stale, results.__getitem__))
            tied[alias.result.index] = x
    return tied
