"""When each buffer lives, and where the ones of fixed size lie in the workspace."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .plan import Launch
from .schedule import Block, Step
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
    layout = Layout(set(boxed))
    _lay_out(block, layout, [])
    return layout


def _lay_out(block: Block, layout: Layout, taken: list[tuple[int, int]]) -> None:
    """`taken` holds the workspace's occupied ranges, in order."""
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

    ranges: dict[Buffer, tuple[int, int]] = {}
    for moment in (block, *block.steps, (block,)):
        for buffer in starts.get(moment, ()):
            if buffer in layout.boxed or type(buffer.size) is not int:
                layout.boxed.add(buffer)
                layout.births.setdefault(moment, []).append(buffer)
            else:
                ranges[buffer] = first_fit(taken, buffer.size * buffer.dtype.itemsize)
                layout.offsets[buffer] = ranges[buffer][0]
                layout.size = max(layout.size, ranges[buffer][1])
        if type(moment) is Step:
            for inner in moment.blocks:
                _lay_out(inner, layout, taken)
        for buffer in ends.get(moment, ()):
            if buffer in ranges:
                taken.remove(ranges.pop(buffer))
            else:
                layout.deaths.setdefault(moment, []).append(buffer)


def first_fit(taken: list[tuple[int, int]], size: int) -> tuple[int, int]:
    size, start = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT, 0
    if size >= 4 * _PAGE and size % _PAGE == 0:  # or the streams of one loop would all fall in one cache set
        size += 5 * ALIGNMENT
    for low, high in taken:
        if low - start >= size:
            break
        start = high
    bisect.insort(taken, (start, start + size))
    return start, start + size
