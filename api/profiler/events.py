"""Named spans of time, which the open recording collects beside the kernels of `jit.profile`."""

from __future__ import annotations

import contextlib
import enum
import threading
import time
from typing import NamedTuple

from oarlock.eager.core.mode import is_capturing


class TracerEventType(enum.Enum):
    """The category of a span."""

    Dataloader = 1
    ProfileStep = 2
    Forward = 9
    Backward = 10
    Optimization = 11
    PythonOp = 13
    PythonUserDefined = 14


class Span(NamedTuple):
    """Times are those of `time.monotonic_ns`."""

    name: str
    category: str
    thread: int
    start: int
    end: int


class _Collector:
    spans: list[Span] | None = None  # None unless a profiler is recording


collector = _Collector()


class RecordEvent(contextlib.ContextDecorator):
    """Times a block, a function, or what lies between `begin` and `end`, while a `Profiler` records.

    Inside captured code it times nothing, so that a profile does not change the graph that it measures.
    """

    def __init__(self, name: str, event_type: TracerEventType = TracerEventType.PythonUserDefined) -> None:
        self.name, self.event_type = name, event_type
        self._start: int | None = None

    def _recreate_cm(self) -> RecordEvent:
        """Calls of a decorated function may overlap, so each has an event of its own."""
        return RecordEvent(self.name, self.event_type)

    def __enter__(self) -> RecordEvent:
        self.begin()
        return self

    def __exit__(self, *exception: object) -> None:
        self.end()

    def begin(self) -> None:
        """Starts the span."""
        if not is_capturing() and collector.spans is not None:
            self._start = time.monotonic_ns()

    def end(self) -> None:
        """Ends the span. It counts only if it began and ended during a recording."""
        if self._start is not None:
            start, spans, self._start = self._start, collector.spans, None
            if spans is not None:
                category = self.event_type.name
                spans.append(Span(self.name, category, threading.get_ident(), start, time.monotonic_ns()))
