"""Gathers a scheduled graph's launches into segments that are as long as can be, for `replay`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from ..dtypes import DType, computed, int64
from ..ir import instructions as ins
from ..ir.symbolic import Sym, atoms_in, freeze
from ..plan.plan import Launch, Plan
from ..plan.views import Buffer, View, dense_view
from ..schedule.arena import buffers_of
from ..schedule.blocks import TAKE_OVER, UNBOX, InstructionStep, Step, StepBlock
from ..schedule.scheduler import Scheduler
from .kernels.copies import copy_flat
from .kernels.loops import HeaderNumber
from .kernels.products import by_cublas
from .launches import CompiledCudaKernel, Launches, compile_kernels
from .machine import Gpu
from .scheduler import cupy_call
from .streams import Use

COPYING = (ins.LIST_STACK, TAKE_OVER, UNBOX)
_READ_TENSORS = (ins.ITEM, *COPYING)


def _replay(*_: object) -> None:
    """In the place of a launch's generator, marks one whose only option is a `Segment`."""
    raise AssertionError("a segment's kernels have their own generators")


def _ends_run(step: Step) -> bool:
    """Any other step works on numbers or on references to boxes, and may go ahead of the launches before it."""
    if type(step) is not InstructionStep:
        return type(step) is Launch
    return step.node.op in _READ_TENSORS or any(_ends_run(s) for block in step.blocks for s in block.steps)


def _gives_box(step: Step) -> bool:
    return type(step) is InstructionStep and any(type(place) is Buffer for place in step.results)


def _unbox_together(block: StepBlock) -> None:
    """Leaves the copies from boxes into a graph's results to one last step."""
    steps = dict.fromkeys(
        step for step in block.steps if type(step) is InstructionStep and step.node.op is UNBOX
    )
    if len(steps) > 1:
        together = replace(next(iter(steps)), operands=[buffer for step in steps for buffer in step.operands])
        block.steps[:] = [*(step for step in block.steps if step not in steps), together]


