"""Tensors from outside that are views.

A write on the tape goes to the base, where the gradients of all its views are added up. So the base joins the graph,
and the tensor is a view of it like any other. One that is only read, or written off the tape, needs none of this.

A view may also arrive stale, and then takes its new place on the tape at its first use in the function.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.views import Steps
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import SIZE
from oarlock.runtime.ops.movement import Span, window

from ...execution.hidden_bases import filled_base, has_hidden_base
from ..outside.guards import fact
from ..outside.state import OutsideState
from .state import TensorState


def _start(x: Tensor, at: int, axis: int) -> Size:
    assert x._view is not None
    entry = x._view.steps[at][1]["window"][axis]
    return entry.start if type(entry) is Span else entry


def _moved(steps: Steps, start: Callable[[int, int], Any]) -> Steps:
    """These steps, with `start(at, axis)` for where each window begins. So one graph serves every row of a tensor."""
    moved = list(steps)
    for at, (op, attrs) in enumerate(steps):
        if op is window:
            entries = [
                entry._replace(start=start(at, axis)) if type(entry) is Span else start(at, axis)
                for axis, entry in enumerate(attrs["window"])
            ]
            moved[at] = op, {"window": tuple(entries)}
    return tuple(moved)


def form_of_view(x: Tensor) -> tuple[Steps, bool] | None:
    return None if x._view is None else (_moved(x._view.steps, lambda at, axis: 0), has_hidden_base(x))


# The docstring is what reports and errors call this host call.
def _refresh(x: Tensor) -> list[object]:
    """the first use of a view whose base was written before the call"""
    x._current_edge()
    return []


def is_unused(builder: Builder, state: TensorState) -> bool:
    """Whether this is a view that has arrived stale, and may still be so here."""
    return state.awaits_use and builder.recall((_refresh, state)) is None


def use(builder: Builder, state: TensorState) -> None:
    """Has the tape record the view here, between the ops that come before and those that follow."""
    if is_unused(builder, state):
        builder.scopes[-1].computed[_refresh, state] = state.first.value
        builder.location = user_location()
        builder.append(ins.HOST_CALL, [state.first.value], [], {"function": _refresh})


def _pin_sizes(outside: OutsideState, x: Tensor, path: str) -> None:
    outside.hints.pinned.update(f"{path}.shape[{axis}]" for axis in range(array_in(x).ndim))


def before_write(outside: OutsideState, state: TensorState) -> None:
    """Guards that the tensor is no view, or starts the capture again to take it as one."""
    source = state.source
    assert source is not None
    if state.toggled:  # which has cut it off from any base
        return
    if state.tensor._view is None:
        outside.guards.add(fact(f"{source.code}._view is None", source.label, "is no view"))
    else:
        _pin_sizes(outside, state.tensor, source.path)
        outside.hints.learn(outside.hints.views, source.path)


def adopt_base(outside: OutsideState, state: TensorState, state_of: Callable[[Tensor], TensorState]) -> None:
    source, view, constant = state.source, state.tensor._view, outside.constant
    assert source is not None and view is not None
    test = f"{constant(form_of_view)}({source.code}) == {constant(form_of_view(state.tensor))}"
    outside.guards.add(fact(test, source.label, "is the same kind of view"))
    access = source.access.derived(f"{constant(filled_base)}({source.code})", "the base of {}")
    _pin_sizes(outside, view.root, access.path)
    base = state_of(outside.guard_value(filled_base(state.tensor), access))

    def start(at: int, axis: int) -> Sym:
        code = f"{constant(_start)}({source.code}, {at}, {axis})"
        return Sym.of(outside.param(source.access.derived(code, "the start of {}"), SIZE))

    state.base, state.steps, state.linked = base, _moved(view.steps, start), True
    state.memory, state.seen = base.memory, base.first
