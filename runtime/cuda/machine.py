"""The process's one GPU. Apart from ops' own kernels and a stream's methods, every call into CuPy is here.

All work goes to CuPy's current stream, so it is ordered with CuPy's own and with its memory pool.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import disk_cache, gpu_libraries
from ..devices import Array
from ..gpu_libraries import Unavailable
from ..mpi.placement import rank_gpu, usable_cores
from .cublas import Cublas
from .handles import Allocation, CudaGraph, LoadedKernel, Stream

THREADS = 256  # in a block
# CuPy's RawModule would add -ftz=true. With subnormals flushed, `x * 1` is not `x`, and no rewrite is exact.
OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_UPLOAD, _ON_DEVICE = 1, 3  # kinds of memcpy
_PER_THREAD = 2  # the handle that stands for each thread's own default stream
_KERNELS_PER_MODULE = 12
_MOST_SCRATCHES = 8
_LARGE_SCRATCH_BYTES = 64 << 20


@functools.cache
def prelude() -> str:
    names = "prelude.cuh", "products.cuh"
    return "".join(Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names)


class Scratch(NamedTuple):
    """Memory that all graphs on one stream work in, one after another. CUDA graphs have its address built in."""

    memory: Allocation
    address: int
    size: int
    key: Hashable


class Mailbox:
    """Two words of the host's memory that kernels can write: whether there was a fault, and a tensor's one element."""

    def __init__(self, memory: Allocation) -> None:
        self._memory, self.address = memory, memory.ptr
        self.fault = ctypes.c_int64.from_address(self.address)


class Gpu:
    def __init__(self, index: int) -> None:
        self.cupy = gpu_libraries.require(index)
        self.index, self.ndarray, self._cuda = index, self.cupy.ndarray, self.cupy.cuda
        self.is_inherited = False
        self.lock = threading.RLock()  # for `kernels`, the scratches, the cuBLAS handle, and while recording
        self.enter()
        try:
            self._compiler = self._cuda.nvrtc.getVersion()
            self.blas = Cublas(gpu_libraries.load("nvmath.bindings.cublas"))
        except Exception as error:
            raise Unavailable(
                f"A GPU needs CUDA's NVRTC and cuBLAS ({error}): {gpu_libraries.INSTALL}"
            ) from error
        self._architecture = self._cuda.Device(index).compute_capability
        self.allocate = self._cuda.alloc  # takes a number of bytes, from CuPy's pool
        self.stream = self._cuda.get_current_stream
        self._most_reserved = 0
        self._scratches: dict[Hashable, Scratch] = {}
        # All are kept, since a kernel may write to one that an exception has orphaned.
        self._mailboxes: list[Mailbox] = []
        self.idle_mailboxes: list[Mailbox] = []
        # By what each is made from. They stay loaded, since a launch may be in flight or part of a CUDA graph.
        self.kernels: dict[Hashable, Any] = {}
        self.eager: dict[Hashable, Callable[..., Array]] = {}

    def enter(self) -> None:
        """Makes this GPU the thread's current one, on which CuPy allocates."""
        if self.is_inherited:
            raise Unavailable("CUDA cannot be used in a process that was forked after the GPU was first used")
        if self._cuda.runtime.getDevice() != self.index:
            self._cuda.runtime.setDevice(self.index)

    def synchronize(self) -> None:
        self.enter()
        with self.lock:  # it would spoil another thread's recording
            self._cuda.Device(self.index).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return self.cupy.empty(shape, dtype)

    def address(self, array: Any) -> int:
        memory = array.data
        if memory.device_id != self.index and array.size:
            raise ValueError(f"an array on gpu:{memory.device_id} is used in a process on gpu:{self.index}")
        return memory.ptr

    def array_at(
        self, address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
    ) -> Array:
        """An array over memory that its owner keeps. It is a view, which CuPy's FFT copies to align it."""
        if 0 in shape:
            return self.empty(shape, dtype)
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
        before, size = -sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + dtype.itemsize
        memory = self._cuda.UnownedMemory(address - before, size, None, self.index)
        return self.ndarray(shape, dtype, self._cuda.MemoryPointer(memory, before), strides).view()

    def upload(self, array: np.ndarray) -> Array:
        self.enter()
        out = self.cupy.empty(array.shape, array.dtype)
        if array.size:
            out.set(array)
        return out

    def download(self, array: Any) -> np.ndarray:
        self.enter()
        return array.get()

    def assign(self, target: Array, source: Array) -> None:
        """`target[...] = source`. CuPy does that with a memcpy where it can, which must not overlap."""
        self.enter()
        if target.size:
            target[...] = source.copy() if self.overlap(target, source) else source

    def checking_matrices(self) -> AbstractContextManager[None]:
        """A context in which CuPy raises for a singular matrix and the like, and does not just go on."""
        return gpu_libraries.load("cupyx").errstate(linalg="raise")

    def overlap(self, a: Array, b: Array) -> bool:
        """By their bounds. CuPy's `may_share_memory` takes two imports of the same memory to be apart."""
        (a_low, a_high), (b_low, b_high) = map(self.cupy.byte_bounds, (a, b))
        return bool(a.size and b.size) and a_low < b_high and b_low < a_high

    def copy(self, target: int, source: int, size: int) -> None:
        self._cuda.runtime.memcpyAsync(target, source, size, _ON_DEVICE, self.stream().ptr)

    def send(self, target: int, source: int, size: int, stream: Stream) -> None:
        """From the host's memory, which is read before this returns."""
        self._cuda.runtime.memcpyAsync(target, source, size, _UPLOAD, stream.ptr)

    def take_scratch(self, stream: Stream, size: int) -> Scratch:
        """Hold the lock until it is given back. Meanwhile a signal handler would get another."""
        key = (stream.ptr, threading.get_ident()) if stream.ptr == _PER_THREAD else stream.ptr
        scratch = self._scratches.pop(key, None)
        if scratch is not None and scratch.size >= size:
            return scratch
        if scratch is not None and scratch.size > _LARGE_SCRATCH_BYTES:
            del scratch  # the pool would keep it beside its successor
            self._free_unused()
        if len(self._scratches) >= _MOST_SCRATCHES:
            del self._scratches[next(iter(self._scratches))]
        size += min(size // 8 + (1 << 20), _LARGE_SCRATCH_BYTES)  # each move has all graphs recorded again
        memory = self.allocate(size)
        return Scratch(memory, memory.ptr, size, key)

    def give_back(self, scratch: Scratch) -> None:
        self._scratches[scratch.key] = scratch

    def most_reserved(self) -> int:
        """The peak of the pool's size. The pool shrinks only when it is told to, or memory runs out."""
        self._most_reserved = max(self._most_reserved, self.cupy.get_default_memory_pool().total_bytes())
        return self._most_reserved

    def _free_unused(self) -> None:
        self.most_reserved()
        self.cupy.get_default_memory_pool().free_all_blocks()

    def empty_cache(self) -> None:
        with self.lock:
            self.enter()
            self._scratches.clear()
            self._free_unused()

    def take_mailbox(self) -> Mailbox:
        """Add it to `idle_mailboxes` once the work that may write to it is done."""
        try:
            mailbox = self.idle_mailboxes.pop()
        except IndexError:
            self._mailboxes.append(mailbox := Mailbox(self._cuda.alloc_pinned_memory(16)))
        mailbox.fault.value = 0
        return mailbox

    def from_dlpack(self, producer: object) -> Array:
        self.enter()
        return self.cupy.from_dlpack(producer)

    def from_interface(self, producer: object) -> Array:
        """An array over the memory that `producer.__cuda_array_interface__` describes."""
        self.enter()
        return self.cupy.asarray(producer)

    def _compile(self, definitions: Sequence[str]) -> bytes:
        source = "\n".join([prelude(), *definitions])
        identity = repr((self.cupy.__version__, self._compiler, self._architecture, OPTIONS, source))
        key = hashlib.sha256(identity.encode()).hexdigest()
        code = disk_cache.load(key)
        if code is None:
            self.enter()
            code, _ = self._cuda.compiler.compile_using_nvrtc(source, OPTIONS)
            disk_cache.store(key, code)
        return code

    def load(self, definitions: dict[str, str]) -> dict[str, LoadedKernel]:
        """Compiles kernels, on several cores if they are many, and gives the function for each name."""
        names, count = list(definitions), -(-len(definitions) // _KERNELS_PER_MODULE)
        modules = [names[first::count] for first in range(count)]
        sources = [[definitions[name] for name in module] for module in modules]
        if count == 1:
            codes = [self._compile(*sources)]
        else:
            with ThreadPoolExecutor(usable_cores()) as pool:
                codes = list(pool.map(self._compile, sources))
        functions: dict[str, LoadedKernel] = {}
        for members, code in zip(modules, codes):
            module = self._cuda.Module()
            module.load(code)
            functions |= {name: module.get_function(name) for name in members}
        return functions

    def launch(self, function: LoadedKernel, blocks: int, words: Sequence[int], stream: Stream) -> None:
        # CuPy passes a NumPy array of one element by value.
        argument = np.array(words, np.int64).view(f"V{8 * len(words)}")
        function((blocks,), (THREADS,), (argument,), stream=stream)

    def record(self, count: int, enqueue: Callable[[list[Stream]], None]) -> CudaGraph:
        """A CUDA graph of what `enqueue(streams)` launches, none of which runs now. It must not allocate."""
        main, *sides = streams = [self._cuda.Stream(non_blocking=True) for _ in range(count)]
        main.begin_capture()
        try:
            for side in sides:
                side.wait_event(main.record())
            enqueue(streams)
            for side in sides:
                main.wait_event(side.record())
        finally:
            try:
                graph = main.end_capture()
            finally:
                self.blas.use(self.stream())  # the others are about to be destroyed
        return graph


_started: Gpu | None = None


def start(index: int | None) -> Gpu:
    """The GPU of this number, which becomes the process's only one. None is that one, or else this rank's."""
    global _started
    if _started is None:
        _started = Gpu(rank_gpu(gpu_libraries.device_count()) if index is None else index)
    elif index not in (None, _started.index):
        raise Unavailable(f"A process uses one GPU: this one is on gpu:{_started.index}, not on gpu:{index}")
    return _started


def started() -> Gpu | None:
    return _started


def current() -> Gpu:
    assert _started is not None
    return _started


def holds(data: object) -> bool:
    """Whether `data` is an array on the GPU."""
    return _started is not None and type(data) is _started.ndarray


def address_of(array: Array) -> int:
    """Of the first element, on either device."""
    return current().address(array) if holds(array) else array.ctypes.data


def owner_of(array: Array) -> object:
    """What owns the memory of an array on either device. It is the same for all views."""
    owner: object = array
    while (base := getattr(owner, "base", None)) is not None:  # `as_strided` puts an object between
        owner = base
    return owner


def may_share_memory(a: Array, b: Array) -> bool:
    """For two arrays on one device."""
    return current().overlap(a, b) if holds(a) else np.may_share_memory(a, b)


def _after_fork() -> None:
    if _started is not None:
        _started.is_inherited = True


os.register_at_fork(after_in_child=_after_fork)