class Segment:
    """Launches that follow one another whatever happens. The buffers in `own` are used by nothing else.

    Its header has the values of `atoms`, then those of `numbers`, and then the addresses of `views`. The last of those
    is `fault` if a kernel may set it.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        kernels: Mapping[Launch, CompiledCudaKernel],
        own: set[Buffer],
        fault: View,
    ) -> None:
        self.views: list[View] = []
        starts: dict[Hashable, Buffer] = {}  # each stands for a buffer from some offset on

        def relative(view: View) -> View:
            if view.buffer in own:
                return view
            # A symbolic offset changes in a loop, and the CUDA graph must not.
            offset = view.offset if type(view.offset) is Sym else 0
            key = view.buffer, freeze(offset)
            if key not in starts:
                starts[key] = Buffer(0, view.dtype)
                self.views.append(View(view.buffer, (), (), offset))
            return replace(view, buffer=starts[key], offset=0 if type(offset) is Sym else view.offset)

        moved = {replace(one, views=[relative(view) for view in one.views]): one for one in launches}
        self.uses = {new: _use(old, kernels[old]) for new, old in moved.items()}
        self.may_fault = any(kernels[launch].may_fault for launch in launches)
        if self.may_fault:
            relative(fault)

        passed = [size for launch in launches for size in (launch.units, *kernels[launch].sizes)]
        numbers = {freeze(size): size for size in passed if type(size) is HeaderNumber}
        extents = [(view.offset, view.buffer.size) for one in moved for view in one.views]
        self.atoms = list(dict.fromkeys(atoms_in([*(n for n in passed if type(n) is Sym), *extents])))
        self.numbers = list(numbers.values())
        self.header_words = len(self.atoms) + len(self.numbers) + len(self.views)
        self.launches = Launches(
            list(moved),
            {new: kernels[old] for new, old in moved.items()},
            {buffer: slot for slot, buffer in enumerate(starts.values(), 1)},
            {key: at for at, key in enumerate(numbers, len(self.atoms))},
        )


def _use(launch: Launch, kernel: CompiledCudaKernel) -> Use:
    pairs = list(zip(launch.views, kernel.writes, strict=True))
    return Use(
        [v.buffer for v, written in pairs if not written], [v.buffer for v, written in pairs if written]
    )


class Segmenter:
    """`fault` and `items` stand for the two words of a mailbox. `launches` are the segments' own, and CuPy's calls."""

    def __init__(self, gpu: Gpu, scheduler: Scheduler) -> None:
        self._gpu, self._scheduler = gpu, scheduler
        self.fault = dense_view((), int64)
        self.items: dict[DType, View] = {}
        self.launches: list[Launch] = []
        self.most_header_words = 0
        self._calls: list[Launch] = []
        self._runs: list[tuple[StepBlock, int, list[Launch], set[Buffer]]] = []

    def rewrite(self, block: StepBlock) -> None:
        _unbox_together(block)
        self._post_items(block)
        self._uses = Counter(
            [*(buffer for step in block.steps for buffer in buffers_of(step)), *block.results]
        )
        self._gather(block)
        kernels = compile_kernels(self._gpu, self.launches, exact=True)
        self.launches += self._calls
        for home, at, launches, own in self._runs:
            segment = Segment(launches, kernels, own, self.fault)
            self.most_header_words = max(self.most_header_words, segment.header_words)
            sizes = [*map(Sym.of, segment.atoms), *(number.value for number in segment.numbers)]
            home.steps[at] = Launch(_replay, (segment,), segment.views, sizes, 1, 0, parts=launches)

    def _post_items(self, block: StepBlock) -> None:
        """Has a kernel copy each element that the driver reads to the host's memory."""
        plan = Plan(self._scheduler.backend, exact_sizes=True)
        for step in block.steps:
            for inner in step.blocks if type(step) is InstructionStep else ():
                self._post_items(inner)
            if type(step) is InstructionStep and step.node.op is ins.ITEM:
                (view,) = step.operands
                assert type(view) is View
                element = replace(view, shape=(), strides=())
                dtype = computed(element.dtype)
                posted = self.items.setdefault(dtype, dense_view((), dtype))
                step.operands = [posted]
                plan.copy(posted, element)
            plan.steps.append(step)
        block.steps = plan.steps

    def _gather(self, block: StepBlock) -> None:
        steps, block.steps = block.steps, []
        run: list[Launch] = []
        used: set[Buffer] = set()
        has_lent = False  # a box of the run to a step, so that it may come back under another name
        for step in steps:
            if type(step) is Launch and step.generator is not cupy_call:
                run.append(step)
                used.update(buffers_of(step))
                continue
            has_lent = has_lent or not used.isdisjoint(buffers_of(step))
            if type(step) is Launch:
                self._calls.append(step)
            if _ends_run(step) or (has_lent and _gives_box(step)):
                self._close(block, run)
                run, used, has_lent = [], set(), False
            for inner in step.blocks if type(step) is InstructionStep else ():
                self._gather(inner)
            block.steps.append(step)
        self._close(block, run)

    def _close(self, block: StepBlock, run: list[Launch]) -> None:
        if not run:
            return
        views = [view for launch in run for view in launch.views]
        counts = Counter(view.buffer for view in views)
        own = {b for b, count in counts.items() if count == self._uses[b] and b in block.owned}
        own -= self._scheduler.boxed
        # An offset that changes from turn to turn of a loop has to come through the header.
        own -= {v.buffer for v in views if not set(atoms_in(v.offset)) <= set(atoms_in(v.buffer.size))}
        launches = [part for launch in run for part in _staged(launch, own)]
        self.launches += launches
        self._runs.append((block, len(block.steps), launches, own))
        block.steps.append(Launch(_replay, (), (), (), 0, 0))  # holds the segment's place


def _staged(launch: Launch, own: set[Buffer]) -> list[Launch]:
    """cuBLAS cannot read an address from the header, so it works on copies in new buffers, which join `own`."""
    if launch.generator is not by_cublas:
        return [launch]
    views, launches = list(launch.views), []
    for at, view in enumerate(launch.views):
        if view.buffer not in own:
            views[at] = copy = replace(view, buffer=Buffer(view.shape[0], view.dtype))
            own.add(copy.buffer)
            pair = [view, copy] if at == 0 else [copy, view]  # the first is the result
            staging = Launch(copy_flat, (view.dtype,), pair, [], view.shape[0], 0, origin=launch.origin)
            launches.append(staging)
    product = replace(launch, views=views)
    return [*launches, product] if views[0] is launch.views[0] else [*launches[1:], product, launches[0]]
