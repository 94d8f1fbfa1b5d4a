"""Many copies in one launch, such as an optimiser's writes to its weights and state, or those that stack a list."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from ..devices import Array
from ..dtypes import int32, uint8
from ..plan.plan import Launch
from ..plan.views import chunks
from . import machine
from .kernels.searching import bisect
from .launches import compile_kernels
from .machine import THREADS, Gpu
from .source import CudaKernel, KernelArray, type_name

_BLOCK_BYTES = 32 * THREADS


def _copy_all(k: CudaKernel) -> None:
    """The header has, for each write, its first block, its target, its source and its bytes."""
    header, (count,) = k.header(), k.sizes
    row = 4 * (bisect(k, 0, count, lambda at: header[4 * at] <= k.block) - 1)
    first, target, source, size = (header[row + at] for at in range(4))
    start = (k.block - first) * _BLOCK_BYTES
    is_aligned, k.unrolling = ((target | source | size) & 3).equals(0), 8
    for dtype, test in ((int32, is_aligned), (uint8, is_aligned.equals(False))):
        into = KernelArray(k, f"(({type_name(dtype)}*){target})", dtype)
        out_of = KernelArray(k, f"((const {type_name(dtype)}*){source})", dtype)
        stop = k.least(start + _BLOCK_BYTES, size) // dtype.itemsize
        with k.when(test), k.loop(start // dtype.itemsize + k.thread, stop, THREADS) as element:
            into[element.index] = out_of[element.index]


_COPY_ALL = Launch(_copy_all, (), [], [0], 0, 0)


def _are_apart(writes: Sequence[tuple[int, int, int]]) -> bool:
    """Whether no target meets another, or a source."""
    spans = sorted(
        [(t, t + size, True) for t, _, size in writes] + [(s, s + size, False) for _, s, size in writes]
    )
    any_end = target_end = 0
    for start, stop, is_target in spans:
        if start < (any_end if is_target else target_end):
            return False
        if stop > any_end:
            any_end = stop
        if is_target:
            target_end = stop
    return True


def assign_all(pairs: Sequence[tuple[Array, Array]]) -> None:
    """`target[...] = source` for each pair in turn. The two have one shape and dtype."""
    gpu = machine.current()
    gpu.enter()
    is_dense = len(pairs) > 1 and all(t.flags.c_contiguous and s.flags.c_contiguous for t, s in pairs)
    writes = [(gpu.address(t), gpu.address(s), t.nbytes) for t, s in pairs if t.size] if is_dense else []
    if not (writes and _are_apart(writes)):
        for target, source in pairs:
            gpu.assign(target, source)
        return
    _copy_apart(gpu, writes)


def copy_listed(address: int, count: int) -> None:
    """For a driver, which has the target, the source and the bytes of each copy at this address. No two overlap."""
    gpu, words = machine.current(), (ctypes.c_int64 * (3 * count)).from_address(address)[:]
    writes = [write for write in zip(words[::3], words[1::3], words[2::3]) if write[2] > 0]
    if len(writes) > 1:
        _copy_apart(gpu, writes)
    elif writes:
        gpu.copy(*writes[0])


def _copy_apart(gpu: Gpu, writes: Sequence[tuple[int, int, int]]) -> None:
    words, blocks = [], 0
    for write in writes:
        words += [blocks, *write]
        blocks += chunks(write[2], _BLOCK_BYTES)
    header, stream = np.array(words, np.int64), gpu.stream()
    function = compile_kernels(gpu, [_COPY_ALL], exact=False)[_COPY_ALL].function
    assert function is not None
    table = gpu.allocate(header.nbytes)
    gpu.send(table.ptr, header.ctypes.data, header.nbytes, stream)
    gpu.launch(function, blocks, [table.ptr, 0, blocks * THREADS, len(writes)], stream)
