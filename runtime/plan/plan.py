"""An op's work as a list of kernel launches over strided views.

Eager mode and graphs make their plans with the same functions, which is why they agree.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, final

import numpy as np

from ..dtypes import FROM_NUMPY, DType, float32
from ..ir.graph import Node
from ..ir.symbolic import Number, Shape, Size, known
from ..ir.types import TensorType
from .loops import Fused
from .splits import Split
from .views import Buffer, View, dense_view

Generator = Callable[..., None]


class Fault(Exception):
    """A kernel met data that it cannot work on, such as an index out of range."""


class OpKernels(NamedTuple):
    """An entry of a back end's table: the functions that launch one op's own kernels.

    `plan(plan, out, *views, **attrs)` writes `out`. If the plan `takes_any_layout`, it may return other memory that
    holds the result instead. `plan_with_loop(plan, out, *views, fused, **attrs)` also does `fused`, which loads
    `out`, in the same pass, or returns False. The loop walks `out` as that lies in memory, which is in the order of the
    axes that `order(plan, out, *views, **attrs)` asks for, unless the loop needs them in their own.
    `takes(types)` says whether the kernels serve operands of these types.
    With `fixes_axis`, the plan needs to know the sizes along the op's `axis`. If an op has several results, the
    others come after `out`.
    """

    plan: Callable[..., View | None]
    plan_with_loop: Callable[..., bool] | None = None
    takes: Callable[[Sequence[TensorType]], bool] = lambda types: True
    fixes_axis: bool = False
    order: Callable[..., tuple[int, ...]] | None = None


class Plannable(Protocol):
    """What a back end reads of an `Op`."""

    @property
    def plan(self) -> Callable[..., None] | None: ...


class Backend(ABC):
    """A device's kernels: a fused loop, a copy, code for small matrices, and a table for the ops that need others."""

    kernels: ClassVar[Mapping[Any, OpKernels]]
    target: Any
    has_cheap_boxes = False  # whether a buffer on the heap costs about as little as one in the workspace

    @abstractmethod
    def loop(self, plan: Plan, fused: Fused) -> None: ...

    @abstractmethod
    def copy(self, plan: Plan, target: View, source: View) -> None: ...

    @abstractmethod
    def each_matrix(
        self,
        plan: Plan,
        code: Generator,
        views: Sequence[View],
        sides: Size,
        *options: object,
        passes: int = 1,
    ) -> None:
        """Runs `code(group, *options)`, from `small_matrices`, on batches of those: the operands, then the results.

        Each has this many right `sides`. `passes` over a matrix is a cost.
        """

    @classmethod
    def has_plan(cls, op: Plannable) -> bool:
        """Whether `op` launches kernels. A view and a composite launch none of their own."""
        return op.plan is not None or op in cls.kernels

    def op(
        self, plan: Plan, op: Plannable, out: View, views: Sequence[View], attrs: Mapping[str, object]
    ) -> View | None:
        """Adds the launches of `op`, as `OpKernels.plan` does."""
        return (op.plan or self.kernels[op].plan)(plan, out, *views, **attrs)

    def leads_loop(self, op: Plannable) -> bool:
        """Whether its kernels may also do the elementwise loop that follows it."""
        return op in self.kernels and self.kernels[op].plan_with_loop is not None

    def op_and_loop(
        self,
        plan: Plan,
        op: Plannable,
        out: View,
        views: Sequence[View],
        fused: Fused,
        attrs: Mapping[str, object],
    ) -> bool:
        """Does an op that `leads_loop` and `fused` in one pass, or returns False."""
        both = self.kernels[op].plan_with_loop
        return both is not None and both(plan, out, *views, fused, **attrs)


@final
@dataclass(frozen=True, eq=False)
class Launch:
    """`generator(kernel, *options)` writes the code. `work` is a rough count of cycles, for threading."""

    generator: Generator
    options: tuple[Any, ...]
    views: Sequence[View]
    sizes: Sequence[Any]  # each a `Size`, or another number that the device knows how to pass
    units: Size
    work: Size
    outputs: Sequence[int] = ()  # which views it writes, if it says; only then can it be moved
    split: Split | None = None
    origin: Sequence[Node] = ()  # the graph nodes that it works for
    # Pairs of a buffer that it writes and one that it reads, which may be the same memory.
    overlays: Sequence[tuple[Buffer, Buffer]] = ()
    parts: Sequence[Launch] = ()  # the launches that it runs piece by piece
    # The same work with a `split` whose step divides this many positions, if that would be about as quick.
    for_tiles_of: Callable[[int], Launch | None] | None = None


