"""Why each capture and fallback of a function happened. It is written at capture, and holds only text."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from oarlock.eager.core.origin import user_location
from oarlock.eager.layers import Layer
from oarlock.runtime.ir.graph import Location

from ..capture.outside.guard_set import GuardSet
from ..capture.session import Captured
from ..convert.source import is_piece
from ..errors import CaptureError
from ..execution.plan import ExecutionPlan
from ..wording import shown
from .arguments import Args, Arguments, Function, Kwargs

# What a capture leaves for later calls. It makes the call if its guards hold, and otherwise gives `MISS`.
GuardedCall = Callable[[Function, Args, Kwargs], object]

MOST_CAPTURES = 32  # kept for one function; the oldest goes first
MOST_EVENTS = 64
_MOST_COMPARED = 4  # of the latest captures, with a call that none of them fits


class CaptureEvent(NamedTuple):
    """One capture. With a `refusal` it gave no graph."""

    number: int
    call: int
    caller: Location | None
    cause: str
    refusal: str | None = None
    refused_at: Location | None = None
    varying: tuple[str, ...] = ()  # the numbers and sizes that its graph takes as inputs


class CaptureRecord(NamedTuple):
    """What `explain` and `jit.save` need of a capture. A cache keeps it only as long as the capture itself."""

    event: CaptureEvent
    guards: GuardSet
    program: ExecutionPlan | None
    error: CaptureError | None = None
    arguments: Arguments | None = None  # their form, unless the call could not be exported
    dynamic: frozenset[str] | None = None  # likewise, the paths of its dynamic sizes


def run_eagerly(function: Function, args: Args, kwargs: Kwargs) -> object:
    """The `GuardedCall` that has no guards and no graph."""
    return function(*args, **kwargs)


def with_newest(
    kept: dict[GuardedCall, CaptureRecord], call: GuardedCall, record: CaptureRecord
) -> dict[GuardedCall, CaptureRecord]:
    """Oldest first. Other threads may be going through `kept`, so it is replaced and never changed."""
    return dict([*list(kept.items())[1 - MOST_CAPTURES :], (call, record)])


def title_of(function: Function, args: Args) -> str:
    """A layer is known by its own class, whichever class its method comes from."""
    name = getattr(function, "__name__", None)
    if is_piece(getattr(function, "__code__", None)):
        return f"{function.__qualname__}, from line {function.__code__.co_firstlineno}"
    if name in ("__call__", "forward") and args and issubclass(type(args[0]), Layer):
        return f"{type(args[0]).__qualname__}.forward"
    return getattr(function, "__qualname__", None) or shown(function)


def record_of(event: CaptureEvent, captured: Captured, program: ExecutionPlan | None) -> CaptureRecord:
    """`event`, with what came of it."""
    if (error := captured.error) is not None:
        cause = error.cause.removesuffix(", which eager mode does not") if captured.raises else error.cause
        event = event._replace(refusal=cause, refused_at=error.location)
    else:
        event = event._replace(varying=tuple(access.label for access in captured.guards.varying.values()))
    return CaptureRecord(event, captured.guards, program, None if captured.raises else error)


class CaptureHistory:
    def __init__(self) -> None:
        self.title = ""
        self.events: deque[CaptureEvent] = deque(maxlen=MOST_EVENTS)
        self.count = 0

    def cause(self, kept: Collection[CaptureRecord], function: Function, args: Args, kwargs: Kwargs) -> str:
        """Why a call needs a new capture: the guard that fails in the capture that comes closest to fitting."""
        if not kept:
            return "no earlier capture was kept" if self.count else "the first call"
        latest = list(kept)[-_MOST_COMPARED:][::-1]
        trials = [(record.guards.trial(function, args, kwargs), record) for record in latest]
        trial, record = max(trials, key=lambda pair: pair[0].steps_passed)
        failure = trial.failure or "what the function reads changed during the check"
        return f"{failure} (a guard of capture {record.event.number})"

    def add(
        self,
        call: int,
        cause: str,
        captured: Captured,
        program: ExecutionPlan | None,
        function: Function,
        args: Args,
    ) -> CaptureRecord:
        self.title, self.count = title_of(function, args), self.count + 1
        record = record_of(CaptureEvent(self.count, call, user_location(), cause), captured, program)
        self.events.append(record.event)
        return record

    def add_fallback(self, call: int, error: CaptureError) -> None:
        """The latest capture has failed its own guards."""
        self.events.append(
            CaptureEvent(self.count, call, user_location(), "its own guards fail", error.cause)
        )
