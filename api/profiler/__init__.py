"""Paddle's profiler, on top of `jit.profile`."""

from .events import RecordEvent, TracerEventType
from .profiler import Profiler, ProfilerTarget, export_chrome_tracing
from .schedule import ProfilerState, make_scheduler
from .tables import SortedKeys, SummaryView

__all__ = [
    "Profiler", "ProfilerState", "ProfilerTarget", "RecordEvent", "SortedKeys", "SummaryView",
    "TracerEventType", "export_chrome_tracing", "make_scheduler",
]  # fmt: skip
