"""What a call of a function under `to_static` does first: it runs a capture that it has used before, if one fits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.eager.core.mode import state

from ..capture.outside.guard_set import MISS
from ..execution.stats import Stats
from ..options import Options, switches
from .arguments import Args, Function, Kwargs
from .history import CaptureRecord, GuardedCall, with_newest

if TYPE_CHECKING:
    from .captures import Captures


class Cache:
    """The captures that one wrapper, or one part of a function, has used. Others may share its `captures`."""

    def __init__(self, captures: Captures, options: Options | None = None) -> None:
        self.captures, self.stats = captures, Stats()
        self.calls: dict[GuardedCall, CaptureRecord] = {}
        self.is_rolled_back = False
        self.options = options or captures.options  # the wrapper's own: `jit.save` reads its `input_spec`

    def call(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        if state.tracer is not None or self.is_rolled_back or not switches.enabled:
            return function(*args, **kwargs)
        if self.captures.user is not self.stats:
            self.captures.hand_to(self.stats)
        self.stats.calls += 1
        tried = self.calls
        for call in tried:
            result = call(function, args, kwargs)
            if result is not MISS:
                return result
        return self.captures.call(function, args, kwargs, tried, self._note)

    def _note(self, call: GuardedCall, record: CaptureRecord) -> None:
        self.calls = with_newest(self.calls, call, record)

    def newest_first(self) -> list[CaptureRecord]:
        return list(self.calls.values())[::-1]
