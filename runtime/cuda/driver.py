"""The processor's driver, steering a GPU: the same control flow, numbers, lists and boxes, round replays.

A box's header stays on the host, and owns memory from CuPy's pool. That may be given out again while work on it is
still queued, since whatever comes next goes to the same stream.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from ..cpu import compiler
from ..cpu.assembly import Lanes, Pointer
from ..cpu.driver import Driver
from ..cpu.support import support
from ..cpu.table import KernelTable
from ..dtypes import bool_, int64
from ..fusion.arena import Layout
from ..fusion.blocks import Step
from ..fusion.plan import Launch
from ..fusion.views import Buffer, View
from .machine import Gpu

_CALLBACKS = ("call_python", "box_fill", "box_address")


@functools.cache
def symbols() -> dict[str, int]:
    """What a driver links."""
    library = compiler.load(resources.files(__package__).joinpath("callbacks.ll").read_text(), _CALLBACKS, {})
    compiler.immortal(library)
    return support().symbols | {name: library[name] for name in _CALLBACKS}


class GpuDriver(Driver):
    """It takes the words and the `function_table()`.

    After its own `word_count` words come the addresses of the workspace and of the `external` buffers. One of those is
    `fault`, in the host's memory.
    """

    def __init__(
        self, gpu: Gpu, layout: Layout, external: list[Buffer], word_count: int, fault: Buffer
    ) -> None:
        self._gpu, self._word_count, self._fault = gpu, word_count, fault
        self.functions: dict[Callable[..., Any], int] = {}  # that it calls, with their places in the table
        self.waits = self._may_fault = False
        self._synchronize = lambda: gpu.stream().synchronize()
        super().__init__(layout, external, KernelTable())

    def function_table(self) -> np.ndarray:
        """It is valid as long as `functions` lives."""
        return np.array([id(function) for function in self.functions], np.int64)

    def _find_memory(self) -> tuple[Lanes, Pointer]:
        return (self.words + self._word_count).load(), self.words + (self._word_count + 1)

    def _function(self, function: Callable[..., Any]) -> Lanes:
        return (
            self._at((self.args + 1).load()) + self.functions.setdefault(function, len(self.functions))
        ).load()

    def _call(self, function: Callable[..., Any], *numbers: Lanes) -> None:
        padded = map(self.index, [len(numbers), *numbers, *[0] * (3 - len(numbers))])
        self._leave_if(~self.call("call_python", [self._function(function), *padded], bool_), "interrupted")

    def _new_data(self, size: Lanes) -> Lanes:
        self._leave_if((size < 0) | (size > 1 << 48), "exhausted")
        box = self._new_box(self.index(0))
        is_filled = self.call("box_fill", [box, self._function(self._gpu.allocate), size], bool_)
        with self.when(~is_filled):
            self.invoke("box_release", [self.heap, box])
        self._leave_if(~is_filled, "interrupted")
        return box

    def _data(self, box: Lanes) -> Lanes:
        return self.call("box_address", [box], int64)

    def _copy(self, target: Lanes, source: Lanes, size: Lanes) -> None:
        with self.when(size > 0):
            self._call(self._gpu.copy, target, source, size)

    def _launch(self, launch: Launch) -> None:
        (replay,) = launch.options
        self._may_fault |= replay.may_fault
        self._put_args([self._size(size) for size in launch.sizes], launch.views)
        self._call(replay.run, self.value(f"ptrtoint {self.call_args} to i64", int64))

    def _wait(self) -> None:
        self.waits = True
        self._call(self._synchronize)
        self.fault(self._at(self._address(self._fault)).load().differs(0))

    def _item(self, step: Step, view: View) -> Lanes:
        self._wait()
        return super()._item(step, view)

    def _finish(self) -> None:
        if self._may_fault:
            self._wait()
