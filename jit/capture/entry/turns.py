"""Calls that update the same outside object take turns, in the order of their arrival.

A graph reads outside state when it starts and writes it when it ends, so two that overlap would lose an update.
Turns only spare work: each call also checks, before it writes, that what it read is unchanged. So a thread that
others may be waiting for never waits here, and there is no deadlock.
"""

from __future__ import annotations

import os
import threading

from ...building import is_building

# For each call: a lock that it holds until it ends, its thread, and the objects that it updates.
_queue: dict[threading.Lock, tuple[int, tuple[object, ...]]] = {}
ended = 0  # counts the turns

os.register_at_fork(after_in_child=_queue.clear)  # the other threads are gone


def begin(lock: threading.Lock, objects: tuple[object, ...], ended_before: int) -> bool:
    """Waits for the earlier calls that update any of `objects`.

    True if one may have ended since the count was `ended_before`, so that the caller has to read its inputs again.
    """
    thread = threading.get_ident()
    _queue[lock] = thread, objects
    if len(_queue) > 1:
        queue = _queue.copy()
        locks = list(queue)
        earlier = [other for other in locks[: locks.index(lock)] if other.locked()]
        if is_building() or any(queue[other][0] == thread for other in earlier):
            return False
        wanted = set(map(id, objects))
        for other in earlier:
            if not wanted.isdisjoint(map(id, queue[other][1])):
                with other:
                    pass
    return ended != ended_before


def end(lock: threading.Lock) -> None:
    global ended
    ended += 1
    _queue.pop(lock, None)


def is_contended(ended_before: int) -> bool:
    """Whether any call has had a turn since the count was `ended_before`, or another thread has one now."""
    thread = threading.get_ident()
    return ended != ended_before or any(other != thread for other, _ in _queue.copy().values())
