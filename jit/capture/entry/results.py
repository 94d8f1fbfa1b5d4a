"""The recipe for what outlives a call. This is where it is decided which tensors share memory."""

from __future__ import annotations

import collections

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import retain_grads
from oarlock.eager.core.base import TensorBase
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value, region_of
from oarlock.runtime.ir.symbolic import atoms_in

from ...execution import aliasing
from ...execution.hidden_bases import give_hidden_base
from ...transforms.gradient_flow import Flow, closure
from ..control.capture import Capture
from ..core.values import Opaque, Poison, Restart, refuse
from ..host.reconstruct import Reconstructor
from ..tensors.dynamic_list import DynamicList, TensorSummary, has_container
from ..tensors.state import Group, TensorState


def _may_be_copied(flow: Flow, value: Value) -> bool:
    """Whether native control flow may have passed this value on. The host level passes on the very tensor."""
    nodes = {
        flow.loop_of.get(alias) or alias.producer for alias in flow.aliases(value) if flow.sources(alias)
    }
    return not all(
        any(inner.op is ins.HOST_CALL for inner in region_of([node]).walk()) for node in nodes if node
    )


class ResultReconstructor(Reconstructor):
    """A tensor is here also an identity, a gradient, and perhaps a view."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture.tensors)
        self.capture = capture
        self._tensors: dict[TensorState, str] = {}  # each with its operand
        # Whether each view has gone unused since its base was written.
        self._stale: dict[TensorState, object] = {}
        self._listed: list[TensorSummary] = []  # the tensors in lists of the graph
        self._arrays: list[np.ndarray] = []
        # Of the objects that are rebuilt as copies, for each that may be another: why, or None for a list of them.
        self._copies: list[str | None] = []
        self._is_in_copy = False

    def of(self, value: object) -> str:
        if type(value) is Opaque and self.capture.hints.object_lists:  # it may have come out of such a list
            self._copies.append(None)
        return super().of(value)

    def _object(self, value: object) -> str:
        if type(value) is np.ndarray:
            outer = [record.obj for record in self.capture.outside.objects.values()]
            others = [other for other in (*outer, *self._arrays) if isinstance(other, np.ndarray)]
            if any(np.may_share_memory(value, other) for other in others):
                refuse("a NumPy array that shares memory with another outlives the call", "Copy it")
            self._arrays.append(value)
        frozen = self.capture.journal.frozen.get(id(value))
        if frozen is None:
            return super()._object(value)
        if not self._is_in_copy:
            self._copies.append(frozen[1])
        was_in_copy, self._is_in_copy = self._is_in_copy, True
        name, self._is_in_copy = super()._object(value), was_in_copy
        if value in (identities := self.capture.host.identities):
            self._look_up(value, f"{self._by_identity}.setdefault", identities.of(value))
        return name

    def _existing(self, value: object, model: object) -> str | None:
        entry = self.capture.callback_objects.live.get(id(value))
        return None if entry is None else self.operand(entry.value)

    def _dynamic_list(self, dynamic: DynamicList, tensor: str = "None") -> str:
        self._listed += dynamic.leaves
        if self.capture.hints.object_lists or has_container(dynamic.form):
            self._copies.append(None)
        return super()._dynamic_list(dynamic, "identified" if dynamic.leaves else tensor)

    def _tensor(self, tensor: Tensor) -> str:
        state = self.capture.tensors.state(tensor)
        if state.source is not None:
            return state.source.code
        self._stale[state] = self.capture.tensors.is_behind(state)
        self._tensors[state] = self.operand(self.capture.tensors.held(state).value)
        name = self._name(tensor)
        if state.grad is not None and type(state.grad) is not Poison:
            self.lines.append(f"{name}._grad = {self.of(state.grad)}")
        if state.gaps and not state.root.has_open_gaps:
            self.lines.append(f"{name}._gaps = {state.gaps}")
        if state.retains:
            self.lines.append(self.call(retain_grads, name))
        own = {
            key: item for key, item in vars(tensor).items() if key != "_data" and not hasattr(TensorBase, key)
        }
        self._fill_dict(f"{name}.__dict__", own)
        return name

    def sharing_lines(self) -> tuple[list[str], list[str]]:
        """The lines that name the tensors, which come before all others, and those that tie views to their bases."""
        self._check_boxed()
        if len(self._copies) > 1 and (reason := next(filter(None, self._copies), None)):
            refuse(f"an object outlives the call while {reason}", "Copy it")
        shared = self._shared_groups()
        tying = [*self._view_lines(shared), *self._hidden_base_lines(shared)]
        naming = []
        for state, operand in self._tensors.items():
            is_tied = state.base is not None and state.group in shared
            made = self.call(aliasing.handle, operand) if is_tied else operand
            naming.append(f"{self.of(state.tensor)} = {made}")
        uncertain = {state.group for state in self._tensors if state.is_uncertain} & shared
        uncertain |= {leaf.group.whole for leaf in self._listed}
        if uncertain:
            naming += self._identity_lines(uncertain)
            if self.capture.hints.lineages:
                tying.insert(0, f"known.attach_pending({self.constant(self.capture.tensors.links)})")
        return naming, tying

    def _identity_lines(self, groups: set[Group]) -> list[str]:
        """Names that turn out to be one tensor get one object: that of a certain name, if there is one."""
        tensors, hints = self.capture.tensors, self.capture.hints
        if not hints.lineages and any(group.has_views for group in groups):
            hints.lineages = True
            raise Restart
        states = [state for state in (*tensors.inputs, *self._tensors) if state.group in groups]
        chosen = [state for state in states if state.is_uncertain and state.base is None]
        certain = [f"{self.of(s.identity)}: {self.of(s.tensor)}" for s in states if s not in chosen]
        known = f"{{{', '.join(certain)}}}"
        if hints.lineages:
            lines = [f"known = {self.call(aliasing.Visible, known)}", "identified = known.identified"]
        else:
            lines = [f"identified = {known}.setdefault"]
        for state in sorted(chosen, key=lambda state: state.chosen is not None):
            name, cells = self.of(state.tensor), [self.of(state.identity)]
            if hints.lineages:  # as in a list of the graph
                lineage = tensors.lineage(state)
                cells += self.of(lineage.tensor_type.shape[0]), self.operand(lineage)
            lines.append(f"{name} = identified({', '.join(cells)}, {name})")
        return lines

    def _check_boxed(self) -> None:
        """A tensor inside a run-time object is as the graph has made it, so it cannot be tied to another."""
        boxes = self.capture.host.boxed_tensors
        if not boxes:
            return
        flow = Flow(self.capture.graph.nodes)
        leaving = closure(self.operands, flow.sources).intersection(boxes)
        boxed = [state for box in leaving for state in boxes[box]]
        visible = {*boxed, *self.capture.tensors.inputs, *self._tensors}
        counts = collections.Counter(state.group for state in visible)
        for state in boxed:
            is_tied = state.base is not None or state.group.has_views
            is_written = state.source is not None and state.held.value is not state.first.value
            if is_written or (
                counts[state.group] > 1 and (is_tied or _may_be_copied(flow, state.held.value))
            ):
                refuse(
                    "a tensor that may share its memory is returned among items of different kinds", "Copy it"
                )

    def _shared_groups(self) -> set[Group]:
        """Those in which the caller can tell a view from a copy."""
        counts = collections.Counter(state.group for state in (*self.capture.tensors.inputs, *self._tensors))
        shared = {group for group, count in counts.items() if count > 1}
        shared |= {state.group for state in self._tensors if state.root.has_open_gaps}  # by `is_contiguous`
        shared |= {state.group for state in self._tensors if self.capture.tensors.may_hide_base(state)}
        return shared | {leaf.group.whole for leaf in self._listed}

    def _hidden_base_lines(self, shared: set[Group]) -> list[str]:
        """For the views that share memory with nothing that the caller can see."""
        lines = []
        for state in self._tensors:
            if state.linked and state.base is not None and state.group not in shared:
                way = state.base.held.value.tensor_type.shape, state.steps
                is_fixed = not any(atoms_in([way[0], *(tuple(attrs.values()) for _, attrs in state.steps)]))
                parts = map(self.constant if is_fixed else self.of, way)
                lines.append(self.call(give_hidden_base, self.of(state.tensor), *parts))
        return lines

    def _view_lines(self, shared: set[Group]) -> list[str]:
        """For the views whose bases are known now. Those bases become results too."""
        pending, lines = [state for state in self._tensors if state.group in shared], {}
        while pending:
            state = pending.pop()
            if state.base is not None and state.source is None and state.born not in lines:
                parts = (
                    state.tensor,
                    state.base.tensor,
                    state.steps,
                    state.linked,
                    self._stale.get(state, False),
                )
                lines[state.born] = self.call(aliasing.attach, *map(self.of, parts))
                pending.append(state.base)
        return [lines[born] for born in sorted(lines)]
