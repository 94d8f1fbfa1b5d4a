"""Puts an inaccessible page right after, or right before, every buffer that generated code is given.

Memory is cut into slots of one size, each of which begins with such a page, and a buffer has a slot to itself.
"""

import ctypes
import gc
import itertools
import mmap
import platform

import numpy as np

from oarlock.runtime.cpu import calling, driver
from oarlock.runtime.cpu.support import support
from oarlock.runtime.schedule.arena import Shelf

_PAGE, _SLOT, _COUNT = mmap.PAGESIZE, 1 << 22, 2048
_BOX_HEADER = 2 * _PAGE  # from a box to its data: room for an inaccessible page between them
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _pages(size, inaccessible):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = np.frombuffer(mmap.mmap(-1, size, flags), np.uint8)
    start = memory.ctypes.data
    for offset in inaccessible:
        if _protect(start + offset, _PAGE, 0):
            raise OSError("mprotect failed")
    return memory


def _slots():
    return _pages(_COUNT * _SLOT + _PAGE, range(0, _COUNT * _SLOT + 1, _SLOT))


class Guards:
    """Changes the process for good, so make it before anything has run. `side` is "after" or "before"."""

    def __init__(self):
        self.side, self._boxes, self._slots_in_use = "after", [], 0
        self._workspace, self._operands = _slots(), _slots()

        self._launch, support().launch = support().launch, self._launch_on_copies

        driver._MOST_STACK_BYTES = 0
        calling._take_workspace = lambda size: self._workspace
        place = Shelf.place

        def place_exactly(shelf, buffer, elements, *rest):
            place(shelf, buffer, elements, *rest)
            lease = shelf._leases[buffer]
            lease.exact = max(getattr(lease, "exact", 0), elements * buffer.dtype.itemsize)

        Shelf.place, Shelf.arranged = place_exactly, lambda shelf: self._arranged(shelf)

        driver.ALIGNMENT = calling.ALIGNMENT = _BOX_HEADER
        word = ctypes.c_int64
        self._callbacks = {
            "box_new": ctypes.CFUNCTYPE(word, word, word)(self._box_new),
            "heap_take": ctypes.CFUNCTYPE(word)(lambda: 0),
        }
        for name, callback in self._callbacks.items():
            support().symbols[name] = ctypes.cast(callback, ctypes.c_void_p).value

    def begin(self, side):
        """Between programs: nothing may hold a box any more."""
        gc.collect()
        self.side = side
        self._boxes.clear()

    def _offset(self, slot, size):
        if slot >= _COUNT or size > _SLOT - _PAGE:
            raise MemoryError("too much for the guarded slots")
        return (slot + 1) * _SLOT - size if self.side == "after" else slot * _SLOT + _PAGE

    def _launch_on_copies(self, header, *arrays):
        """Inputs, constants and results, whoever made them. Eager mode's kernels come this way too.

        A graph may call one of those, which then takes the slots after the graph's.
        """
        copies, extents, base = list(arrays), [], self._operands.ctypes.data
        for slot, array in enumerate(arrays):
            first = next(at for at, other in enumerate(arrays) if other is array)
            if first < slot:  # a kernel may write two parts of one buffer
                copies[slot] = copies[first]
            elif array is not self._workspace:
                start = array.ctypes.data
                low, high = np.lib.array_utils.byte_bounds(array) if array.size else (start, start)
                offset = self._offset(self._slots_in_use + slot, high - low)
                ctypes.memmove(base + offset, low, high - low)
                extents.append((low, base + offset, ctypes.string_at(low, high - low)))
                copies[slot] = np.ndarray(
                    array.shape, array.dtype, self._operands, offset + start - low, array.strides
                )
        self._slots_in_use += len(arrays)
        try:
            status = self._launch(header, *copies)
        finally:
            self._slots_in_use -= len(arrays)
        for original, copy, before in extents:
            if ctypes.string_at(copy, len(before)) != before:
                ctypes.memmove(original, copy, len(before))
        return status

    def _arranged(self, shelf):
        """The buffers of the arena and of row_tiling. A band's scratch area is itself a run of whole slots."""
        slots = itertools.count()
        for lease in dict.fromkeys(shelf._leases.values()):
            whole, rest = divmod(lease.exact, _SLOT)
            if whole and not rest:
                lease.offset = min(itertools.islice(slots, whole)) * _SLOT
            else:
                lease.offset = self._offset(next(slots), lease.exact)
        return {buffer: lease.offset for buffer, lease in shelf._leases.items()}, next(slots) * _SLOT

    def _box_new(self, heap, size):
        if not 0 <= size < 1 << 30:
            return 0
        end = _BOX_HEADER + -(-size // _PAGE) * _PAGE
        self._boxes.append(memory := _pages(end + _PAGE, [end if self.side == "after" else _PAGE]))
        start = end - size - _BOX_HEADER if self.side == "after" else 0
        if start % 64 > 56 or platform.machine() != "x86_64":  # the count of references is atomic
            start -= start % 8
        memory[start + _BOX_HEADER :][:size] = 0x7B  # so that reading what was never written shows
        memory[start : start + 8].view(np.int64)[0] = 1  # one reference, and no block for `free`
        return memory.ctypes.data + start
