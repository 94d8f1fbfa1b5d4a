"""A plan's launches, compiled and ready to run on any arrays. Eager mode and graphs both run through here.

Each run takes its results and its workspace fresh from CuPy's pool, so a result owns its memory. A CUDA graph
has its addresses built in; one is recorded when a run meets addresses that an earlier one had, which the pool
makes usual in a loop.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..cpu.direct import Fault
from ..dtypes import DType, int64
from ..fusion import arena
from ..fusion.plan import Launch
from ..fusion.views import Buffer, chunks
from ..ir.graph import Value
from ..ir.symbolic import Size, Sym, atoms_in, freeze, substitute
from .kernels.loops import as_word
from .kernels.products import CUBLAS
from .machine import ALIGNMENT, THREADS, Gpu
from .source import Kernel, Word

_HEADER_WORDS = 32  # that one launch writes
_MOST_BINDINGS, _MOST_GRAPHS, _MOST_SEEN = 256, 64, 256
_MISSES_PER_GRAPH = (
    16  # before all are dropped for new ones, so that recording stays a small part of the time
)
_LEAST_GRAPH = 3  # launches; fewer cost no more than a graph's one
_WORD = np.dtype(np.int64)


class Compiled(NamedTuple):
    function: Any
    may_fault: bool
    reads_header: bool


def _write_header(k: Kernel) -> None:
    k.skip_surplus_threads()
    for at, word in enumerate(k.sizes):
        k.header()[at] = k.index(word)


_HEADER_KEY = _write_header, (), (1, *map(Word, range(_HEADER_WORDS)))


def _compiled(gpu: Gpu, keys: Sequence[Any]) -> list[Compiled]:
    """The kernel for each `(generator, options, fixed sizes)`. The new ones are compiled together."""
    written = {}
    for key in keys:
        if key not in gpu.kernels and key not in written:
            generator, options, fixed = key
            generator(kernel := Kernel(fixed), *options)
            written[key] = kernel, *kernel.finish()
    if written:
        functions = gpu.load({name: definition for _, name, definition in written.values()})
        for key, (kernel, name, _) in written.items():
            gpu.kernels[key] = Compiled(functions[name], kernel.may_fault, kernel.reads_header)
    return [gpu.kernels[key] for key in keys]


def _split_sizes(launch: Launch, exact: bool) -> tuple[tuple[int | Word, ...], list[Size]]:
    """The sizes as the kernel's code has them, and those that it takes at run time."""
    fixed: list[int | Word] = []
    passed: dict[Any, Size] = {}
    places: dict[Any, Word] = {}
    for at, size in enumerate((launch.units, *launch.sizes)):
        if exact and type(size) is not Sym:
            fixed.append(int(size))
        else:
            key = freeze(size) if exact else at
            passed[key] = size
            fixed.append(places.setdefault(key, Word(len(places))))
    return tuple(fixed), list(passed.values())


class _Call(NamedTuple):
    """A launch with all its sizes known. Each of `places` is a buffer's slot and an offset in bytes."""

    function: Any  # None for a product by cuBLAS
    dtype: DType | None
    blocks: int
    places: list[tuple[int, int]]
    sizes: list[int]


class _Binding:
    """The launches for one choice of the symbolic sizes. Slot 0 is the workspace, which begins with the header."""

    def __init__(self, calls: list[_Call], workspace_bytes: int) -> None:
        self.calls, self.workspace_bytes = calls, workspace_bytes
        self.uses_blas = any(call.function is None for call in calls)


