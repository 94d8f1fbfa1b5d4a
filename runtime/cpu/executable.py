"""A graph compiled to machine code, callable on NumPy arrays, numbers and `Handle`s."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..fusion.arena import lay_out
from ..fusion.plan import Launch
from ..fusion.schedule import Block, Scheduler, Step
from ..ir.graph import Region, Value
from ..ir.symbolic import substitute
from ..ir.types import ScalarType, TensorType
from . import compiler
from .backend import Processor
from .bands import Bander
from .direct import Fault
from .driver import Driver
from .memory import ALIGNMENT, allocator
from .support import GRAIN, OUT_OF_MEMORY, header, support
from .table import KernelTable
from .target import host

_WORD_FORMATS = {int: "q", bool: "q", float: "d"}
_idle_workspaces: list[np.ndarray] = []  # shared by all graphs, and taken for the length of a call


class Handle:
    """Owns a reference to a native list or cell."""

    __slots__ = ("address", "_release")

    def __init__(self, address: int) -> None:
        self.address, self._release = address, support().release

    def __del__(self) -> None:
        self._release(self.address)


def _new_workspace(size: int) -> np.ndarray:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


def _is_brief(block: Block) -> bool:
    """Whether running it takes less time than handing the GIL over would."""
    work = [step.work for step in block.steps if type(step) is Launch]
    nested = any(type(step) is Step and step.blocks for step in block.steps)
    return not nested and all(type(cycles) is int for cycles in work) and sum(work) + 20 * len(work) < GRAIN


class Executable:
    """Raises `Fault` where eager mode would raise, and where a number leaves int64."""

    def __init__(self, graph: Region) -> None:
        self._params = graph.params
        given = set(graph.params)
        sizes = dict.fromkeys(size for value in graph.results for size in value.sizes() if size not in given)
        whole = Region(graph.params)
        whole.nodes, whole.results = graph.nodes, [*graph.results, *sizes]
        direct = [type(v.type) is TensorType and given.issuperset(v.sizes()) for v in whole.results]

        scheduler = Scheduler(Processor(host()))
        block = scheduler.run(whole, direct)
        self.graph, self.kernels = graph, KernelTable()
        Bander(scheduler, self.kernels, support().threads).rewrite(block)
        layout = lay_out(block, scheduler.boxed)
        self.workspace_bytes = layout.size
        constants = {buffer: array for buffer, array in scheduler.external.items() if array is not None}
        passed = [place for place in (*block.params, *block.results) if place in scheduler.external]
        driver = Driver(layout, [*passed, *constants, self.kernels.buffer], self.kernels)
        with scheduler.builder.activated():
            source = driver.write(block)
        constants[self.kernels.buffer] = self.kernels.finish()
        self._library = compiler.load(source, ["driver"], support().symbols, level=0)
        arrays = 2 + len(passed) + len(constants)
        self._header = header(self._library["driver"], 1, 0 if _is_brief(block) else GRAIN, [], [0] * arrays)
        self._constants, self._launch = list(constants.values()), support().launch

        self._tensors = [at for at, value in enumerate(graph.params) if type(value.type) is TensorType]
        self._words_in = [at for at, value in enumerate(graph.params) if type(value.type) is not TensorType]
        self._direct = [value for value, is_direct in zip(whole.results, direct) if is_direct]
        self._words_out = [value for value, is_direct in zip(whole.results, direct) if not is_direct]
        self._boxed = [at for at, value in enumerate(self._words_out) if type(value.type) is TensorType]
        gathered = sorted(range(len(direct)), key=lambda at: not direct[at])
        self._order = sorted(range(len(direct)), key=gathered.__getitem__)[: len(graph.results)]
        self._format_in = self._format([graph.params[at] for at in self._words_in])
        self._format_out = self._format(self._words_out)
        fixed = not any(any(value.sizes()) for value in self._direct)
        self._makers = self._allocators({}) if fixed else None
        self._plain = not self._words_in and not self._words_out

    @staticmethod
    def _format(values: list[Value]) -> struct.Struct:
        return struct.Struct("".join(_WORD_FORMATS[getattr(value.type, "kind", int)] for value in values))

    def _allocators(self, numbers: dict[Value, Any]) -> list[Any]:
        shapes = [tuple(max(n, 0) for n in substitute(value.type.shape, numbers)) for value in self._direct]
        return [allocator(shape, value.type.dtype.numpy) for shape, value in zip(shapes, self._direct)]

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        if self._plain:
            assert self._makers is not None
            outputs = [make() for make in self._makers]
            self._run(self._header, args, outputs)
            return outputs
        known = {self._params[at]: args[at] for at in self._words_in}
        words = np.empty(len(known) + len(self._words_out), np.int64)
        try:
            self._format_in.pack_into(
                words.data, 0, *[getattr(word, "address", word) for word in known.values()]
            )
        except struct.error:
            raise Fault from None
        outputs = [make() for make in (self._allocators(known) if self._makers is None else self._makers)]
        self._run(words, [args[at] for at in self._tensors], outputs)
        unpacked = self._format_out.unpack_from(words.data, self._format_in.size)
        others = [
            value.type.kind(word) if type(value.type) is ScalarType else Handle(word)
            for value, word in zip(self._words_out, unpacked)
        ]
        known.update(zip(self._words_out, others))
        for at in self._boxed:  # each into an array of its own, although two may be one box
            kind = self._words_out[at].type
            others[at] = _unboxed(others[at], substitute(kind.shape, known), kind.dtype.numpy)
        outputs += others
        return [outputs[at] for at in self._order]

    def _run(self, words: np.ndarray, inputs: Sequence[np.ndarray], outputs: list[np.ndarray]) -> None:
        inputs = [array if array.flags.c_contiguous else array.copy() for array in inputs]
        if not self.workspace_bytes:
            status = self._launch(self._header, words, words, *inputs, *outputs, *self._constants)
        else:
            try:
                workspace = _idle_workspaces.pop()
            except IndexError:
                workspace = _new_workspace(self.workspace_bytes)
            if len(workspace) < self.workspace_bytes:
                workspace = _new_workspace(self.workspace_bytes)
            status = self._launch(self._header, words, workspace, *inputs, *outputs, *self._constants)
            _idle_workspaces.append(workspace)
        if status == OUT_OF_MEMORY:
            raise MemoryError("a tensor inside a captured graph does not fit in memory")
        if status:
            raise Fault


def _unboxed(box: Handle, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = allocator(shape, dtype)()
    if box.address:
        ctypes.memmove(array.ctypes.data, box.address + ALIGNMENT, array.nbytes)
    return array
