"""Finds which arguments a capture needs to be contiguous. It is made with contiguous ones, and is not made again.

A reshape of a contiguous tensor is a view, and of any other a copy. That shows only if the memory is written.
"""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Shape, Size, Sym, require, same, same_shape
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.op import Op

from ...capture.control.capture import Capture
from ...capture.library.autograd import CaptureTracer
from ...capture.tensors.state import Memory, TensorState, TracedValue
from ..closed import Contiguous


class LayoutTracer(CaptureTracer):
    def __init__(self, capture: Capture) -> None:
        super().__init__(capture)
        self.reshaped: dict[TensorState, int] = {}  # each view that could have been a copy, and since when
        self.needed: set[Memory] = set()
        # Where `contiguous()` gave its operand and could have given a copy; and whether a gradient passed there.
        self.uncopied: dict[Memory, bool] = {}
        self.fixes_ranks = False
        self.has_open_rank = False  # a `squeeze` has met a size that may or may not be 1

    def is_squeezed(self, size: Size, is_named: bool) -> Bool:
        """With `fixes_ranks`, an open size is taken to be 1 just if its axis is named, and each run checks that."""
        test = size == 1
        if type(test) is not Sym or self.capture.fact(test) is not None:
            return test
        self.has_open_rank = True
        if not self.fixes_ranks:
            return test
        which = "a named axis whose size is 1" if is_named else "all axes, where no open size is 1"
        error = lambda: ValueError(f"squeeze: the model was saved for a squeeze of {which}")
        require(test if is_named else size != 1, error, standalone=True)
        return is_named

    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        state = self.state(x)
        if not (state.gaps or state in self.reshaped):
            if else_copied:
                self.uncopied[state.memory] = self.uncopied.get(state.memory) or bool(self.held(x).may)
            else:
                self.needed.update([state.memory, *state.root.may_be_in])
        return super().is_contiguous(x, else_copied)

    def needs_sizes_of_view(self, state: TensorState) -> None:
        """A file serves every size, so it has the answer for the usual ones."""

    def copied_for_gaps(self, copy: Tensor, x: Tensor, is_reshape: bool) -> None:
        """And so `contiguous()` gives a copy there, which may be written."""
        if is_reshape or self.state(x).root.has_open_gaps:
            super().copied_for_gaps(copy, x, is_reshape)

    def view(self, x: Tensor, op: Op, attrs: dict[str, Any]) -> Tensor:
        out = super().view(x, op, attrs)
        base, state = self.state(x), self.state(out)
        if base in self.reshaped:
            self.reshaped[state] = self.reshaped[base]
        elif op is movement.reshape and not same_shape(_long_axes(x), _long_axes(out)):
            self.reshaped[state] = state.born
        return out

    def view_like(self, view: TensorState, base: TensorState, held: TracedValue) -> TensorState:
        state = super().view_like(view, base, held)
        if view in self.reshaped:
            self.reshaped[state] = self.reshaped[view]
        return state

    def held(self, x: Tensor | TensorState, check: bool = True) -> TracedValue:
        state = x if isinstance(x, TensorState) else self.state(x)
        if state in self.reshaped and state.memory.written > self.reshaped[state]:
            self.needed.add(state.memory)
        return super().held(state, check)

    def write(self, target: Tensor, new: Tensor, name: str) -> None:
        if (state := self.state(target)) in self.reshaped:
            self.needed.add(state.memory)
        super().write(target, new, name)

    def spoil(self, old: Value, writer: str) -> None:
        """A closed function has no such node: its gradients are those of the values from before a write."""

    def need(self, x: Tensor, tells_copies: bool) -> Contiguous | None:
        """`tells_copies` says whether the function could tell `x` from a copy, other than by a write."""
        memory = self.state(x).memory
        if memory in self.needed or (memory in self.uncopied and (memory.written or tells_copies)):
            return Contiguous.ALWAYS
        return Contiguous.FOR_GRADIENT if self.uncopied.get(memory) else None


def _long_axes(x: Tensor) -> Shape:
    return tuple(size for size in x._dims if not same(size, 1))
