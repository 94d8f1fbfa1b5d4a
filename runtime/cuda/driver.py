"""The CPU's driver, steering a GPU: the same control flow, numbers, lists and boxes, round replays.

It queues the segments that it meets, and hands them to a `Player` when it needs their work, or has enough.

A box's header stays on the host, and owns memory from CuPy's pool. The queue holds the boxes that it uses. After
that the memory may be given out again at once, since whatever comes next goes to the same stream.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from importlib import resources

import numpy as np

from ..cpu import compiler
from ..cpu.assembly import Lanes, Pointer
from ..cpu.driver import OWNED_BOX, PLAIN_WORD, Driver
from ..cpu.support import support
from ..cpu.table import KernelTable
from ..dtypes import bool_, int64
from ..plan.plan import Launch
from ..plan.views import Buffer, View, chunks
from ..schedule.arena import Layout
from ..schedule.blocks import InstructionStep
from ..schedule.library_calls import Callback
from .machine import Gpu
from .replay import Player
from .scheduler import cupy_call
from .segments import COPYING
from .writes import copy_listed

_CALLBACKS = ("call_python", "box_fill", "box_address", "flush")
_MOST_QUEUED_WORDS, _MOST_COPIES = 256, 1024
# One box that lives on keeps its whole slab, so a call has only so many.
_SLAB_BYTES, _MOST_SLABS, _MOST_PART_BYTES, _PART_ALIGNMENT = 128 << 10, 16, 16 << 10, 256
# A segment with this many kernels, or with a box this large, is handed over at once.
_MANY_KERNELS, _LARGE_BOX_BYTES = 32, 1 << 20


@functools.cache
def symbols() -> dict[str, int]:
    """What a driver links."""
    library = compiler.load(
        resources.files(__package__).joinpath("callbacks.ll").read_text(), _CALLBACKS, support().symbols
    )
    compiler.immortal(library)
    return support().symbols | {name: library[name] for name in _CALLBACKS}


def _answer(callback: Callback, address: int) -> None:
    """Leaves what the callback gives in the word before its own."""
    ctypes.c_int64.from_address(address).value = callback(address + 8)


class CudaDriver(Driver):
    """It takes the words and the `function_table()`.

    After its own `word_count` words come the addresses of the workspace and of the `external` buffers. One of those is
    `fault`, in the host's memory.
    """

    def __init__(
        self,
        gpu: Gpu,
        layout: Layout,
        external: list[Buffer],
        word_count: int,
        fault: Buffer,
        most_header_words: int,
    ) -> None:
        self._gpu, self._word_count, self._fault = gpu, word_count, fault
        self.functions: dict[Callable[..., object], int] = {}  # that it calls, with their places in the table
        self.waits = self._may_fault = False
        self._synchronize = lambda: gpu.stream().synchronize()
        self._player = Player(gpu)
        super().__init__(layout, external, KernelTable())
        # The queue has the segments' headers, their key and their boxes. `_counts` are how much of each.
        self._counts = self.stack(int64, 3)
        self._queue = [self.stack(int64, _MOST_QUEUED_WORDS + most_header_words + 1) for _ in range(3)]
        self._slab = self.stack(int64, 1)  # the last one
        self._slab_bytes = self.stack(int64, 1)  # used so far, in all of them
        self._copy_count = self.stack(int64, 1)
        for word in (self._slab, self._slab_bytes, self._copy_count, *(self._counts + at for at in range(3))):
            word.store(self.index(0))

    def function_table(self) -> np.ndarray:
        """It is valid as long as `functions` lives."""
        return np.array([id(function) for function in self.functions], np.int64)

    def _find_memory(self) -> tuple[Lanes, Pointer]:
        return (self.words + self._word_count).load(), self.words + (self._word_count + 1)

    def _function(self, function: Callable[..., object]) -> Lanes:
        return (
            self._at((self.args + 1).load()) + self.functions.setdefault(function, len(self.functions))
        ).load()

    def _call(self, function: Callable[..., object], *numbers: Lanes) -> None:
        padded = [self.index(len(numbers)), *numbers, *[self.index(0)] * (3 - len(numbers))]
        self._leave_if(~self.call("call_python", [self._function(function), *padded], bool_), "interrupted")

    def _allocate_box(self, size: Lanes) -> Lanes:
        self._leave_if((size < 0) | (size > 1 << 48), "exhausted")
        box = self._new_box(self.index(0))
        is_filled = self.call("box_fill", [box, self._function(self._gpu.allocate), size], bool_)
        with self.when(~is_filled):
            self.invoke("box_release", [self.heap, box])
        self._leave_if(~is_filled, "interrupted")
        return box

    def _new_data(self, size: Lanes) -> Lanes:
        """Asking the pool takes microseconds, so a call's first small boxes are parts of slabs, which they own."""
        used = self._slab_bytes.load()
        is_part = (size >= 0) & (size <= _MOST_PART_BYTES) & (used < _MOST_SLABS * _SLAB_BYTES)
        with self.when(~is_part, [self.index(0)]) as whole:
            whole.values = [self._allocate_box(size)]
        with self.when(is_part, whole.values) as part:
            taken, left = chunks(size + 1, _PART_ALIGNMENT) * _PART_ALIGNMENT, (0 - used) & (_SLAB_BYTES - 1)
            with self.when(left < taken, [used]) as start:
                self._replace(self._slab, self._allocate_box(self.index(_SLAB_BYTES)))
                start.values = [used + left]
            self._slab_bytes.store(start.values[0] + taken)
            box, slab = self._new_box(self.index(0)), self._slab.load()
            self._field(box, OWNED_BOX).store(self._retain(slab))
            self._field(box, PLAIN_WORD).store(self._data(slab) + (start.values[0] & (_SLAB_BYTES - 1)))
            part.values = [box]
        return part.values[0]

    def _data(self, box: Lanes) -> Lanes:
        return self.call("box_address", [box], int64)

    @functools.cached_property
    def _copies(self) -> Pointer:
        """The target, the source and the bytes of each copy that an instruction has asked for."""
        return self.stack(int64, 3 * _MOST_COPIES)

    def _copy(self, target: Lanes, source: Lanes, size: Lanes) -> None:
        count = self._copy_count.load()
        for at, word in enumerate((target, source, size)):
            (self._copies + (count * 3 + at)).store(word)
        self._copy_count.store(count + 1)
        with self.when(count.equals(_MOST_COPIES - 1)):
            self._send_copies()

    def _send_copies(self) -> None:
        count = self._copy_count.load()
        self._copy_count.store(self.index(0))
        self._call(copy_listed, self._address_of(self._copies), count)

    def _address_of(self, words: Pointer) -> Lanes:
        return self.value(f"ptrtoint {words} to i64", int64)

    def _instruction(self, step: InstructionStep) -> None:
        """Its copies are one launch, which follows the queue. That would also count as a reader of its boxes."""
        if step.node.op not in COPYING:
            return super()._instruction(step)
        self._flush()
        super()._instruction(step)
        with self.when(self._copy_count.load() > 0):
            self._send_copies()

    def _launch(self, launch: Launch) -> None:
        if launch.generator is cupy_call:
            return self._call_library(launch)
        (segment,) = launch.options
        self._may_fault |= segment.may_fault
        header = self._launch_words([self._size(size) for size in launch.sizes], launch.views)
        key = [self.index(len(self._player.segments)), *header[: len(segment.atoms)]]
        self._player.segments.append(segment)
        boxes = dict.fromkeys(view.buffer for view in launch.views if view.buffer in self.layout.boxed)
        entries = header, key, [self._retain(self._read(box)) for box in boxes]
        for at, (queue, words) in enumerate(zip(self._queue, entries)):
            count = (self._counts + at).load()
            for place, word in enumerate(words):
                (queue + (count + place)).store(word)
            (self._counts + at).store(count + len(words))
        if len(launch.parts) >= _MANY_KERNELS:
            return self._flush()
        is_full = self._counts.load() + (self._counts + 1).load() >= _MOST_QUEUED_WORDS
        for box in boxes:
            is_full = is_full | (self._bytes(box) >= _LARGE_BOX_BYTES)
        with self.when(is_full):
            self._flush()

    def _call_library(self, launch: Launch) -> None:
        """The call queues its own work on the stream, behind the segments before it."""
        (callback,) = launch.options
        if callback.finds_sizes:
            self._wait()
        words = self._launch_words([self._size(size) for size in launch.sizes], launch.views)
        self._most_args = max(self._most_args, 1 + len(words))
        for at, word in enumerate(words, 1):
            (self.call_args + at).store(word)
        self._flush()
        self._call(functools.partial(_answer, callback), self._address_of(self.call_args))
        self.fault(self.call_args.load().equals(0))

    def _empty_queue(self, function: Lanes) -> Lanes:
        return self.call("flush", [function, self.heap, self._counts, *self._queue], bool_)

    def _flush(self) -> None:
        self._leave_if(~self._empty_queue(self._function(self._player.play)), "interrupted")

    def _clean_up(self) -> None:
        self._empty_queue(self.index(0))
        self.invoke("box_release", [self.heap, self._slab.load()])
        super()._clean_up()

    def _wait(self) -> None:
        self.waits = True
        self._flush()
        self._call(self._synchronize)
        self.fault(self._at(self._address(self._fault)).load().differs(0))

    def _item(self, step: InstructionStep, view: View) -> Lanes:
        self._wait()
        return super()._item(step, view)

    def _finish(self) -> None:
        self._flush()
        if self._may_fault:
            self._wait()