class Launches:
    """`given` are the buffers that the caller brings, in order. With `exact`, sizes are fixed in the code."""

    def __init__(
        self,
        gpu: Gpu,
        launches: Sequence[Launch],
        given: Sequence[Buffer],
        numbers: Sequence[tuple[Sym, DType]] = (),
        exact: bool = False,
    ) -> None:
        self._gpu, self._launches, self._numbers = gpu, launches, numbers
        self._slots = {buffer: slot for slot, buffer in enumerate(given, 1)}
        self._passed: dict[Launch, Sequence[Size]] = {launch: launch.sizes for launch in launches}
        keys = {}
        for launch in launches:
            if launch.generator is not CUBLAS:
                fixed, self._passed[launch] = _split_sizes(launch, exact)
                keys[launch] = launch.generator, launch.options, fixed
        with gpu.lock:
            self._header, *kernels = _compiled(gpu, [_HEADER_KEY, *keys.values()])
        self._functions = {launch: kernel.function for launch, kernel in zip(keys, kernels)}
        self._may_fault = any(kernel.may_fault for kernel in kernels)
        needs_header = self._may_fault or any(kernel.reads_header for kernel in kernels)
        self._header_words = chunks(1 + len(numbers), _HEADER_WORDS) * _HEADER_WORDS * needs_header
        sizes = [(one.units, *one.sizes, *[(v.offset, v.buffer.size) for v in one.views]) for one in launches]
        self._atoms = list(dict.fromkeys(atoms_in(tuple(sizes))))
        self._last_uses = {
            v.buffer: one for one in launches for v in one.views if v.buffer not in self._slots
        }
        self._layout: tuple[tuple[int, ...], dict[Buffer, int], int] | None = None
        self._bindings: dict[Any, _Binding] = {}
        self._records = exact and len(launches) >= _LEAST_GRAPH
        self._graphs: dict[Any, Any] = {}
        self._seen: set[Any] = set()
        self._misses = 0

    def _lay_out(self, sizes: tuple[int, ...]) -> tuple[dict[Buffer, int], int]:
        """Where the plan's own buffers, of these sizes, lie in the workspace; and the workspace's size."""
        # The shelf aligns less strictly, so it is given each buffer at a smaller scale.
        shelf, scale, waiting = arena.Shelf(), ALIGNMENT // arena.ALIGNMENT, dict(zip(self._last_uses, sizes))
        for launch in self._launches:
            own = [view.buffer for view in launch.views if view.buffer in self._last_uses]
            for buffer in own:
                if buffer in waiting:
                    shelf.place(buffer, chunks(waiting.pop(buffer), scale), launch, ())
            for buffer in own:
                if self._last_uses[buffer] is launch:
                    shelf.free(buffer)
        (offsets, size), start = shelf.arranged(), chunks(8 * self._header_words, ALIGNMENT) * ALIGNMENT
        return {buffer: start + offset * scale for buffer, offset in offsets.items()}, start + size * scale

    def _bind(self, known: Mapping[Value, Any]) -> _Binding:
        extents, layout = tuple([substitute(buffer.size, known) for buffer in self._last_uses]), self._layout
        if layout is None or layout[0] != extents:  # in a loop over a sequence, only offsets change
            layout = self._layout = extents, *self._lay_out(extents)
        _, offsets, size = layout
        calls = []
        for launch in self._launches:
            units = substitute(launch.units, known)
            if units > 0:  # CuPy would launch one block for a grid of none
                places = [
                    (
                        self._slots.get(view.buffer, 0),
                        offsets.get(view.buffer, 0) + substitute(view.offset, known) * view.dtype.itemsize,
                    )
                    for view in launch.views
                ]
                sizes = [substitute(size, known) for size in self._passed[launch]]
                dtype = launch.options[0] if launch.generator is CUBLAS else None
                calls.append(_Call(self._functions.get(launch), dtype, chunks(units, THREADS), places, sizes))
        return _Binding(calls, size)

    def run(self, addresses: Sequence[int], known: Mapping[Value, Any]) -> None:
        """Waits for the GPU only if a kernel checks its data, to learn whether to raise `Fault`."""
        gpu, sizes = self._gpu, tuple([known[atom] for atom in self._atoms])
        binding = self._bindings.get(sizes)
        if binding is None:
            if len(self._bindings) >= _MOST_BINDINGS:
                self._bindings.clear()
            binding = self._bindings[sizes] = self._bind(known)
        workspace = gpu.empty((binding.workspace_bytes // 8,), _WORD) if binding.workspace_bytes else None
        bases, stream = [0 if workspace is None else gpu.address(workspace), *addresses], gpu.stream()
        if self._header_words:
            self._fill_header(bases[0], known, stream)
        with gpu.lock:
            blas = gpu.blas_workspace(stream) if binding.uses_blas else 0
            graph = self._graph((sizes, blas, *bases), binding, bases, blas) if self._records else None
            if graph is None:
                self._enqueue(binding, bases, blas, stream)
            else:
                gpu.replay(graph, stream)
        if self._may_fault and workspace is not None and gpu.download(workspace[:1])[0]:
            raise Fault

    def _fill_header(self, address: int, known: Mapping[Value, Any], stream: Any) -> None:
        try:
            words = [0, *[as_word(substitute(number, known), dtype) for number, dtype in self._numbers]]
        except OverflowError:
            raise Fault from None
        words += [0] * (self._header_words - len(words))
        for at in range(0, len(words), _HEADER_WORDS):
            part = [address + at * int64.itemsize, *words[at : at + _HEADER_WORDS]]
            self._gpu.launch(self._header.function, 1, part, stream)

    def _enqueue(self, binding: _Binding, bases: list[int], blas: int, stream: Any) -> None:
        for function, dtype, blocks, places, sizes in binding.calls:
            addresses = [bases[slot] + offset for slot, offset in places]
            if dtype is None:
                self._gpu.launch(function, blocks, [bases[0], *addresses, *sizes], stream)
            else:
                self._gpu.multiply(dtype, sizes, addresses, blas, stream)

    def _graph(self, key: Any, binding: _Binding, bases: list[int], blas: int) -> Any:
        """The CUDA graph for these sizes and addresses, from the second time that they occur; or None."""
        graph = self._graphs.get(key)
        if graph is not None or len(binding.calls) < _LEAST_GRAPH:
            return graph
        if key not in self._seen:
            if len(self._seen) >= _MOST_SEEN:
                self._seen.clear()
            self._seen.add(key)
            return None
        if len(self._graphs) >= _MOST_GRAPHS:  # the addresses have drifted, or they never settle
            self._misses += 1
            if self._misses < _MISSES_PER_GRAPH * _MOST_GRAPHS:
                return None
            self._graphs, self._misses = {}, 0
        try:
            graph = self._gpu.record(lambda stream: self._enqueue(binding, bases, blas, stream))
        except Exception as error:  # the same launches have run before, so only the recording is at fault
            self._records = False
            warnings.warn(
                f"No CUDA graph could be recorded, so kernels launch one by one: {error}", stacklevel=1
            )
            return None
        self._graphs[key] = graph
        return graph
