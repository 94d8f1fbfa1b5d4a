"""A plan's launches as calls of compiled kernels, for eager mode and for graphs."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from .. import memory
from ..dtypes import DType
from ..ir.graph import Value
from ..ir.symbolic import Size, Sym, freeze, substitute
from ..plan.plan import Launch
from ..plan.views import Buffer, chunks
from ..schedule import arena
from .cublas import ALIGNMENT
from .handles import LoadedKernel, Stream
from .kernels.loops import HeaderNumber
from .kernels.products import by_cublas
from .machine import THREADS, Gpu
from .source import CudaKernel, Word

# Buffers that have died keep their memory for a while, since a kernel that reuses it has to wait for their readers.
_MOST_RESTING, _MOST_RESTING_BYTES = 256, 24 << 20


class CompiledCudaKernel(NamedTuple):
    """`writes` has a flag for each view. `sizes` are those that the launch passes at run time."""

    function: LoadedKernel | None  # None for a product by cuBLAS
    may_fault: bool
    writes: Sequence[bool]
    sizes: Sequence[Size | HeaderNumber] = ()


def _split_sizes(launch: Launch, exact: bool) -> tuple[tuple[int | Word, ...], list[Size | HeaderNumber]]:
    """The sizes as the kernel's code has them, and those that it takes at run time."""
    fixed: list[int | Word] = []
    passed: dict[Hashable, Size | HeaderNumber] = {}
    places: dict[Hashable, Word] = {}
    for at, size in enumerate((launch.units, *launch.sizes)):
        if exact and type(size) not in (Sym, HeaderNumber):
            fixed.append(int(size))
        else:
            key = freeze(size) if exact else at
            passed[key] = size
            fixed.append(places.setdefault(key, Word(len(places))))
    return tuple(fixed), list(passed.values())


def compile_kernels(gpu: Gpu, launches: Sequence[Launch], exact: bool) -> dict[Launch, CompiledCudaKernel]:
    """With `exact`, sizes are fixed in the code. The kernels that are new are compiled together."""
    found, keys, written = {}, {}, {}
    with gpu.lock:
        for launch in launches:
            if launch.generator is by_cublas:
                found[launch] = CompiledCudaKernel(None, False, (True, False, False, True), launch.sizes)
                continue
            fixed, passed = _split_sizes(launch, exact)
            key = launch.generator, launch.options, fixed
            keys[launch] = key, passed
            if key not in gpu.kernels and key not in written:
                launch.generator(kernel := CudaKernel(fixed), *launch.options)
                written[key] = kernel, *kernel.finish()
        if written:
            functions = gpu.load({name: definition for _, name, definition in written.values()})
            for key, (kernel, name, _) in written.items():
                gpu.kernels[key] = CompiledCudaKernel(functions[name], kernel.may_fault, kernel.writes)
    return found | {launch: gpu.kernels[key]._replace(sizes=passed) for launch, (key, passed) in keys.items()}


class BoundLaunch(NamedTuple):
    """A launch with all its sizes known. Each of `places` is a slot and an offset in bytes."""

    launch: Launch
    function: LoadedKernel | None
    blocks: int
    places: list[tuple[int, int]]
    sizes: list[int]


class BoundPlan(NamedTuple):
    """The calls for one choice of the symbolic sizes. `spans` are the bytes of the workspace that each buffer has."""

    calls: list[BoundLaunch]
    spans: dict[Buffer, tuple[int, int]]
    size: int


class Launches:
    """`slots` number the buffers that the caller brings, from 1. Slot 0 is the workspace, which has all the others.

    `numbers` gives the place of each `HeaderNumber` in the header, by its frozen form.
    """

    def __init__(
        self,
        launches: Sequence[Launch],
        kernels: Mapping[Launch, CompiledCudaKernel],
        slots: Mapping[Buffer, int],
        numbers: Mapping[Hashable, int] | None = None,
    ) -> None:
        self._launches, self._kernels, self._slots, self._numbers = launches, kernels, slots, numbers or {}
        self._last_uses = {v.buffer: one for one in launches for v in one.views if v.buffer not in slots}
        self.may_fault = any(kernels[launch].may_fault for launch in launches)

    def _lay_out(self, known: Mapping[Value, int]) -> tuple[dict[Buffer, tuple[int, int]], int]:
        # The shelf aligns less strictly, so it is given each buffer at a smaller scale.
        shelf, scale = arena.Shelf(), ALIGNMENT // memory.ALIGNMENT
        sizes: dict[Buffer, int] = {}
        resting: deque[Buffer] = deque()
        resting_bytes = 0
        for launch in self._launches:
            own = dict.fromkeys(view.buffer for view in launch.views if view.buffer in self._last_uses)
            for buffer in own:
                if buffer not in sizes:
                    elements = max(substitute(buffer.size, known), 0)
                    sizes[buffer] = elements * buffer.dtype.itemsize
                    shelf.place(buffer, chunks(elements, scale), launch, ())
            for buffer in own:
                if self._last_uses[buffer] is launch:
                    resting.append(buffer)
                    resting_bytes += sizes[buffer]
            while len(resting) > _MOST_RESTING or resting_bytes > _MOST_RESTING_BYTES:
                shelf.free(oldest := resting.popleft())
                resting_bytes -= sizes[oldest]
        for buffer in resting:
            shelf.free(buffer)
        offsets, size = shelf.arranged()
        starts = {buffer: offset * scale for buffer, offset in offsets.items()}
        return {b: (start, start + sizes[b]) for b, start in starts.items()}, size * scale

    def bind(self, known: Mapping[Value, int]) -> BoundPlan:
        spans, size = self._lay_out(known)
        calls = []
        for launch in self._launches:
            kernel, units = self._kernels[launch], substitute(launch.units, known)
            if units <= 0:  # CuPy would launch one block for a grid of none
                continue
            places = []
            for view in launch.views:
                slot = self._slots.get(view.buffer, 0)
                offset = substitute(view.offset, known) * view.dtype.itemsize
                places.append((slot, offset if slot else spans[view.buffer][0] + offset))
            sizes = [
                self._numbers[freeze(n)] if type(n) is HeaderNumber else substitute(n, known)
                for n in kernel.sizes
            ]
            calls.append(BoundLaunch(launch, kernel.function, chunks(units, THREADS), places, sizes))
        return BoundPlan(calls, spans, size)


def enqueue(
    gpu: Gpu, call: BoundLaunch, bases: Sequence[int], header: int, fault: int, stream: Stream
) -> None:
    """`bases` has an address for each slot, and `fault` is that of the word to set on a fault."""
    addresses = [bases[slot] + offset for slot, offset in call.places]
    if call.function is not None:
        return gpu.launch(call.function, call.blocks, [header, fault, *addresses, *call.sizes], stream)
    dtype: DType = call.launch.options[0]
    with gpu.lock:
        gpu.blas.multiply(dtype, call.sizes, addresses, stream)
