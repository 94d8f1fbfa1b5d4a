"""Spreads kernels over several streams while they are recorded, so that a replay does independent ones at once."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..plan.views import Buffer

_STREAMS = 8


class Use(NamedTuple):
    """The buffers that a kernel touches."""

    reads: Sequence[Buffer]
    writes: Sequence[Buffer]


class Turn(NamedTuple):
    """A kernel's stream, and the kernels in other streams that it has to wait for."""

    stream: int
    waits: list[int]


def _dependencies(uses: Sequence[Use], spans: Mapping[Buffer, tuple[int, int]]) -> list[set[int]]:
    """For each kernel, earlier ones that have to come first. Buffers whose `spans` meet share their memory."""
    writers: dict[Buffer, list[int]] = {}  # the last, or none
    readers: dict[Buffer, list[int]] = {}  # since then
    placed: list[Buffer] = []
    lows, highs = np.zeros((2, len(spans)), np.int64)
    found = []
    for at, (reads, writes) in enumerate(uses):
        overwritten = list(writes)
        for buffer in writes:
            if buffer in spans and buffer not in writers:
                (low, high), count = spans[buffer], len(placed)
                overwritten += [
                    placed[i] for i in np.flatnonzero((lows[:count] < high) & (highs[:count] > low))
                ]
                lows[count], highs[count], writers[buffer] = low, high, []
                placed.append(buffer)
        before = {earlier for buffer in (*reads, *overwritten) for earlier in writers.get(buffer, ())}
        found.append(before.union(*(readers.get(buffer, ()) for buffer in overwritten)))
        for buffer in reads:
            readers.setdefault(buffer, []).append(at)
        for buffer in writes:
            writers[buffer], readers[buffer] = [at], []
    return found


def assign_streams(stages: Sequence[tuple[Sequence[Use], Mapping[Buffer, tuple[int, int]]]]) -> list[Turn]:
    """Each stage has its kernels' uses and its buffers' spans, and begins when those before it are over.

    A kernel follows one that it depends on if it can. Otherwise it takes the stream that has been idle longest.
    """
    dependencies: list[Collection[int]] = []
    ends: set[int] = set()
    for stage in stages:
        start, found = len(dependencies), _dependencies(*stage)
        dependencies += [[start + earlier for earlier in before] or ends for before in found]
        ends = {start + at for at in set(range(len(found))).difference(*found)} or ends
    # For each kernel, the last of each stream that is over when it is. The row past the end is for an empty stream.
    over = np.full((len(dependencies) + 1, _STREAMS), -1)
    tails = [-1] * _STREAMS
    turns: list[Turn] = []
    for at, before in enumerate(dependencies):
        needed = over[[-1, *before]].max(axis=0).tolist()
        following = [stream for stream in range(_STREAMS) if 0 <= tails[stream] == needed[stream]]
        stream = max(following, key=tails.__getitem__) if following else tails.index(min(tails))
        known, waits = over[tails[stream]], []
        for last in sorted(needed, reverse=True):
            if last >= 0 and known[turns[last].stream] < last:
                waits.append(last)
                known = np.maximum(known, over[last])
        over[at] = known
        over[at, stream] = tails[stream] = at
        turns.append(Turn(stream, waits))
    return turns
