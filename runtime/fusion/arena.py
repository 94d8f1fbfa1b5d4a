"""When each buffer lives, and where the ones of fixed size lie in the workspace."""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from .blocks import Block, Step
from .plan import Launch
from .views import Buffer, View

ALIGNMENT = 64
_PAGE = 4096


@dataclass
class Layout:
    """`births` and `deaths` list, for a step or a block's entry, the heap buffers to allocate and release."""

    boxed: set[Buffer]
    offsets: dict[Buffer, int] = field(default_factory=dict)
    births: dict[Any, list[Buffer]] = field(default_factory=dict)
    deaths: dict[Any, list[Buffer]] = field(default_factory=dict)
    size: int = 0


def buffers_of(step: Any) -> Iterator[Buffer]:
    if type(step) is Launch:
        yield from (view.buffer for view in step.views)
    elif type(step) is Step:
        inner = [place for block in step.blocks for place in block.results]
        for place in (*step.operands, *step.results, *inner):
            if type(place) in (View, Buffer):
                yield place.buffer if type(place) is View else place
        for block in step.blocks:
            for nested in block.steps:
                yield from buffers_of(nested)


def lay_out(block: Block, boxed: set[Buffer]) -> Layout:
    layout, shelf = Layout(set(boxed)), Shelf()
    _lay_out(block, layout, shelf)
    layout.size = shelf.size
    return layout


def _lay_out(block: Block, layout: Layout, shelf: Shelf) -> None:
    given = {place for place in block.params if place in block.owned}
    first: dict[Buffer, Any] = {}
    last: dict[Buffer, Any] = {place: block for place in block.params if place in given}
    for step in block.steps:
        if type(step) is Step:
            given.update(place for place in step.results if place in block.owned)
        for buffer in buffers_of(step):
            if buffer in block.owned:
                first.setdefault(buffer, step)
                last[buffer] = step
    for buffer in block.results:
        if buffer in block.owned:  # an empty tensor that no kernel writes is born at the end
            first.setdefault(buffer, (block,))
            last[buffer] = (block,)
    starts: dict[Any, list[Buffer]] = {}
    ends: dict[Any, list[Buffer]] = {}
    for buffer, step in first.items():
        if buffer not in given:
            starts.setdefault(step, []).append(buffer)
    for buffer, step in last.items():
        ends.setdefault(step, []).append(buffer)

    for moment in (block, *block.steps, (block,)):
        ending = ends.get(moment, ())
        for buffer in starts.get(moment, ()):
            if buffer in layout.boxed or type(buffer.size) is not int:
                layout.boxed.add(buffer)
                layout.births.setdefault(moment, []).append(buffer)
            else:
                layout.offsets[buffer] = shelf.place(buffer, buffer.size, moment, ending)
        if type(moment) is Step:
            for inner in moment.blocks:
                _lay_out(inner, layout, shelf)
        for buffer in ending:
            if buffer in layout.offsets:
                shelf.free(buffer)
            else:
                layout.deaths.setdefault(moment, []).append(buffer)


class Shelf:
    """Gives buffers their offsets in one block of memory, which grows to `size` bytes."""

    def __init__(self) -> None:
        self.size = 0
        self._ranges: dict[Buffer, tuple[int, int]] = {}
        self._taken: list[tuple[int, int]] = []  # in order

    def place(self, buffer: Buffer, elements: int, step: Any, ending: Collection[Buffer]) -> int:
        """Where `step` is to write `buffer`: over one that it reads for the last time, or in the first gap."""
        size, start = -(-max(elements * buffer.dtype.itemsize, 1) // ALIGNMENT) * ALIGNMENT, 0
        for new, old in step.overlays if type(step) is Launch else ():
            if new is buffer and old in ending and old in self._ranges:
                self._ranges[buffer] = self._ranges.pop(old)
                return self._ranges[buffer][0]
        if (
            size >= 4 * _PAGE and size % _PAGE == 0
        ):  # or the streams of one loop would all fall in one cache set
            size += 5 * ALIGNMENT
        for low, high in self._taken:
            if low - start >= size:
                break
            start = high
        self._ranges[buffer], self.size = (start, start + size), max(self.size, start + size)
        bisect.insort(self._taken, self._ranges[buffer])
        return start

    def free(self, buffer: Buffer) -> None:
        if buffer in self._ranges:
            self._taken.remove(self._ranges.pop(buffer))
