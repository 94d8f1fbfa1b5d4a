"""When each buffer lives, and where the ones of fixed size lie in the workspace."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..ir.instructions import COND
from ..memory import ALIGNMENT
from ..plan.plan import Launch
from ..plan.views import Buffer, View, chunks
from .blocks import TAKE_OVER, BoxOrNumber, InstructionStep, Step, StepBlock

_PAGE = 4096
_MOST_BYTES = 1 << 62

# A step, a block's entry (the block), or a block's end (the block in a tuple).
Moment = Step | StepBlock | tuple[StepBlock]


@dataclass
class Layout:
    """`births` and `deaths` list, for each moment, the heap buffers to allocate and release."""

    boxed: set[Buffer]
    offsets: dict[Buffer, int] = field(default_factory=dict)
    births: dict[Moment, list[Buffer]] = field(default_factory=dict)
    deaths: dict[Moment, list[Buffer]] = field(default_factory=dict)
    size: int = 0


def buffers_of(step: Step) -> Iterator[Buffer]:
    if type(step) is Launch:
        yield from (view.buffer for view in step.views)
    elif type(step) is InstructionStep:
        inner = [place for block in step.blocks for place in block.results]
        for place in (*step.operands, *step.results, *inner):
            if type(place) is View:
                yield place.buffer
            elif type(place) is Buffer:
                yield place
        for block in step.blocks:
            for nested in block.steps:
                yield from buffers_of(nested)


def lay_out(block: StepBlock, boxed: set[Buffer]) -> Layout:
    layout, shelf = Layout(set(boxed)), Shelf()
    _lay_out(block, layout, shelf)
    layout.offsets, layout.size = shelf.arranged()
    return layout


def _among(owned: Collection[Buffer], places: Iterable[BoxOrNumber]) -> list[Buffer]:
    return [place for place in places if type(place) is Buffer and place in owned]


def _taken_over(step: InstructionStep) -> Iterator[BoxOrNumber | View]:
    if step.node.op is TAKE_OVER:
        yield from step.operands
    for inner in (inner for block in step.blocks for inner in block.steps):
        if type(inner) is InstructionStep:
            yield from _taken_over(inner)


def _lay_out(block: StepBlock, layout: Layout, shelf: Shelf, inherited: Sequence[Buffer] = ()) -> None:
    """`inherited` are outer boxes that nothing needs after this branch, so that a write in it can take them over."""
    owned = block.owned.union(inherited)
    parameters = [*_among(owned, block.params), *inherited]
    given = set(parameters)
    first: dict[Buffer, Moment] = {}
    last: dict[Buffer, Moment] = dict.fromkeys(parameters, block)
    for step in block.steps:
        if type(step) is InstructionStep:
            given.update(_among(owned, step.results))
        for buffer in buffers_of(step):
            if buffer in owned:
                first.setdefault(buffer, step)
                last[buffer] = step
    for buffer in _among(owned, block.results):
        first.setdefault(buffer, (block,))  # an empty tensor that no kernel writes is born at the end
        last[buffer] = (block,)
    starts: dict[Moment, list[Buffer]] = {}
    ends: dict[Moment, list[Buffer]] = {}
    for buffer, moment in first.items():
        if buffer not in given:
            starts.setdefault(moment, []).append(buffer)
    for buffer, moment in last.items():
        ends.setdefault(moment, []).append(buffer)

    for moment in (block, *block.steps, (block,)):
        ending = ends.get(moment, ())
        for buffer in starts.get(moment, ()):
            if buffer in layout.boxed or type(buffer.size) is not int:
                layout.boxed.add(buffer)
                layout.births.setdefault(moment, []).append(buffer)
            else:
                shelf.place(buffer, buffer.size, moment, ending)
        if type(moment) is InstructionStep:
            written = set(_taken_over(moment)) if moment.node.op is COND and ending else ()
            for inner in moment.blocks:
                _lay_out(inner, layout, shelf, [buffer for buffer in ending if buffer in written])
        for buffer in ending:
            if buffer in layout.boxed:
                layout.deaths.setdefault(moment, []).append(buffer)
            else:
                shelf.free(buffer)


@dataclass(eq=False)
class _Lease:
    """Some bytes for a while. A buffer that is written over another takes over its lease."""

    size: int
    begins: int
    ends: int = 0
    offset: int = 0


class Shelf:
    """Fits buffers into one block of memory. Tell it, in the order of the steps, when each comes and goes."""

    def __init__(self) -> None:
        self._leases: dict[Buffer, _Lease] = {}
        self._held: set[Buffer] = set()
        self._tick = itertools.count().__next__

    def place(self, buffer: Buffer, elements: int, step: Moment, ending: Collection[Buffer]) -> None:
        """`step` begins to write `buffer`, and is the last to use the buffers in `ending`."""
        self._held.add(buffer)
        for new, old in step.overlays if type(step) is Launch else ():
            if new is buffer and old in ending and old in self._held:
                self._held.remove(old)
                self._leases[buffer] = self._leases[old]
                return
        size = chunks(max(elements * buffer.dtype.itemsize, 1), ALIGNMENT) * ALIGNMENT
        if size >= 4 * _PAGE and size % _PAGE == 0:
            # Or the streams of one loop would all fall in one cache set.
            size += 5 * ALIGNMENT
        self._leases[buffer] = _Lease(size, self._tick())

    def free(self, buffer: Buffer) -> None:
        if buffer in self._held:
            self._held.remove(buffer)
            self._leases[buffer].ends = self._tick()

    def arranged(self) -> tuple[dict[Buffer, int], int]:
        """The offsets, and the size of the block. The largest go first, each into the lowest gap that lasts."""
        leases = sorted(dict.fromkeys(self._leases.values()), key=lambda lease: -lease.size)
        if sum(lease.size for lease in leases) > _MOST_BYTES:
            raise MemoryError("a tensor inside a captured graph does not fit in memory")
        begins, ends, lows, highs = np.zeros((4, len(leases)), np.int64)
        for at, lease in enumerate(leases):
            (others,) = ((begins[:at] < lease.ends) & (ends[:at] > lease.begins)).nonzero()
            others = others[lows[others].argsort()]
            floors = np.zeros(len(others) + 1, np.int64)
            np.maximum.accumulate(highs[others], out=floors[1:])
            (gaps,) = (lows[others] - floors[:-1] >= lease.size).nonzero()
            lease.offset = int(floors[gaps[0] if len(gaps) else -1])
            begins[at], ends[at] = lease.begins, lease.ends
            lows[at], highs[at] = lease.offset, lease.offset + lease.size
        return {buffer: lease.offset for buffer, lease in self._leases.items()}, int(highs.max(initial=0))
