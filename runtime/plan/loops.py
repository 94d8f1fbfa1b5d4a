"""The body of a fused loop, as data that each device renders in its own way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import DType, float32, float64, int64
from ..ir.symbolic import Shape, Size, Sym, same
from .views import Buffer, View, coalesce, dense_strides

# A reduction has this many lanes in a block, elements in a block, and blocks in a group.
LANES, BLOCK, GROUP = 16, 256, 256
SCAN_BLOCK = 1024


class LoopStep(NamedTuple):
    """One register of a loop body. `kind` is an op, or "load", "position", "constant" or "number"."""

    kind: Any
    args: tuple[Any, ...]
    dtype: DType


@dataclass(frozen=True, eq=False)
class Reducer:
    """`op` combines two elements; `identity(dtype)` changes nothing when combined."""

    op: Any
    identity: Callable[[DType], Any]
    compensated: bool = False


class Scan(NamedTuple):
    """Running results. `step(b, so_far, *elements)` gives the next; the first is the last operand's first element.

    With `wide`, float32 is carried as float64, so that rounding errors do not pile up. Elements join strictly in order,
    except `in_blocks`: then each `SCAN_BLOCK` of them begins anew, and its results join the last of the block before.
    """

    step: Callable[..., Any]
    wide: bool = False
    in_blocks: bool = False

    def carried(self, dtype: DType) -> DType:
        return float64 if self.wide and dtype is float32 else dtype

    def write(
        self,
        k: Any,
        start: Any,
        stop: Any,
        elements: Callable[[Any], list[Any]],
        store: Callable[[Any, Any], None],
        before: Any = None,
    ) -> Any:
        """Writes into either device's kernel `k` the scan of one block, which is not empty. Gives its last result."""

        def joined(own: Any) -> Any:
            return own if before is None else self.step(k, before, own)

        first = elements(start)[-1]
        store(start, joined(first))
        with k.loop(start + 1, stop, 1, [first]) as loop:
            loop.values = [self.step(k, loop.values[0], *elements(loop.index))]
            store(loop.index, joined(loop.values[0]))
        return joined(loop.values[0])


def has_groups(blocks: Size) -> bool:
    """Whether a reduction may have more than one group. Combining the result of a single one changes nothing."""
    return type(blocks) is not int or blocks > GROUP


def combined(
    k: Any, reducer: Reducer, identity: Any, zero: Any, part: Callable[[Any], Any], start: Any, stop: Any
) -> Any:
    """Writes into either device's kernel `k` a loop that combines `part(start)` up to `part(stop - 1)`, in order."""
    if not (reducer.compensated and zero.dtype.is_floating_point):
        with k.loop(start, stop, 1, [identity]) as loop:
            loop.values = [reducer.op.emit(k, loop.values[0], part(loop.index))]
        return loop.values[0]
    initial = k.select(k.index(stop).equals(start), zero, identity)  # an empty sum is +0.0
    with k.loop(start, stop, 1, [initial, zero]) as loop:
        (before, error), term = loop.values, part(loop.index)
        total = before + term
        added = total - before  # Knuth's two-sum: exactly what this addition rounded away
        loop.values = [total, error + ((before - (total - added)) + (term - added))]
    total, error = loop.values
    return k.select((error < 0) | (error > 0), total + error, total)  # the error is NaN after an overflow


@dataclass
class Fused:
    """A loop body over `shape`, built step by step. Registers are named by their place in `steps`."""

    shape: Shape
    steps: list[LoopStep] = field(default_factory=list)
    loads: list[View] = field(default_factory=list)
    numbers: list[Sym] = field(default_factory=list)
    stores: list[tuple[int, View]] = field(default_factory=list)
    reductions: list[tuple[int, Reducer, View]] = field(default_factory=list)
    axes: tuple[int, int] = (0, 0)  # the run of axes that `reductions` cover

    def _add(self, kind: Any, args: tuple[Any, ...], dtype: DType) -> int:
        self.steps.append(LoopStep(kind, args, dtype))
        return len(self.steps) - 1

    def load(self, view: View) -> int:
        self.loads.append(view.expanded(self.shape))
        return self._add("load", (len(self.loads) - 1,), view.dtype)

    def position(self) -> int:
        """The row-major number of the element."""
        return self._add("position", (), int64)

    def constant(self, value: Any, dtype: DType) -> int:
        if type(value) is Sym:
            self.numbers.append(value)
            return self._add("number", (len(self.numbers) - 1, value.kind), dtype)
        with np.errstate(all="ignore"):
            return self._add("constant", (np.asarray(value).astype(dtype.numpy).tobytes(),), dtype)

    def apply(self, op: Any, args: Sequence[int], dtype: DType) -> int:
        return self._add(op, tuple(args), dtype)

    @property
    def views(self) -> list[View]:
        return self.loads + [view for _, view in self.stores]

    @property
    def body(self) -> Any:
        return tuple(self.steps), tuple((register, view.dtype) for register, view in self.stores)

    def strides(self) -> list[Shape]:
        return [view.strides for view in self.views] + [dense_strides(self.shape)] * self.counts_positions

    @property
    def counts_positions(self) -> bool:
        return any(step.kind == "position" for step in self.steps)

    def overlays(self) -> list[tuple[Buffer, Buffer]]:
        """Pairs of a result's buffer and an operand's whose elements are read just where the result's are written."""
        forms: dict[Buffer, set[Any]] = {}
        for view in self.loads:
            forms.setdefault(view.buffer, set()).add(_form(view))
        return [
            (view.buffer, buffer)
            for _, view in self.stores
            if (form := _form(view)) is not None
            for buffer, read in forms.items()
            if read == {form}
        ]

    def can_reduce(self, axes: tuple[int, int]) -> bool:
        """Whether every operand walks through these axes as through one."""
        run = slice(*axes)
        return len(coalesce(self.shape[run], [strides[run] for strides in self.strides()])[0]) <= 1


def _form(view: View) -> Any:
    """How a view covers all of its buffer; None if it does not."""
    covers = view.is_fixed and same(view.size, view.buffer.size)
    return (view.strides, view.offset, view.dtype.itemsize) if covers else None
