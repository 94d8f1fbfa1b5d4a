"""The body of a fused loop, as data that each device renders in its own way."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ..dtypes import DType, computed, float32, float64, int64
from ..ir.symbolic import Number, Shape, Size, Sym, same
from .complex_formulas import ComplexFormula, Pair
from .registers import Emitter, Formula, R
from .views import Buffer, View, coalesce, dense_strides

# A reduction has this many lanes in a block, elements in a block, and blocks in a group.
LANES, BLOCK, GROUP = 16, 256, 256
SCAN_BLOCK = 1024


class Fusible(Protocol):
    """What a loop reads of an elementwise `Op`."""

    cost: int

    @property
    def formula(self) -> Formula: ...

    @property
    def emit_complex(self) -> ComplexFormula | None: ...


@dataclass(eq=False)
class CustomStep:
    """A `Fusible` that is not simply an op. Its `formula` serves whatever dtypes it is given."""

    formula: Callable[..., Any]
    cost: int = 4

    @property
    def emit_complex(self) -> ComplexFormula:
        return self.formula


class LoopStep(NamedTuple):
    """One register of a loop body. An op's `args` are earlier registers.

    For a "load" the one argument is a place in `Fused.loads`, and for a "number" one in `Fused.numbers`. A "product"
    is the result of the kernel that the loop follows.
    """

    kind: Fusible | Literal["load", "position", "constant", "number", "product"]
    args: tuple[int, ...]
    dtype: DType
    element: bytes = b""  # of a "constant"
    is_float: bool = False  # of a "number"

    @property
    def cost(self) -> int:
        return 1 if isinstance(self.kind, str) else self.kind.cost

    def applied(self, k: Emitter[R], registers: Sequence[Any]) -> R | Pair[R]:
        """Writes an op's step into either device's kernel `k`. A complex step has a `Pair` among the `registers`."""
        assert not isinstance(self.kind, str)
        operands = [registers[arg] for arg in self.args]
        if self.dtype.is_complex or any(type(operand) is Pair for operand in operands):
            assert self.kind.emit_complex is not None
            return self.kind.emit_complex(k, *operands)
        return self.kind.formula(k, *operands)


class LoopBody(NamedTuple):
    """What a kernel's code depends on: the steps, and the register and the dtype of each store."""

    steps: tuple[LoopStep, ...]
    stores: tuple[tuple[int, DType], ...]


@dataclass(frozen=True, eq=False)
class Reducer:
    """`combine` joins two elements; `identity(dtype)` changes nothing when combined."""

    combine: Formula
    identity: Callable[[DType], float]
    compensated: bool = False


Reductions = tuple[tuple[int, Reducer], ...]  # each with the register that it reduces


class Scan(NamedTuple):
    """Running results. `step(b, so_far, *elements)` gives the next; the first is the last operand's first element.

    With `wide`, float32 is carried as float64, so that rounding errors do not pile up. Elements join strictly in order,
    except `in_blocks`: then each `SCAN_BLOCK` of them begins anew, and its results join the last of the block before.
    """

    step: Callable[..., Any]
    wide: bool = False
    in_blocks: bool = False

    def carried(self, dtype: DType) -> DType:
        return float64 if self.wide and computed(dtype) is float32 else computed(dtype)

    def write(
        self,
        k: Emitter[R],
        start: R | int,
        stop: R | int,
        elements: Callable[[R | int], list[R]],
        store: Callable[[R | int, R], None],
        before: R | None = None,
    ) -> R:
        """Writes into either device's kernel `k` the scan of one block, which is not empty. Gives its last result."""

        def joined(own: R) -> R:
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
    k: Emitter[R],
    reducer: Reducer,
    identity: R,
    zero: R,
    part: Callable[[R | int], R],
    start: R | int,
    stop: R | int,
) -> R:
    """Writes into either device's kernel `k` a loop that combines `part(start)` up to `part(stop - 1)`, in order."""
    if not (reducer.compensated and zero.dtype.is_floating_point):
        with k.loop(start, stop, 1, [identity]) as loop:
            loop.values = [reducer.combine(k, loop.values[0], part(loop.index))]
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

    def _add(self, step: LoopStep) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def load(self, view: View) -> int:
        self.loads.append(view.expanded(self.shape))
        return self._add(LoopStep("load", (len(self.loads) - 1,), view.dtype))

    def position(self) -> int:
        """The row-major number of the element."""
        return self._add(LoopStep("position", (), int64))

    def constant(self, value: Number, dtype: DType) -> int:
        if type(value) is Sym:
            self.numbers.append(value)
            return self._add(
                LoopStep("number", (len(self.numbers) - 1,), dtype, is_float=value.kind is float)
            )
        with np.errstate(all="ignore"):
            return self._add(LoopStep("constant", (), dtype, np.asarray(value).astype(dtype.numpy).tobytes()))

    def apply(self, op: Fusible, args: Sequence[int], dtype: DType) -> int:
        return self._add(LoopStep(op, tuple(args), dtype))

    @property
    def views(self) -> list[View]:
        return self.loads + [view for _, view in self.stores]

    @property
    def body(self) -> LoopBody:
        return LoopBody(tuple(self.steps), tuple((register, view.dtype) for register, view in self.stores))

    def strides(self) -> list[Shape]:
        """Those of each view, and then those of the position if the loop counts it."""
        strides = [view.strides for view in self.views]
        if self.counts_positions:
            strides.append(dense_strides(self.shape))
        return strides

    @property
    def counts_positions(self) -> bool:
        return any(step.kind == "position" for step in self.steps)

    def overlays(self) -> list[tuple[Buffer, Buffer]]:
        """Pairs of a result's buffer and an operand's whose elements are read just where the result's are written."""
        forms: dict[Buffer, set[Hashable]] = {}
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


def _form(view: View) -> Hashable:
    """How a view covers all of its buffer; None if it does not."""
    covers = view.is_fixed and same(view.size, view.buffer.size)
    return (view.strides, view.offset, view.dtype.itemsize) if covers else None
