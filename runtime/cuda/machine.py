"""The process's one GPU. Apart from ops' own kernels, every call into CuPy and cuBLAS is here.

All work goes to CuPy's current stream, so it is ordered with CuPy's own and with its memory pool.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import operator
import os
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..cpu import cache
from ..dtypes import DType, float32
from ..mpi.placement import rank_gpu

THREADS = 256  # in a block
# CuPy's RawModule would add -ftz=true. With subnormals flushed, `x * 1` is not `x`, and no rewrite is exact.
OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
# cuBLAS picks its algorithm, and so its order of additions, by alignment and workspace too.
ALIGNMENT = 256
BLAS_WORKSPACE_BYTES = 32 << 20
_LEAST_CUPY = 14
_INSTALL = 'pip install "oarlock[cuda12]", or "oarlock[cuda13]" for CUDA 13'
_NOT_TRANSPOSED = 0
_FACTORS: dict[str, Any] = {
    "float32": (ctypes.c_float * 2)(1, 0),
    "float64": (ctypes.c_double * 2)(1, 0),
}  # alpha and beta


class Unavailable(ValueError):
    """A GPU was asked for, and the message says what is missing."""


@functools.cache
def prelude() -> str:
    return Path(__file__).with_name("prelude.cuh").read_text(encoding="utf-8")


def _cupy_and_count() -> tuple[Any, int]:
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if is_absent else f"cannot be imported ({error})"
        raise Unavailable(f"A GPU needs CuPy, which {problem}: {_INSTALL}") from None
    if int(cupy.__version__.split(".")[0]) < _LEAST_CUPY:
        raise Unavailable(f"A GPU needs CuPy {_LEAST_CUPY} or later, not {cupy.__version__}: {_INSTALL}")
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise Unavailable(
            f"CuPy is installed, but there is no NVIDIA driver or GPU for it: {error}"
        ) from None


def device_count() -> int:
    try:
        return _cupy_and_count()[1]
    except Unavailable:
        return 0


def cuda_version() -> str | None:
    """That of CuPy's runtime, such as "12.9", if there is a GPU."""
    if not device_count():
        return None
    major, rest = divmod(require(0).cuda.runtime.runtimeGetVersion(), 1000)
    return f"{major}.{rest // 10}"


def require(index: int) -> Any:
    """CuPy, if it has a GPU of this number."""
    cupy, count = _cupy_and_count()
    if not 0 <= operator.index(index) < count:
        raise Unavailable(f"There is no gpu:{index}: CUDA sees {count} GPU{'s' * (count != 1)}")
    return cupy


