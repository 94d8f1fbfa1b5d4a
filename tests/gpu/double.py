"""A strict stand-in for CuPy and cuBLAS, over the emulation.

It has only what oarlock is known to call, and checks each call against the installed packages. Its arrays refuse
to become NumPy's or to mix with them. Fresh memory holds rubbish, and a write beside an array is noticed.
It gives out free blocks in no order, as CuPy may, and reports the size that CuPy's pool would have. A graph's kernels
run as far out of order as they may.
"""

import collections
import contextlib
import ctypes
import functools
import graphlib
import random
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16

from oarlock.runtime import capsules
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops import fourier
from oarlock.runtime.ops.products import matmul

from . import emulation
from .installed import check_call, like, real, signature
from .pool import Pool

_MARGIN, _RUBBISH = 512, 0xCD
_MOST_ARGUMENT_BYTES, _MOST_BLOCKS = 4096, 2**31 - 1
_UFUNCS = """add subtract multiply divide negative sqrt hypot conj equal not_equal power exp log log2 log10
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh
    gcd isfinite absolute less less_equal bitwise_and bitwise_or"""
_OTHERS = "where broadcast_to concatenate ascontiguousarray matmul argsort flip flatnonzero arange eye stack ones_like"
_LINALG = "solve cholesky inv det slogdet eigh eigvalsh svd qr pinv"


class Card:
    """The state of the pretended GPU. `counts` has the launches, replays, waits, uploads and so on."""

    def __init__(self):
        self.queue, self.counts, self.products = emulation.Queue(), collections.Counter(), []
        self.free, self.blocks, self.pool = collections.defaultdict(list), [], Pool()
        self.default_stream, self.streams, self.is_capturing = Stream(), {}, False
        self.streams[0] = self.default_stream
        self.device, self.devices, self.random = 0, 2, random.Random(0)

    def wait(self):
        assert not self.is_capturing
        self.counts["waits"] += 1
        self.queue.finish()


card = None


def _check_margins(block, start, size):
    margins = np.concatenate([block[start - _MARGIN : start], block[start + size :]])
    assert (margins == _RUBBISH).all(), f"a kernel wrote outside its {size} bytes"


