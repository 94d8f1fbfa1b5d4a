"""Which steps a profiler records."""

from __future__ import annotations

import enum
from collections.abc import Callable

from oarlock.io.checks import expect


class ProfilerState(enum.Enum):
    """What a profiler does during a step. RECORD_AND_RETURN is the last step of a recording."""

    CLOSED = 0
    READY = 1
    RECORD = 2
    RECORD_AND_RETURN = 3


Scheduler = Callable[[int], ProfilerState]


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Scheduler:
    """After `skip_first` steps, cycles through the states for so many steps each: `repeat` times, or for ever."""
    expect(
        record > 0 and min(closed, ready, repeat, skip_first) >= 0,
        f"make_scheduler: record must be positive and no count negative, but {closed=}, {ready=}, {record=}, "
        f"{repeat=} and {skip_first=}",
    )

    def state_at(step: int) -> ProfilerState:
        cycle, place = divmod(step - skip_first, closed + ready + record)
        if cycle < 0 or 0 < repeat <= cycle or place < closed:
            return ProfilerState.CLOSED
        if place < closed + ready:
            return ProfilerState.READY
        return (
            ProfilerState.RECORD if place < closed + ready + record - 1 else ProfilerState.RECORD_AND_RETURN
        )

    return state_at


def as_scheduler(given: Scheduler | tuple[int, int] | None) -> Scheduler:
    if given is None:
        return lambda step: ProfilerState.RECORD
    if callable(given):
        return given
    expect(
        isinstance(given, tuple | list) and len(given) == 2 and max(given[0], 0) < given[1],
        f"Profiler: scheduler must be a function, or the steps (start, end) with start < end, not {given!r}",
    )
    start = max(given[0], 0)
    return make_scheduler(closed=max(start - 1, 0), ready=min(start, 1), record=given[1] - start, repeat=1)
