"""The setting in which a graph is built or compiled."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from oarlock.eager.core.mode import state
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.precision import Policy
from oarlock.runtime import signals
from oarlock.runtime.cpu import compiler
from oarlock.runtime.ir import symbolic

T = TypeVar("T")
# Converted code takes a dozen frames for each one of the original, and a pass several for each region.
_FRAMES = 6000
_builder: int | None = None  # the thread that holds the lock


class _Spent(threading.local):
    seconds = 0.0  # of this thread's own time inside `compile_lock`, to which a busy machine adds nothing


spent = _Spent()


def is_building() -> bool:
    return _builder == threading.get_ident()


def is_busy() -> bool:
    """Whether any thread is building a graph."""
    return _builder is not None


@contextlib.contextmanager
def recursion_limit(frames: int) -> Iterator[None]:
    """Raises Python's limit to at least this. All threads share the limit, so use it only inside `compile_lock`."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, frames))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def with_deep_stack(work: Callable[[], T]) -> T:
    """`work()`, with room for its frames in one block of memory.

    CPython maps a block of 16 KB whenever a call passes the end of the last one, and unmaps it on the return. In
    converted code that would take a sixth of the time. This function claims half of a far larger block.
    """
    return work()


with_deep_stack.__code__ = with_deep_stack.__code__.replace(co_stacksize=1 << 16)


@contextlib.contextmanager
def _outside_the_graph(grad_enabled: bool, policy: Policy | None) -> Iterator[None]:
    """What a signal handler does with tensors is no part of the graph that it has interrupted."""
    builder, symbolic.active.builder = symbolic.active.builder, None
    try:
        with modes(None, grad_enabled):
            state.autocast = policy
            yield
    finally:
        symbolic.active.builder = builder


@contextlib.contextmanager
def compile_lock() -> Iterator[None]:
    """Held while a graph is built, so that one thread builds at a time. The holder may take it again."""
    global _builder
    if is_building():
        yield
        return
    for_handlers = functools.partial(_outside_the_graph, state.grad_enabled, state.autocast)
    with signals.passing_through(for_handlers), compiler.compile_lock(), recursion_limit(_FRAMES):
        start = time.thread_time()
        try:
            _builder = threading.get_ident()
            yield
        finally:
            _builder = None
            spent.seconds += time.thread_time() - start
