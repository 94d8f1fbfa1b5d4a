"""`Profiler`: a `jit.profile` that is open during the steps that a schedule chooses."""

from __future__ import annotations

import contextlib
import datetime
import enum
import os
import platform
from collections.abc import Callable, Iterable, Sequence

from oarlock.eager.core.origin import warn_user
from oarlock.eager.serialization.files import PathLike, file_name
from oarlock.jit.inspection.profiling import Profile, TraceEvent, profile, write_trace

from .events import RecordEvent, TracerEventType, collector
from .schedule import ProfilerState, Scheduler, as_scheduler
from .tables import SortedKeys, SummaryView, tables
from .timer import StepTimer

_RECORDING = (ProfilerState.RECORD, ProfilerState.RECORD_AND_RETURN)


class ProfilerTarget(enum.Enum):
    """A kind of device. Only the CPU is timed."""

    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM_DEVICE = 3


def export_chrome_tracing(dir_name: PathLike, worker_name: str | None = None) -> Callable[[Profiler], None]:
    """An `on_trace_ready` that writes each recording to a new file in the folder."""

    def export(profiler: Profiler) -> None:
        worker = worker_name or f"host_{platform.node()}pid_{os.getpid()}"
        name = f"{worker}_time_{datetime.datetime.now():%Y_%m_%d_%H_%M_%S_%f}.paddle_trace.json"
        os.makedirs(dir_name, exist_ok=True)
        profiler.export(os.path.join(os.fsdecode(dir_name), name))

    return export


class Profiler:
    """Times steps, `RecordEvent`s and the kernels of captured functions. Call `step` after each step.

    `scheduler` is the steps `(start, end)` to record, or a function from a step to a `ProfilerState`. By default
    all steps are one recording. `on_trace_ready` is called after each, and by default writes to `./profiler_log`.
    """

    def __init__(
        self,
        *,
        targets: Iterable[ProfilerTarget] | None = None,
        scheduler: Scheduler | tuple[int, int] | None = None,
        on_trace_ready: Callable[[Profiler], None] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
        emit_nvtx: bool = False,
        custom_device_types: Sequence[str] = [],
        with_flops: bool = False,
    ) -> None:
        lacking = {
            "profile_memory": profile_memory,
            "emit_nvtx": emit_nvtx,
            "custom_device_types": custom_device_types,
            "with_flops": with_flops,
        }
        if asked := [name for name, value in lacking.items() if value]:
            raise NotImplementedError(
                f"Profiler measures only time on the CPU, so leave out {', '.join(asked)}"
            )
        for target in targets or ():
            if target is not ProfilerTarget.CPU:
                warn_user(f"Profiler measures only time on the CPU, and leaves out {target}")
        self.scheduler = as_scheduler(scheduler)
        self.on_trace_ready = on_trace_ready or export_chrome_tracing("./profiler_log")
        self.record_shapes, self.timer_only = record_shapes, timer_only
        self.step_num, self.current_state = 0, self.scheduler(0)
        self._timer: StepTimer | None = None
        self._open = contextlib.ExitStack()
        self._profile: Profile | None = None
        self._step_event = RecordEvent("")
        self._events: list[TraceEvent] | None = None  # of the last recording that has ended

    def __enter__(self) -> Profiler:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begins the first step."""
        self._timer = StepTimer()
        self._begin_step()

    def step(self, num_samples: int | None = None) -> None:
        """Ends a step of `num_samples` samples, and begins the next."""
        self._started("step").step(num_samples)
        self._step_event.end()
        self.step_num += 1
        previous, self.current_state = self.current_state, self.scheduler(self.step_num)
        if previous is ProfilerState.RECORD_AND_RETURN or self.current_state not in _RECORDING:
            self._end_recording()
        self._begin_step()

    def stop(self) -> None:
        """Ends the recording, and prints the speed of the steps after the first ten."""
        timer, self._timer = self._timer, None
        self._step_event.end()
        self._end_recording()
        if timer is not None and (text := timer.summary()):
            print(text)

    def step_info(self, unit: str | None = None) -> str:
        """The mean time and speed of the steps since the last call. `unit` names the samples."""
        return self._started("step_info").info(unit or "samples")

    def export(self, path: PathLike = "", format: str = "json") -> None:
        """Writes the last recording, if there is one, in Chrome's trace format."""
        if format != "json":
            raise NotImplementedError(f"Profiler.export writes only the format 'json', not {format!r}")
        if self._events is not None:
            write_trace(file_name(path, "Profiler.export"), self._events)

    def summary(
        self,
        sorted_by: SortedKeys = SortedKeys.CPUTotal,
        op_detail: bool = True,
        thread_sep: bool = False,
        time_unit: str = "ms",
        views: SummaryView | Sequence[SummaryView] | None = None,
    ) -> None:
        """Prints tables of the last recording. `op_detail` parts kernels by line, and `thread_sep` by thread."""
        chosen = [views] if isinstance(views, SummaryView) else views
        if text := tables(
            self._events or [], sorted_by, op_detail, thread_sep, time_unit, chosen, self.record_shapes
        ):
            print(text)

    def _started(self, name: str) -> StepTimer:
        if self._timer is None:
            raise RuntimeError(f"Profiler.{name} can be called only between start() and stop()")
        return self._timer

    def _begin_step(self) -> None:
        if self.timer_only or self.current_state not in _RECORDING:
            return
        if self._profile is None:
            self._profile, collector.spans = self._open.enter_context(profile()), []
        self._step_event = RecordEvent(f"ProfileStep#{self.step_num}", TracerEventType.ProfileStep)
        self._step_event.begin()

    def _end_recording(self) -> None:
        if self._profile is not None:
            finished, spans = self._profile, collector.spans
            self._profile = collector.spans = None
            self._open.close()
            self._events = finished._trace_events(spans or ())
            self.on_trace_ready(self)