class Plan:
    """`exact_sizes` says that the kernels will be compiled for these very sizes and no others."""

    def __init__(self, backend: Backend, exact_sizes: bool) -> None:
        self.backend, self.target, self.exact_sizes = backend, backend.target, exact_sizes
        self.steps: list[Any] = []
        self.origin: Sequence[Node] = ()
        self.takes_any_layout = False
        self.constants: dict[Buffer, np.ndarray] = {}

    def empty(self, shape: Shape, dtype: DType) -> View:
        return dense_view(shape, dtype)

    def constant(self, array: np.ndarray) -> View:
        """A table that the kernels read. Whoever runs the plan brings its `constants`."""
        view = self.empty(array.shape, FROM_NUMPY[array.dtype])
        self.constants[view.buffer] = array
        return view

    def recurs(self, view: View) -> bool:
        """Whether this was asked of the view before, or a loop goes round with it: a `kept` copy then pays."""
        return False

    def kept(self, view: View, purpose: Hashable, make: Callable[[], View]) -> View:
        """`make()`, which reads only `view`, done as seldom as can be."""
        return make()

    def takes_over(self, out: View, source: View) -> bool:
        """Whether the plan will itself make `out` begin as `source`, perhaps without a copy."""
        return False

    def launch(
        self,
        generator: Generator,
        options: tuple[object, ...],
        views: Sequence[View],
        sizes: Sequence[object],
        units: Size,
        work: Size,
        outputs: Sequence[int] = (),
        split: Split | None = None,
        overlays: Sequence[tuple[Buffer, Buffer]] = (),
    ) -> None:
        self.add(Launch(generator, options, views, sizes, units, work, outputs, split, self.origin, overlays))

    def splits(self, *sizes: Size) -> bool:
        """Whether a launch over these sizes is worth a `Split`."""
        is_fixed = self.exact_sizes and all(type(size) is int for size in sizes)
        return is_fixed and known(math.prod(sizes) > 0)

    def add(self, launch: Launch) -> None:
        if not known(launch.units == 0):
            self.steps.append(launch)

    def loop(self, fused: Fused) -> None:
        """Runs `fused`. Its reductions write dense views, and `can_reduce` holds for them."""
        self.backend.loop(self, fused)

    def copy(self, target: View, source: View) -> None:
        """Writes `source`, broadcast to the target's shape, into `target`."""
        self.backend.copy(self, target, source.expanded(target.shape))

    def start_from(self, out: View, base: View) -> None:
        """Makes `out`, which nothing has written yet, equal to `base`, for an op that changes a part of it."""
        if out is not base and not self.takes_over(out, base):
            self.copy(out, base)

    def apart_from(self, view: View, base: View) -> View:
        """`view`, copied if it lies in the memory of `base`, which could then not be taken over."""
        return self.copied(view) if view.buffer is base.buffer else view

    def fill(self, target: View, value: Number) -> None:
        fused = Fused(target.shape)
        fused.stores.append((fused.constant(value, target.dtype), target))
        self.loop(fused)

    def copied(self, source: View) -> View:
        """A dense copy in a buffer of its own."""
        target = self.empty(source.shape, source.dtype)
        self.copy(target, source)
        return target

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copied(view)


def widened(planner: Callable[..., None]) -> Callable[..., None]:
    """An `OpKernels.plan` that gives `planner` float32 copies of halves, and rounds its result once."""

    def plan_widened(plan: Plan, out: View, *views: View, **attrs: object) -> None:
        wide = [plan.empty(view.shape, float32) if view.dtype.is_half else view for view in (out, *views)]
        for target, view in zip(wide[1:], views):
            if target is not view:
                plan.copy(target, view)
        planner(plan, *wide, **attrs)
        if wide[0] is not out:
            plan.copy(out, wide[0])

    return plan_widened
