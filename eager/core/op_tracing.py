"""Lets code written for tensors, such as gradient rules and composites, append to a graph."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops.op import Op

from .arrays import value_in
from .dispatch import wrap
from .mode import state
from .tracer import Tracer

if TYPE_CHECKING:
    from ..tensor import Tensor


class OpTracer(Tracer):
    """For code made of nothing but ops. A tensor's `_data` is its graph value."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def apply_all(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
        inputs = [value_in(x) for x in operands]
        return [wrap(value) for value in self.builder.apply_all(op, inputs, attrs, state.grad_enabled)]

    def dims(self, x: Tensor) -> Shape:
        return value_in(x).tensor_type.shape


@contextlib.contextmanager
def modes(tracer: Tracer | None, grad_enabled: bool) -> Iterator[None]:
    outer = state.tracer, state.grad_enabled, state.autocast
    state.tracer, state.grad_enabled = tracer, grad_enabled
    try:
        yield
    finally:
        state.tracer, state.grad_enabled, state.autocast = outer
