"""Tensors from outside that are views, and that the function writes on the tape.

Such a write goes to the base, where the gradients of all its views are added up. So the base joins the graph, and
the tensor is a view of it like any other. One that is only read, or written off the tape, needs none of this.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.eager.core.views import Steps, View
from oarlock.runtime.ir.symbolic import Size, Sym
from oarlock.runtime.ir.types import SIZE
from oarlock.runtime.ops.movement import Span, window

if TYPE_CHECKING:
    from ..session import Capture
    from .tracer import TensorState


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


def form_of_view(x: Tensor) -> Steps | None:
    return None if x._view is None else _moved(x._view.steps, lambda at, axis: 0)


def _pin_sizes(capture: Capture, x: Tensor, path: str) -> None:
    capture.outside.hints.pinned.update(f"{path}.shape[{axis}]" for axis in range(x._data.ndim))


def before_write(capture: Capture, state: TensorState) -> None:
    """Guards that the tensor is no view, or starts the capture again to take it as one."""
    outside, source = capture.outside, state.source
    assert source is not None
    if state.toggled:  # which has cut it off from any base
        return
    if state.tensor._view is not None:
        _pin_sizes(capture, state.tensor, source.path)
        outside.hints.learn(outside.hints.views, source.path)
    elif View not in source.reads:
        source.reads[View] = None
        outside.fail_if(f"{source.name}._view is not None")


def adopt_base(capture: Capture, state: TensorState, view: View) -> None:
    assert state.source is not None
    outside, name, path = capture.outside, state.source.name, f"the base of {state.source.path}"
    outside.fail_if(
        f"{outside.constant(form_of_view)}({name}) != {outside.constant(form_of_view(state.tensor))}"
    )
    _pin_sizes(capture, view.root, path)
    base = capture.tensors.state(outside.guard_value(view.root, f"{name}._view.root", path))

    def start(at: int, axis: int) -> Sym:
        return Sym.of(outside.param(f"{outside.constant(_start)}({name}, {at}, {axis})", SIZE))

    state.base, state.steps, state.linked = base, _moved(view.steps, start), True
    state.memory, state.seen = base.memory, base.first