class _Memory:
    """From a pool. As in CuPy, a block is given out again while the work on it may still be queued."""

    def __init__(self, size):
        assert not card.is_capturing, "memory is allocated while a stream is captured"
        self.card, self.size, self.device_id = card, size, card.device
        self.rounded = -(-size // _MARGIN) * _MARGIN
        self.chunk = card.pool.take(self.rounded) if size else None
        if free := card.free[self.rounded]:
            self.block = free.pop(card.random.randrange(len(free)))
        else:
            self.block = np.empty(self.rounded + 3 * _MARGIN, np.uint8)
            card.blocks.append(self.block)
        self.start = -self.block.ctypes.data % _MARGIN + _MARGIN
        self.ptr = self.block.ctypes.data + self.start
        card.queue.add(self.block.fill, _RUBBISH)

    def __int__(self):
        return self.ptr

    def __del__(self):
        self.card.queue.add(_check_margins, self.block, self.start, self.size)
        self.card.free[self.rounded].append(self.block)
        if self.chunk:
            self.card.pool.give_back(self.chunk)


def _on_host(item):
    """For an argument of a function."""
    if isinstance(item, list | tuple):
        return type(item)(map(_on_host, item))
    if isinstance(item, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return item._values if isinstance(item, ndarray) else item


def _on_card(values):
    values = np.asarray(values)
    out = ndarray._new(values.shape, values.dtype)
    card.queue.add(np.copyto, out._values, values.copy())
    return out


def _fft(a, axis, norm=None, *, inverse):
    assert norm == ("forward" if inverse else None)
    return RUNNERS[fourier.fft](a, axis=axis, inverse=inverse)


def _irfft(a, n, axis, norm):
    assert norm == "forward"
    return RUNNERS[fourier.irfft](a, axis=axis, points=n)


# CuPy's last bits are its own. Here they are the CPU's, so that a test can ask for equal bits throughout.
_AS_ON_THE_CPU = {
    "cupy.fft.fft": functools.partial(_fft, inverse=False),
    "cupy.fft.ifft": functools.partial(_fft, inverse=True),
    "cupy.fft.rfft": lambda a, axis: RUNNERS[fourier.rfft](a, axis=axis),
    "cupy.fft.irfft": _irfft,
}


def _function(path):
    def call(*args, **kwargs):
        check_call(path, args, kwargs)
        card.counts[path] += 1
        card.queue.finish()
        function = _AS_ON_THE_CPU.get(path) or functools.reduce(getattr, path.split(".")[1:], np)
        found = function(*_on_host(args), **kwargs)
        return tuple(map(_on_card, found)) if isinstance(found, tuple) else _on_card(found)

    return call


def _method(name):
    def call(self, *args, **kwargs):
        card.queue.finish()
        return _on_card(getattr(self._values, name)(*args, **kwargs))

    return call


def _operators(name):
    function = _function(f"cupy.{name}")
    return (lambda x, y: function(x, y)), (lambda y, x: function(x, y))


@like("cupy.ndarray")
class ndarray:
    __array_ufunc__ = __hash__ = None

    def __init__(self, shape, dtype, memptr, strides=None):
        assert all(type(size) is int and size >= 0 for size in shape), shape
        self._values = np.ndarray(shape, dtype, memptr.block, memptr.start, strides)
        self._memory, self._base = memptr, None
        assert strides is not None or self.nbytes == memptr.size

    @staticmethod
    def _new(shape, dtype):
        return ndarray(tuple(shape), dtype, _Memory(int(np.prod(shape)) * np.dtype(dtype).itemsize))

    def _view(self, values):
        if not (values.size == 0 or np.may_share_memory(values, self._values)):
            return self.copy().reshape(values.shape)
        out = object.__new__(ndarray)
        out._values, out._memory, out._base = values, self._memory, self if self._base is None else self._base
        return out

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    nbytes = property(lambda self: self._values.nbytes)
    base = property(lambda self: self._base)
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._values.flags.c_contiguous))
    real = property(lambda self: self._view(self._values.real), lambda self, x: self.real.__setitem__(..., x))
    imag = property(lambda self: self._view(self._values.imag), lambda self, x: self.imag.__setitem__(..., x))

    @property
    def data(self):
        return SimpleNamespace(
            ptr=self._values.ctypes.data * bool(self.size), device_id=self._memory.device_id
        )

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "version": 3, "stream": 1, "owner": self}

    def view(self, dtype=None):
        return self._view(self._values.view(dtype or self.dtype))

    def diagonal(self, offset, axis1, axis2):
        values = self._values.diagonal(offset, axis1, axis2)
        values.flags.writeable = True  # as CuPy's is
        return self._view(values)

    def reshape(self, shape):
        return self._view(self._values.reshape(shape))

    def transpose(self, axes):
        return self._view(self._values.transpose(axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._values.swapaxes(axis1, axis2))

    mT = property(lambda self: self.swapaxes(-1, -2))
    all, any, max, conj, cumprod = map(_method, ("all", "any", "max", "conj", "cumprod"))

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        assert all(type(part) in (int, slice) or part in (..., None) for part in index), index
        return self._view(self._values[index if ... in index else (*index, ...)])

    def __setitem__(self, index, source):
        target = self[index]
        assert type(source) is ndarray and not np.may_share_memory(target._values, source._values)
        card.queue.add(np.copyto, target._values, source._values, "no")

    def copy(self):
        out = ndarray._new(self.shape, self.dtype)
        out[...] = self
        return out

    def astype(self, dtype, copy=True):
        card.queue.finish()
        return _on_card(self._values.astype(dtype))

    def get(self):
        card.wait()
        return self._values.copy()

    def item(self):
        return self.get().item()

    def set(self, arr):
        assert type(arr) is np.ndarray and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        assert self.flags.c_contiguous and not card.is_capturing
        card.counts["uploads"] += 1
        card.queue.add(np.copyto, self._values, arr.copy())

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __bool__(self):
        if self.ndim:
            raise TypeError("the truth of an array is ambiguous")
        return bool(self.item())

    def __dlpack__(self, **options):
        check_call("cupy.ndarray.__dlpack__", (self,), options)
        if options.get("copy"):
            raise BufferError("CuPy copies only to the CPU")
        capsule = capsules.to_capsule(self._values, max_version=options.get("max_version"))
        tensor = capsules.header(capsule).tensor
        tensor.device_kind, tensor.device_index = self.__dlpack_device__()
        _exported[id(capsule)] = self
        return capsule

    def __dlpack_device__(self):
        return 2, self._memory.device_id

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __matmul__, __and__, __or__ = (_operators(name)[0] for name in ("matmul", "bitwise_and", "bitwise_or"))
    __lt__, __le__ = _operators("less")[0], _operators("less_equal")[0]
    __abs__, __invert__ = _function("cupy.absolute"), _function("cupy.invert")
    __ne__, __eq__ = _operators("not_equal")[0], _operators("equal")[0]


_exported = {}  # the array of each unused capsule, by its id


@like("cupy.cuda.Stream")
class Stream:
    """While it is captured, `_graph` has the tasks with those that each comes after, and `_last` are its own ends."""

    def __init__(self, **options):
        check_call("cupy.cuda.Stream", (), options)
        vars(self).update(ptr=len(card.streams) if options else 0, options=options, _graph=None, _last=set())
        if options:
            card.streams[self.ptr] = self

    def begin_capture(self):
        assert self.options == {"non_blocking": True}  # else it would clash with the default stream
        self._graph, card.is_capturing = [], True

    def end_capture(self):
        tasks, self._graph, card.is_capturing = self._graph, None, False
        assert self._last.union(*(before for _, before in tasks)) == set(range(len(tasks))), (
            "a stream is not joined"
        )
        card.counts["recordings"] += 1
        return Graph(tasks)

    def record(self):
        assert self._graph is not None
        return self._graph, set(self._last)

    def wait_event(self, event):
        self._graph = event[0]
        self._last |= event[1]

    def synchronize(self):
        card.wait()

    def _add(self, *task):
        if self._graph is None:
            assert self is card.default_stream and not card.is_capturing
            card.counts["launches"] += 1
            card.queue.add(*task)
        else:
            self._graph.append((task, self._last))
            self._last = {len(self._graph) - 1}


@like("cupy.cuda.Graph")
class Graph:
    def __init__(self, tasks):
        self._tasks = tasks

    def launch(self, stream):
        """Of the tasks that are ready, the one that was recorded last goes first."""
        assert stream is card.default_stream
        card.counts["replays"] += 1
        order, ready = (
            graphlib.TopologicalSorter({at: before for at, (_, before) in enumerate(self._tasks)}),
            [],
        )
        order.prepare()
        while order.is_active():
            ready = sorted([*ready, *order.get_ready()])
            card.queue.add(*self._tasks[ready[-1]][0])
            order.done(ready.pop())


def _launch(name, grid, block, args, stream):
    (blocks,), (threads,), (argument,) = grid, block, args
    assert type(blocks) is int and 0 < blocks <= _MOST_BLOCKS
    assert argument.size == 1 and argument.nbytes <= _MOST_ARGUMENT_BYTES
    stream._add(emulation.run, name, blocks, threads, argument.tobytes())


@like("cupy.cuda.Module")
class Module:
    def load(self, cubin):
        self._names = emulation.register(cubin.decode())

    def get_function(self, name):
        assert name in self._names
        return functools.partial(_launch, name)


@like("cupy.cuda.Device")
class Device:
    compute_capability = "120"

    def __init__(self, device):
        assert 0 <= device < card.devices

    def synchronize(self):
        card.wait()


@like("cupy.cuda.runtime")
class _Runtime:
    def getDeviceCount(self):
        return card.devices

    def runtimeGetVersion(self):
        return 12090

    def getDevice(self):
        return card.device

    def setDevice(self, device):
        card.device = device

    def memcpyAsync(self, dst, src, size, kind, stream):
        assert stream == 0 and kind in (1, 3) and not card.is_capturing
        assert kind == 1 or abs(dst - src) >= size > 0
        card.counts["headers" if kind == 1 else "copies"] += 1
        card.queue.add(ctypes.memmove, dst, ctypes.string_at(src, size) if kind == 1 else src, size)


@like("cupy.cuda.compiler")
class _Compiler:
    def compile_using_nvrtc(self, source, options):
        return source.encode(), None


@like("cupy.cuda.nvrtc")
class _Nvrtc:
    def getVersion(self):
        return 0, 0


@like("cupy.cuda")
class _Cuda:
    Stream, Module, Device = Stream, Module, Device
    runtime, compiler, nvrtc = _Runtime(), _Compiler(), _Nvrtc()

    def get_current_stream(self):
        return card.default_stream

    def alloc(self, size):
        return _Memory(size)

    def UnownedMemory(self, ptr, size, owner, device_id):
        assert ptr and device_id == card.device
        return (ctypes.c_char * size).from_address(ptr)

    def MemoryPointer(self, mem, offset):
        return SimpleNamespace(block=mem, start=offset, device_id=card.device)

    def alloc_pinned_memory(self, size):
        block = np.full(size, _RUBBISH, np.uint8)
        return SimpleNamespace(ptr=block.ctypes.data, block=block)


@like("cupy")
def _as_strided(x, shape, strides):
    check_call("cupy.lib.stride_tricks.as_strided", (x, shape, strides), {})
    return x._view(np.lib.stride_tricks.as_strided(x._values, shape, strides))


class _Cupy:
    __version__ = real("cupy.__version__")
    ndarray, cuda = ndarray, _Cuda()
    fft = SimpleNamespace(
        **{name: _function(f"cupy.fft.{name}") for name in ("fft", "ifft", "rfft", "irfft")}
    )
    linalg = SimpleNamespace(**{name: _function(f"cupy.linalg.{name}") for name in _LINALG.split()})
    lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided))
    int64, float32, complex64 = real("cupy.int64"), real("cupy.float32"), real("cupy.complex64")
    finfo, nan = real("cupy.finfo"), real("cupy.nan")

    def __getattr__(self, name):
        if name not in f"{_UFUNCS} {_OTHERS}".split():
            raise AttributeError(f"cupy.{name} is not among the functions that were checked for use")
        return _function(f"cupy.{name}")

    def empty(self, shape, dtype):
        return ndarray._new(shape, dtype)

    def zeros(self, shape, dtype):
        return _on_card(np.zeros(shape, dtype))

    def asarray(self, a):
        if hasattr(a, "__cuda_array_interface__"):
            return a.__cuda_array_interface__["owner"][...]
        return _on_card(a)

    def from_dlpack(self, array):
        if hasattr(array, "__dlpack_device__"):
            array = array.__dlpack__(stream=1, max_version=(1, 0), copy=None)
        return _exported.pop(id(array))[...]

    def byte_bounds(self, a):
        return np.lib.array_utils.byte_bounds(a._values)

    def get_default_memory_pool(self):
        return card.pool

    def broadcast_shapes(self, *shapes):
        return np.broadcast_shapes(*shapes)

    def result_type(self, *dtypes):
        return np.result_type(*dtypes)


