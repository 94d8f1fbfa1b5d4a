"""Loads `support.ll` and starts the worker pool, once for each process."""

from __future__ import annotations

import ctypes
import functools
import os
import signal
import string
import time
from collections.abc import Callable, Sequence
from importlib import resources

import numpy as np

from ..mpi.placement import usable_cores
from . import compiler, thread_tuning
from .target import this_machine

FAULT, INTERRUPTED, OUT_OF_MEMORY, NOT_DENSE = 1, 2, 3, 4
_SPIN_NANOSECONDS = 300_000
_FUNCTIONS = (
    *("parallel", "run_all", "run_part", "run_script", "poll", "unique", *thread_tuning.FUNCTIONS),
    *("heap_take", "heap_give_back", "box_new", "box_retain", "box_release", "box_drop", "slot_clear"),
)
_TIMING = ("events", "event_count", "event_room")
_BUILTINS = ("launch", "sum_of_words")
_DICT_WATCHER = ("dict_changes", "count_dict_change")
_POOL_STATE = ("sleepers", "busy", "unclaimed")
_MOST_HEAP_BYTES = 256 << 20
_METH_FASTCALL = 0x80
_CONTIGUOUS = 0x101  # the flags of a row-major, aligned array

# A thread's rounding and flush-to-zero settings, as one word: the control bits of MXCSR, or FPCR.
_X86_FLOAT_MODE = """
define internal i64 @float_mode() {
  %slot = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %slot)
  %register = load i32, ptr %slot
  %control = and i32 %register, -64
  %mode = zext i32 %control to i64
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  %slot = alloca i32
  %register = trunc i64 %mode to i32
  store i32 %register, ptr %slot
  call void @llvm.x86.sse.ldmxcsr(ptr %slot)
  ret void
}"""
_AARCH64_FLOAT_MODE = """
define internal i64 @float_mode() {
  %mode = call i64 @llvm.aarch64.get.fpcr()
  ret i64 %mode
}
define internal void @set_float_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}"""


class _MethodDef(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


@functools.cache
def _definition(name: str, address: int) -> _MethodDef:
    compiler.immortal(definition := _MethodDef(name.encode(), address, _METH_FASTCALL, None))
    return definition


def builtin(name: str, address: int, receiver: object = None) -> Callable[..., int]:
    """For machine code that is never unloaded. As a builtin, a call costs a tenth of what it does through ctypes."""
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
        ("PyCFunction_NewEx", ctypes.pythonapi)
    )
    return make(ctypes.addressof(_definition(name, address)), receiver, None)


def thread_count() -> int:
    """`OARLOCK_NUM_THREADS`, else `OMP_NUM_THREADS`, else this process's share of the cores."""
    for name in ("OARLOCK_NUM_THREADS", "OMP_NUM_THREADS"):
        if text := os.environ.get(name, "").split(",")[0].strip():
            if not text.isdecimal() or int(text) < 1:
                raise ValueError(f"{name} must be a positive whole number, not {os.environ[name]!r}")
            return int(text)
    return usable_cores()


def _source() -> str:
    on_x86 = this_machine().triple.startswith("x86")
    text = "".join(
        resources.files(__package__).joinpath(name).read_text()
        for name in ("support.ll", "thread_tuning.ll", "scripts.ll", "versions.ll")
    )
    return string.Template(text).substitute(
        thread_tuning.SETTINGS,
        pause_declaration="declare void @llvm.x86.sse2.pause()" if on_x86 else "",
        pause="call void @llvm.x86.sse2.pause()" if on_x86 else "",
        float_mode_functions=_X86_FLOAT_MODE if on_x86 else _AARCH64_FLOAT_MODE,
        clock=time.CLOCK_MONOTONIC,
        spin_nanoseconds=_SPIN_NANOSECONDS,
        grain=thread_tuning.GRAIN,
        classes=8 * 48,  # box_new refuses more than 2**48 bytes
        most_heap_bytes=_MOST_HEAP_BYTES,
        data_offset=object.__basicsize__,  # NumPy's C API fixes the data pointer as an array's first field
        flags_offset=object.__basicsize__ + 48,  # and the flags as its seventh
        not_dense=NOT_DENSE,
        bytes_offset=bytes.__basicsize__ - 1,
    )


def _return_pages() -> int:
    """glibc keeps what is freed until it is told otherwise. With any other C library, this call does nothing."""
    library = ctypes.CDLL(None)
    address = ctypes.cast(getattr(library, "malloc_trim", library.labs), ctypes.c_void_p).value
    assert address is not None
    return address


class Support:
    """`launch(header, *arrays)` runs a kernel and gives its status; `symbols` is for generated code to link."""

    def __init__(self) -> None:
        self.threads = thread_count()
        exports = (
            *_FUNCTIONS,
            *_TIMING,
            *_POOL_STATE,
            *_BUILTINS,
            *_DICT_WATCHER,
            "worker",
            "threads",
            "mutex",
            "wakeup",
        )
        self._library = compiler.load(_source(), exports, {"return_pages": _return_pages()})
        self.symbols = {name: self._library[name] for name in _FUNCTIONS}
        compiler.immortal(self)
        self.launch = self.builtin("launch")
        self.release: Callable[[int], None] = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(
            self.symbols["box_drop"]
        )
        self.unique: Callable[[], int] = ctypes.PYFUNCTYPE(ctypes.c_int64)(self.symbols["unique"])
        self._start_pool()
        os.register_at_fork(after_in_child=self._start_pool)

    def builtin(self, name: str, receiver: object = None) -> Callable[..., int]:
        return builtin(name, self._library[name], receiver)

    def address(self, name: str) -> int:
        return self._library[name]

    def word(self, name: str) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(self._library[name])

    def _start_pool(self) -> None:
        libc = ctypes.CDLL(None)
        for name in _POOL_STATE:
            self.word(name).value = 0
        libc.pthread_mutex_init(ctypes.c_void_p(self._library["mutex"]), None)
        libc.pthread_cond_init(ctypes.c_void_p(self._library["wakeup"]), None)
        worker, thread = ctypes.c_void_p(self._library["worker"]), ctypes.c_void_p()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGALRM})
        try:  # workers inherit the mask, which leaves these signals to Python's threads
            failures = [
                libc.pthread_create(ctypes.byref(thread), None, worker, None) for _ in range(self.threads - 1)
            ]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        self.word("threads").value = 1 + failures.count(0)


_load = functools.cache(Support)


def support() -> Support:
    with compiler.llvm_lock:
        return _load()


def header(
    address: int, units: int, work: int, sizes: Sequence[int], offsets: Sequence[int], dense: bool = False
) -> np.ndarray:
    """The first argument of `launch`. With `dense`, it gives `NOT_DENSE` unless all arrays are contiguous."""
    flags = _CONTIGUOUS if dense else 0
    return np.array([address, units, min(work, 1 << 62), flags, len(sizes), *sizes, *offsets], np.int64)
