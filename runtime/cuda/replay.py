"""Replays segments as CUDA graphs, wherever their operands and results lie.

A CUDA graph has its kernels' arguments built in. So a segment's own buffers are in the stream's scratch, which stays
where it is, and the addresses of all others go to a header there, from which the kernels read them.

The driver hands over a *trace*: the segments that it has met since it last had to wait. A trace that comes a second
time, such as the turns of a loop's backward pass, becomes one graph. Until then each of its segments replays by itself.
"""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..plan.views import chunks
from .cublas import ALIGNMENT
from .handles import CudaGraph, Stream
from .kernels.loops import as_word
from .launches import BoundLaunch, BoundPlan, enqueue
from .machine import Gpu
from .segments import Segment
from .streams import assign_streams

_MOST_TRACES = 256


def _indirect(word: int) -> int:
    """The address that stands for the one in this word of the header; see `located` in prelude.cuh."""
    return (word << 44) - (1 << 63)


class _TracedSegment(NamedTuple):
    """A segment in a trace. Its header begins at the word `start` of the trace's."""

    segment: Segment
    binding: BoundPlan
    start: int


class _Trace:
    def __init__(self, parts: Sequence[_TracedSegment], is_due: bool) -> None:
        self.parts, self.is_due = parts, is_due
        self.header_bytes = 8 * sum(part.segment.header_words for part in parts)
        self.workspace = chunks(self.header_bytes, ALIGNMENT) * ALIGNMENT
        self.size = self.workspace + max(part.binding.size for part in parts)
        self.numbers = [
            (8 * word, number)
            for segment, _, start in parts
            for word, number in enumerate(segment.numbers, start + len(segment.atoms))
        ]
        self.graph: CudaGraph | None = None
        self.address = 0  # of the scratch that the graph was recorded for

    def calls(self, scratch: int) -> Iterator[tuple[BoundLaunch, list[int], int, int]]:
        """Each with its slots' addresses, its header's and that of the word for faults."""
        for segment, binding, start in self.parts:
            words = range(segment.header_words - len(segment.views), segment.header_words)
            bases = [scratch + self.workspace, *map(_indirect, words)]
            for call in binding.calls:
                yield call, bases, scratch + 8 * start, bases[-1]


class Player:
    """A trace's key has, for each segment, its place in `segments` and the values of its atoms."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.segments: list[Segment] = []
        self._singles: dict[bytes, _Trace] = {}
        self._traces: dict[bytes, _Trace] = {}
        self._can_record = True

    def play(self, header: int, key: int, key_bytes: int) -> None:
        """Takes addresses in the driver's memory."""
        name = ctypes.string_at(key, key_bytes)
        with self._gpu.lock:
            trace = self._singles.get(name) or self._traces.get(name)
            if trace is not None:
                return self._run(trace, header)
            singles, parts, start = list(self._split(name)), [], 0
            for single in singles:
                self._run(single, header + 8 * start)
                parts.append(single.parts[0]._replace(start=start))
                start += single.header_bytes // 8
            if len(parts) > 1:
                _remember(self._traces, name, _Trace(parts, is_due=True))

    def _split(self, name: bytes) -> Iterator[_Trace]:
        words, at = memoryview(name).cast("q"), 0
        while at < len(words):
            segment = self.segments[words[at]]
            own = words[at : at + 1 + len(segment.atoms)]
            at += len(own)
            if (single := self._singles.get(own.tobytes())) is None:
                binding = segment.launches.bind(dict(zip(segment.atoms, own[1:])))
                # Sizes that may never come again are not worth recording.
                single = _Trace([_TracedSegment(segment, binding, 0)], is_due=not segment.atoms)
                _remember(self._singles, own.tobytes(), single, len(self.segments))
            yield single

    def _run(self, trace: _Trace, header: int) -> None:
        gpu = self._gpu
        for offset, (value, dtype) in trace.numbers:
            word = (ctypes.c_double if value.kind is float else ctypes.c_int64).from_address(header + offset)
            ctypes.c_int64.from_address(header + offset).value = as_word(word.value, dtype)
        stream = gpu.stream()
        scratch = gpu.take_scratch(stream, trace.size)
        try:
            gpu.send(scratch.address, header, trace.header_bytes, stream)
            if trace.address == scratch.address or self._record(trace, scratch.address):
                assert trace.graph is not None
                trace.graph.launch(stream)
            else:
                for call in trace.calls(scratch.address):
                    enqueue(gpu, *call, stream)
        finally:
            gpu.give_back(scratch)

    def _record(self, trace: _Trace, scratch: int) -> bool:
        """Whether there is a graph now."""
        is_due, trace.is_due = trace.is_due, True
        if not (is_due and self._can_record):
            return False
        stages = [
            ([s.uses[call.launch] for call in binding.calls], binding.spans) for s, binding, _ in trace.parts
        ]
        if not (turns := assign_streams(stages)):
            return False
        awaited = {earlier for turn in turns for earlier in turn.waits}

        def enqueue_all(streams: list[Stream]) -> None:
            events: dict[int, object] = {}
            for at, (call, (number, waits)) in enumerate(zip(trace.calls(scratch), turns)):
                for earlier in waits:
                    streams[number].wait_event(events[earlier])
                enqueue(self._gpu, *call, streams[number])
                if at in awaited:
                    events[at] = streams[number].record()

        try:
            graph = self._gpu.record(1 + max(turn.stream for turn in turns), enqueue_all)
        except RuntimeError as error:  # if a launch itself is at fault, it fails again
            self._can_record = False
            warnings.warn(
                f"No CUDA graph could be recorded, so kernels launch one by one: {error}", stacklevel=1
            )
            return False
        trace.graph, trace.address = graph, scratch
        return True


def _remember(traces: dict[bytes, _Trace], name: bytes, trace: _Trace, spare: int = 0) -> None:
    if len(traces) >= _MOST_TRACES + spare:
        traces.clear()
    traces[name] = trace
