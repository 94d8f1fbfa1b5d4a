"""Result arrays. Large ones come from a pool, because fresh pages cost more than the arithmetic on them.

A block is handed out again only when no array refers to it, so a result owns its memory.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
POOLED_BYTES = 1 << 15
_MOST_HELD_BYTES = 1 << 30
_LEAST_ALIGNED_BYTES = 1 << 11
_LOOKS = 48

_blocks: dict[int, list[tuple[np.ndarray, int]]] = {}
_held_bytes = 0
_turns = itertools.count()


def _references(entry: tuple[np.ndarray, int]) -> int:
    block = entry[0]
    return sys.getrefcount(block)


_UNUSED = _references((np.empty(0), 0))


def _pooled(shape: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
    global _held_bytes
    entries = _blocks.get(size, [])
    if len(entries) > 2 * _LOOKS:
        # The first are the warmest; the rest take turns, so that a look stays short.
        start = _LOOKS + next(_turns) * _LOOKS % (len(entries) - _LOOKS)
        entries = entries[:_LOOKS] + entries[start : start + _LOOKS]
    for entry in entries:
        block = entry[0]  # holding it makes every other thread see it as taken
        if sys.getrefcount(block) == _UNUSED:
            return np.ndarray(shape, dtype, block, entry[1])
    if _held_bytes + size > _MOST_HELD_BYTES:
        _blocks.clear()  # blocks in use live on with their arrays
        _held_bytes = 0
    block = np.empty(size + ALIGNMENT, np.uint8)
    offset = -block.ctypes.data % ALIGNMENT
    if size <= _MOST_HELD_BYTES:
        _blocks.setdefault(size, []).append((block, offset))
        _held_bytes += size
    return np.ndarray(shape, dtype, block, offset)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array in memory of its own, in which no vector straddles two cache lines."""
    block = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """A row-major copy, aligned if it is large enough for that to pay."""
    if array.nbytes < _LEAST_ALIGNED_BYTES:
        return array.copy()
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def allocator(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[], np.ndarray]:
    """A function that gives an uninitialised array each time it is called."""
    size = math.prod(shape) * dtype.itemsize
    if size < POOLED_BYTES:
        return partial(np.empty, shape, dtype)
    step = 1 << (size.bit_length() - 4)  # eight sizes to an octave, so that changing shapes share blocks
    return partial(_pooled, shape, dtype, -(-size // step) * step)