def _by_columns(dtype, address, rows, columns, pitch, stride, count):
    """A batch of matrices as cuBLAS reads them."""
    assert pitch >= rows > 0 and columns > 0 and count > 0
    size = ((count - 1) * stride + (columns - 1) * pitch + rows) * dtype.itemsize
    memory, steps = (ctypes.c_char * size).from_address(address), (stride, 1, pitch)
    return np.ndarray((count, rows, columns), dtype, memory, 0, [step * dtype.itemsize for step in steps])


def _gemm(out, a, b):
    """In the CPU back end's order of additions, so that whole programs can be compared with it bit for bit."""
    out.mT[...] = RUNNERS[matmul](b.mT, a.mT)  # halves are added up as float32


@like("nvmath.bindings.cublas")
class _Blas:
    def create(self):
        return 1

    def set_stream(self, handle, stream_id):
        self._stream, self._workspace = card.streams[stream_id], None

    def set_workspace(self, handle, workspace, size):
        assert workspace % 256 == 0
        self._workspace = size

    def sgemm_strided_batched(self, *args):
        self._multiply(np.dtype(np.float32), signature_of="sgemm_strided_batched", args=args)

    def dgemm_strided_batched(self, *args):
        self._multiply(np.dtype(np.float64), signature_of="dgemm_strided_batched", args=args)

    def set_math_mode(self, handle, mode):
        self._mode = real("nvmath.bindings.cublas.Math")(mode).name

    def gemm_strided_batched_ex(self, *args):
        given = signature("nvmath.bindings.cublas.gemm_strided_batched_ex").bind(*args).arguments
        (kind,) = {given[name] for name in ("atype", "btype", "ctype")}
        assert given["compute_type"] == real("nvmath.bindings.cublas.ComputeType").COMPUTE_32F
        assert self._mode == "DISALLOW_REDUCED_PRECISION_REDUCTION"
        halves = {
            real("cupy.cuda.runtime.CUDA_R_16F"): np.float16,
            real("cupy.cuda.runtime.CUDA_R_16BF"): bfloat16,
        }
        self._multiply(np.dtype(halves[kind]), signature_of="gemm_strided_batched_ex", args=args)

    def _multiply(self, dtype, signature_of, args):
        """Takes the arguments by the names that the real function gives them."""
        given = SimpleNamespace(**signature(f"nvmath.bindings.cublas.{signature_of}").bind(*args).arguments)
        plain = real("nvmath.bindings.cublas.Operation").N
        assert all(type(arg) is int for arg in args) and given.transa == given.transb == plain
        wide = np.promote_types(dtype, np.float32)
        factors = [_by_columns(wide, at, 1, 1, 1, 0, 1).item() for at in (given.alpha, given.beta)]
        assert factors == [1, 0] and self._workspace
        m, n, k, count = given.m, given.n, given.k, given.batch_count
        a = _by_columns(dtype, given.a, m, k, given.lda, given.stride_a, count)
        b = _by_columns(dtype, given.b, k, n, given.ldb, given.stride_b, count)
        c = _by_columns(dtype, given.c, m, n, given.ldc, given.stride_c, count)
        layouts = [(x.shape, x.strides, x.ctypes.data % 256) for x in (a, b, c)]
        card.products.append((dtype.name, *layouts, self._workspace))
        self._stream._add(_gemm, c, a, b)


def install():
    """A fresh card, and the function that gives its modules by name."""
    global card
    card = Card()
    return card, {
        "cupy": _Cupy(),
        "cupyx": SimpleNamespace(errstate=lambda linalg: contextlib.nullcontext()),
        "nvmath.bindings.cublas": _Blas(),
    }.__getitem__
