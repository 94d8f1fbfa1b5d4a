"""Gathers the results of the graph: what the function returns, and which of those tensors share memory."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Sym
from oarlock.runtime.ops import movement

from ...capture.control.capture import Capture
from ...capture.core.values import DEAD, NUMBERS, Choice, Opaque, Poison, Refusal, Restart, SymbolicArray
from ...capture.python import containers
from ...capture.tensors.dynamic_list import DynamicList, dynamic_in
from ...capture.tensors.state import Group, TensorState
from ...errors import CaptureError
from ..closed import Alias, Known, ParamAlias, ResultAlias, Selected, Selection, ViewAlias
from ..structure import CONSTANTS, Either, Slot

T = TypeVar("T")


class Results:
    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.returned: dict[TensorState, Slot] = {}
        # The params that `ParamAlias.param` counts, until all params are known.
        self.aliased: list[Value] = []
        self._slots: dict[tuple[Value, TensorState | None], Slot] = {}
        self._stale: dict[TensorState, Bool] = {}
        self._aliases: list[Alias] = []
        self._places: dict[Hashable, int] = {}
        self.placed: dict[TensorState, int] = {}  # each tensor that has an alias, with the place of that
        self._lists: dict[Slot, DynamicList] = {}  # those of tensors

    def values(self) -> list[Value]:
        return [value for value, _ in self._slots]

    def slot(self, value: Value, owner: TensorState | None = None) -> Slot:
        """Makes `value` a result. Each tensor that is returned, its `owner`, has a result of its own."""
        return self._slots.setdefault((value, owner), Slot(len(self._slots)))

    def number(self, number: Sym | T) -> Slot | T:
        return self.slot(self.capture.number(number)) if isinstance(number, Sym) else number

    def tensor(self, state: TensorState) -> Slot:
        tensors = self.capture.tensors
        self._stale.setdefault(state, tensors.is_behind(state))  # before this uses it
        return self.returned.setdefault(state, self.slot(tensors.held(state).value, state))

    def tree(self, value: Any) -> object:
        """What the function returns, as constants and `Slot`s in plain containers."""
        kind = type(value)
        if kind is Sym:
            return self.number(value)
        if kind is Choice:
            return Either(self.slot(self.capture.number(value.tag)), tuple(map(self.tree, value.options)))
        if kind is Poison or kind is SymbolicArray:
            value._misused()
        if kind is Opaque:
            return self.slot(value.value)  # refused with the call that makes it
        if kind in CONSTANTS or value is DEAD:
            return None if value is DEAD else value
        if issubclass(kind, Tensor):
            return self.tensor(self.capture.tensors.state(value))
        if issubclass(kind, np.number | np.bool_):
            return self.tree(value.item())
        if issubclass(kind, list | dict):
            value = containers.contents(value)
        if dynamic := dynamic_in(value):
            return self._dynamic_list(dynamic)
        if issubclass(kind, dict) and all(type(key) in CONSTANTS for key in value):
            return {key: self.tree(item) for key, item in value.items()}
        if issubclass(kind, list):
            return [self.tree(item) for item in value]
        if issubclass(kind, tuple):
            items = [self.tree(item) for item in value]
            return trees.sequence_like(value, items) if hasattr(kind, "_fields") else tuple(items)
        cause = (
            f"the function returns a {kind.__name__}, and a graph gives only tensors, numbers, strings and None, "
            "in lists, tuples and dicts"
        )
        raise Refusal(CaptureError(cause))

    def _dynamic_list(self, dynamic: DynamicList) -> Slot:
        if dynamic.form[0] not in (Tensor, *NUMBERS, Opaque):
            cause = "the function returns a list whose length depends on the data, with nested items"
            raise Refusal(CaptureError(cause))
        slot = self.slot(dynamic.columns[-1])
        if dynamic.leaves:
            self._lists[slot] = dynamic
        return slot

    # Sharing of memory

    def sharing(self, given: Mapping[TensorState, Value]) -> tuple[list[Alias], Selection | None]:
        """`given` has the param of each outside tensor that keeps its memory."""
        uncertain = self._uncertain_groups(given)
        counts = collections.Counter(state.memory for state in self.returned)
        for state, slot in list(self.returned.items()):
            # A write on the tape through a linked view goes to its base, which is therefore a result too.
            if state.memory.source or state.linked or counts[state.memory] > 1 or state.group in uncertain:
                self._place(state, given)
            elif state.gaps:  # nothing else can see its base
                self._add(state, ResultAlias(slot, state.gaps))
        for state in given:
            if state.group in uncertain:
                self._place(state, given)
        return self._aliases, self._selection(uncertain) if uncertain else None

    def _uncertain_groups(self, given: Mapping[TensorState, Value]) -> list[Group]:
        """Those in which only a run can tell what shares memory, and the caller can see it."""
        counts = collections.Counter(state.group for state in {*given, *self.returned})
        groups = [
            state.group
            for state in self.returned
            if state.is_uncertain and (counts[state.group] > 1 or state.root.has_open_gaps)
        ]
        groups += [state.group for state in self.returned if self.capture.tensors.may_hide_base(state)]
        groups += [dynamic.leaves[0].group.whole for dynamic in self._lists.values()]
        if not self.capture.hints.lineages and any(group.has_views for group in groups):
            self.capture.hints.lineages = True
            raise Restart
        return list(dict.fromkeys(groups))

    def _selection(self, groups: list[Group]) -> Selection:
        tensors, known, selected = self.capture.tensors, [], []
        # The result of a reshape comes first, as a result of control flow may turn out to be that one.
        for state in sorted(self.placed, key=lambda state: state.chosen is not None):
            if state.group not in groups:
                continue
            identity, group = self.number(state.identity), groups.index(state.group)
            if state.is_uncertain and state.base is None:
                lineage = self.slot(tensors.lineage(state)) if state.may_be_view else None
                selected.append(Selected(self.returned[state], identity, lineage, group))
            else:
                known.append(Known(self.placed[state], identity, group))
        for slot, dynamic in self._lists.items():
            (items,) = dynamic.leaves
            identity = self.slot(dynamic.columns[len(items.dims)])
            lineage = self.slot(dynamic.columns[-2]) if items.group.whole.has_views else None
            selected.append(Selected(slot, identity, lineage, groups.index(items.group.whole)))
        if not tensors.links:
            selected = [dataclasses.replace(one, lineage=None) for one in selected]
        return Selection(tuple(known), tuple(selected), tuple(tensors.links))

    def _add(self, key: Hashable, alias: Alias) -> int:
        if key not in self._places:
            self._places[key] = len(self._aliases)
            self._aliases.append(alias)
        return self._places[key]

    def _place(self, state: TensorState, given: Mapping[TensorState, Value]) -> int:
        """The place among the aliases of this tensor's, which follows those of its bases."""
        self.placed[state] = self._new_place(state, given)
        return self.placed[state]

    def _new_place(self, state: TensorState, given: Mapping[TensorState, Value]) -> int:
        if state in given:
            if given[state] not in self.aliased:
                self.aliased.append(given[state])
            param = self.aliased.index(given[state])
            if not state.toggled:
                return self._add(state, ParamAlias(self.returned.get(state), param))
            place = self._add(state, ParamAlias(None, param))  # the caller's own keeps its `stop_gradient`
            return self._add((state,), ViewAlias(self.tensor(state), place, movement.detach, {}))
        if state.base is None:
            return self._add(state, ResultAlias(self.tensor(state), 0 if state.has_open_gaps else state.gaps))
        place = self._place(state.base, given)
        for step in state.steps:  # views of one view share its steps
            view = ViewAlias(None, place, step[0], trees.map_leaves(self.number, step[1]), state.linked)
            place = self._add((id(step), state.linked), view)
        result, stale = self.tensor(state), self.number(self._stale[state])
        self._aliases[place] = dataclasses.replace(view, result=result, stale=stale)
        return place
