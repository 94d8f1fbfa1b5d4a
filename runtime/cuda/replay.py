"""A run of launches that replays as one CUDA graph, wherever its operands and results lie.

A CUDA graph has its kernels' arguments built in. So the run's own buffers are in the stream's scratch, which stays
where it is, and the addresses of all others go to a header there, from which the kernels read them.
"""

from __future__ import annotations

import ctypes
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..fusion.plan import Launch
from ..fusion.views import Buffer, View
from ..ir.symbolic import Sym, atoms_in, freeze
from .kernels.loops import Number, as_word
from .lanes import Use, assign_lanes
from .launches import Binding, Compiled, Launches, enqueue
from .machine import Gpu

_MOST_BINDINGS = 256


def _indirect(word: int) -> int:
    """The address that stands for the one in this word of the header; see `located` in prelude.cuh."""
    return (word << 44) - (1 << 63)


@dataclass
class _Recording:
    binding: Binding
    is_due: bool  # sizes that may never come again are not worth recording
    graph: Any = None
    address: int = 0  # of the scratch that it was recorded for


class Replay:
    """Its header has the values of `sizes`, and then the addresses of `views`. `run` takes that of the header.

    The buffers in `own` are used by nothing else. `fault` is the word that a kernel sets on a fault.
    """

    def __init__(
        self,
        gpu: Gpu,
        launches: Sequence[Launch],
        kernels: Mapping[Launch, Compiled],
        own: set[Buffer],
        fault: View,
    ) -> None:
        self._gpu = gpu
        self.views: list[View] = []
        starts: dict[Any, Buffer] = {}  # each stands for a buffer from some offset on

        def relative(view: View) -> View:
            if view.buffer in own:
                return view
            offset = (
                view.offset if type(view.offset) is Sym else 0
            )  # in a loop it changes, and the graph must not
            key = view.buffer, freeze(offset)
            if key not in starts:
                starts[key] = Buffer(0, view.dtype)
                self.views.append(View(view.buffer, (), (), offset))
            return replace(view, buffer=starts[key], offset=0 if type(offset) is Sym else view.offset)

        moved = {replace(one, views=[relative(view) for view in one.views]): one for one in launches}
        self._uses = {new: _use(old, kernels[old]) for new, old in moved.items()}
        self.may_fault = any(kernels[launch].may_fault for launch in launches)
        if self.may_fault:
            relative(fault)

        passed = [size for launch in launches for size in (launch.units, *kernels[launch].sizes)]
        numbers = {freeze(size): size for size in passed if type(size) is Number}
        extents = [(view.offset, view.buffer.size) for one in moved for view in one.views]
        self._atoms = list(dict.fromkeys(atoms_in([*(n for n in passed if type(n) is Sym), *extents])))
        self._numbers = list(enumerate(numbers.values(), len(self._atoms)))
        self.sizes = [*map(Sym.of, self._atoms), *(number.value for number in numbers.values())]
        self._bases = [_indirect(len(self.sizes) + at) for at in range(len(self.views))]
        self._header_bytes = 8 * (len(self.sizes) + len(self.views))
        self._launches = Launches(
            list(moved),
            {new: kernels[old] for new, old in moved.items()},
            {buffer: slot for slot, buffer in enumerate(starts.values(), 1)},
            {key: at for at, key in enumerate(numbers, len(self._atoms))},
            self._header_bytes,
        )
        self._recordings: dict[tuple[int, ...], _Recording] = {}
        self._can_record = True

    def run(self, header: int) -> None:
        gpu = self._gpu
        sizes = tuple((ctypes.c_int64 * len(self._atoms)).from_address(header)) if self._atoms else ()
        for at, (value, dtype) in self._numbers:
            word = (ctypes.c_double if value.kind is float else ctypes.c_int64).from_address(header + 8 * at)
            ctypes.c_int64.from_buffer(word).value = as_word(word.value, dtype)
        with gpu.lock:
            recording, stream = self._recordings.get(sizes) or self._bind(sizes), gpu.stream()
            scratch = gpu.take_scratch(stream, recording.binding.size)
            try:
                gpu.send(scratch.address, header, self._header_bytes, stream)
                if recording.address == scratch.address or self._record(recording, scratch.address):
                    recording.graph.launch(stream)
                else:
                    self._launch_one_by_one(recording.binding, scratch.address, stream)
            finally:
                gpu.give_back(scratch)

    def _bind(self, sizes: tuple[int, ...]) -> _Recording:
        if len(self._recordings) >= _MOST_BINDINGS:
            self._recordings.clear()
        binding = self._launches.bind(dict(zip(self._atoms, sizes)))
        recording = self._recordings[sizes] = _Recording(binding, is_due=not sizes)
        return recording

    def _addresses(self, scratch: int) -> tuple[list[int], int]:
        return [scratch, *self._bases], self._bases[-1] if self.may_fault else 0

    def _launch_one_by_one(self, binding: Binding, scratch: int, stream: Any) -> None:
        bases, fault = self._addresses(scratch)
        for call in binding.calls:
            enqueue(self._gpu, call, bases, fault, stream)

    def _record(self, recording: _Recording, scratch: int) -> bool:
        """Whether there is a graph now."""
        is_due, recording.is_due = recording.is_due, True
        calls, (bases, fault) = recording.binding.calls, self._addresses(scratch)
        if not (is_due and calls and self._can_record):
            return False
        turns = assign_lanes([self._uses[call.launch] for call in calls], recording.binding.spans)
        awaited = {earlier for turn in turns for earlier in turn.waits}

        def enqueue_all(streams: list[Any]) -> None:
            events: dict[int, Any] = {}
            for at, (call, (lane, waits)) in enumerate(zip(calls, turns)):
                for earlier in waits:
                    streams[lane].wait_event(events[earlier])
                enqueue(self._gpu, call, bases, fault, streams[lane])
                if at in awaited:
                    events[at] = streams[lane].record()

        try:
            graph = self._gpu.record(1 + max(turn.lane for turn in turns), enqueue_all)
        except RuntimeError as error:  # if a launch itself is at fault, it fails again
            self._can_record = False
            warnings.warn(
                f"No CUDA graph could be recorded, so kernels launch one by one: {error}", stacklevel=1
            )
            return False
        recording.graph, recording.address = graph, scratch
        return True


def _use(launch: Launch, kernel: Compiled) -> Use:
    pairs = list(zip(launch.views, kernel.writes, strict=True))
    return Use(
        [v.buffer for v, written in pairs if not written], [v.buffer for v, written in pairs if written]
    )