class Gpu:
    def __init__(self, index: int) -> None:
        self.cupy = require(index)
        self.index, self.ndarray, self._cuda = index, self.cupy.ndarray, self.cupy.cuda
        self.is_inherited = False
        self.lock = threading.RLock()  # for `kernels`, and for the one cuBLAS handle
        self.enter()
        try:
            self._compiler = self._cuda.nvrtc.getVersion()
            self._blas = import_module("nvmath.bindings.cublas")
            self._handle = self._blas.create()
        except Exception as error:
            raise Unavailable(f"A GPU needs CUDA's NVRTC and cuBLAS ({error}): {_INSTALL}") from error
        self._architecture = self._cuda.Device(index).compute_capability
        self._blas_workspaces: dict[int, Any] = {}
        # By what each is made from. They stay loaded, since a launch may be in flight or part of a CUDA graph.
        self.kernels: dict[Any, Any] = {}
        self.eager: dict[Any, Callable[..., Any]] = {}

    def enter(self) -> None:
        """Makes this GPU the thread's current one, on which CuPy allocates."""
        if self.is_inherited:
            raise Unavailable("CUDA cannot be used in a process that was forked after the GPU was first used")
        if self._cuda.runtime.getDevice() != self.index:
            self._cuda.runtime.setDevice(self.index)

    def stream(self) -> Any:
        return self._cuda.get_current_stream()

    def synchronize(self) -> None:
        self.enter()
        self._cuda.Device(self.index).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        return self.cupy.empty(shape, dtype)

    def address(self, array: Any) -> int:
        memory = array.data
        if memory.device_id != self.index and array.size:
            raise ValueError(f"an array on gpu:{memory.device_id} is used in a process on gpu:{self.index}")
        return memory.ptr

    def upload(self, array: np.ndarray) -> Any:
        self.enter()
        out = self.empty(array.shape, array.dtype)
        if array.size:
            out.set(array)
        return out

    def download(self, array: Any) -> np.ndarray:
        self.enter()
        return array.get()

    def assign(self, target: Any, source: Any) -> None:
        """`target[...] = source`. CuPy does that with a memcpy where it can, which must not overlap."""
        self.enter()
        if target.size:
            target[...] = source.copy() if self.cupy.may_share_memory(target, source) else source

    def from_dlpack(self, producer: Any) -> Any:
        self.enter()
        return self.cupy.from_dlpack(producer)

    def from_interface(self, producer: Any) -> Any:
        """An array over the memory that `producer.__cuda_array_interface__` describes."""
        self.enter()
        return self.cupy.asarray(producer)

    def load(self, definitions: dict[str, str]) -> dict[str, Any]:
        """Compiles kernels together, and gives the function for each name."""
        source = "\n".join([prelude(), *definitions.values()])
        identity = repr((self.cupy.__version__, self._compiler, self._architecture, OPTIONS, source))
        key = hashlib.sha256(identity.encode()).hexdigest()
        code = cache.load(key)
        if code is None:
            code, _ = self._cuda.compiler.compile_using_nvrtc(source, OPTIONS)
            cache.store(key, code)
        module = self._cuda.Module()
        module.load(code)
        return {name: module.get_function(name) for name in definitions}

    def launch(self, function: Any, blocks: int, words: Sequence[int], stream: Any) -> None:
        # CuPy passes a NumPy array of one element by value.
        argument = np.array(words, np.int64).view(f"V{8 * len(words)}")
        function((blocks,), (THREADS,), (argument,), stream=stream)

    def blas_workspace(self, stream: Any) -> int:
        if stream.ptr not in self._blas_workspaces:
            self._blas_workspaces[stream.ptr] = self.empty((BLAS_WORKSPACE_BYTES,), np.dtype(np.uint8))
        return self.address(self._blas_workspaces[stream.ptr])

    def multiply(
        self, dtype: DType, sizes: Sequence[int], addresses: Sequence[int], workspace: int, stream: Any
    ) -> None:
        """`out = x @ y` for batches of dense matrices. The handle is not for two threads at once.

        CuPy's own wrappers of cuBLAS refuse to run while a stream is captured, so this uses NVIDIA's.
        """
        (batch, m, k, n), (out, x, y), blas = sizes, addresses, self._blas
        if max(sizes) >> 31:
            raise ValueError(f"cuBLAS takes sizes below 2**31, not {batch} products of {m} x {k} x {n}")
        blas.set_stream(self._handle, stream.ptr)
        blas.set_workspace(self._handle, workspace, BLAS_WORKSPACE_BYTES)  # setting the stream has reset it
        gemm = blas.sgemm_strided_batched if dtype is float32 else blas.dgemm_strided_batched
        one = ctypes.addressof(_FACTORS[dtype.label])
        # cuBLAS reads columns, and so sees each matrix transposed: the operands change places.
        left, right, result = (y, n, k * n), (x, k, m * k), (out, n, m * n)
        zero = one + dtype.itemsize
        gemm(
            self._handle, _NOT_TRANSPOSED, _NOT_TRANSPOSED, n, m, k, one, *left, *right, zero, *result, batch
        )

    def record(self, enqueue: Callable[[Any], None]) -> Any:
        """A CUDA graph of what `enqueue(stream)` launches, none of which runs now. It must not allocate."""
        stream = self._cuda.Stream(non_blocking=True)
        stream.begin_capture()
        try:
            enqueue(stream)
        finally:
            try:
                graph = stream.end_capture()
            finally:
                self._blas.set_stream(self._handle, self.stream().ptr)  # the other is about to be destroyed
        return graph

    def replay(self, graph: Any, stream: Any) -> None:
        graph.launch(stream)


_started: Gpu | None = None


def start(index: int | None) -> Gpu:
    """The GPU of this number, which becomes the process's only one. None is that one, or else this rank's."""
    global _started
    if _started is None:
        _started = Gpu(rank_gpu(device_count()) if index is None else index)
    elif index not in (None, _started.index):
        raise Unavailable(f"A process uses one GPU: this one is on gpu:{_started.index}, not on gpu:{index}")
    return _started


def current() -> Gpu:
    assert _started is not None
    return _started


def holds(data: Any) -> bool:
    """Whether `data` is an array on the GPU."""
    return _started is not None and type(data) is _started.ndarray


def may_share_memory(a: Any, b: Any) -> bool:
    """For two arrays on one device."""
    return (current().cupy if holds(a) else np).may_share_memory(a, b)


def _after_fork() -> None:
    if _started is not None:
        _started.is_inherited = True


os.register_at_fork(after_in_child=_after_fork)
