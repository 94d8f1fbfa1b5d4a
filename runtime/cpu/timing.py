"""When each kernel of a graph ran. A launch is known by the address of its entry in its graph's `KernelTable`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..plan.plan import Launch
from .support import support
from .table import KernelTable

MOST_EVENTS = 1 << 21

_lock = threading.Lock()


class KernelEvent(NamedTuple):
    """Times are those of `time.monotonic_ns`. A launch with `parts` has further events for them, on any thread."""

    launch: Launch
    thread: int
    start: int
    end: int


@dataclass
class Recording:
    events: list[KernelEvent] = field(default_factory=list)
    dropped: int = 0  # beyond `MOST_EVENTS`


# Never freed: a kernel on another thread may still write to it after a recording has ended.
_words = np.empty((0, 4), np.int64)


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    """Times the kernels of all graphs, on all threads. The events are there once the block has ended."""
    global _words
    if not _lock.acquire(blocking=False):
        raise RuntimeError("kernels are already being timed")
    native, result = support(), Recording()
    try:
        KernelTable.hold_all()
        _words = _words if len(_words) else np.empty((MOST_EVENTS, 4), np.int64)
        native.word("event_count").value, native.word("event_room").value = 0, MOST_EVENTS
        native.word("events").value = _words.ctypes.data
        yield result
    finally:
        native.word("events").value = 0
        count, launches = native.word("event_count").value, KernelTable.all_launches()
        rows = _words[:count].tolist()
        result.events = [KernelEvent(launches[tag], *rest) for tag, *rest in rows if tag in launches]
        result.dropped = count - len(result.events)
        KernelTable.held = None
        _lock.release()
