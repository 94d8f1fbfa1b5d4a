"""Captures a function that the user has not asked to have captured, such as the step of `Model.fit`.

Such a function runs eagerly until a graph is likely to save more time than it takes to make. It never warns, and
has no graph breaks: a call that capture refuses runs eagerly. Timing decides only which mode runs, never a result.
"""

from __future__ import annotations

import math
import time
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.mode import state
from oarlock.eager.core.trees import leaves_with_paths

from ..capture.core.values import TooLarge, fingerprint
from ..capture.outside.guard_set import MISS
from ..errors import CaptureError
from ..execution.stats import Stats
from ..marks import Inlined
from ..options import Options, switches
from .account import Account
from .arguments import Args, Function, Kwargs, parameter_names
from .breaks import Breaks
from .budget import SHARE
from .captures import MOST_RECURSIVE_CALLS, Captures
from .history import GuardedCall

# What a capture takes with an empty cache of machine code, in seconds.
_CAPTURE, _CAPTURE_PER_OP = 0.05, 1e-3
# What a graph saves of an eager call: a share of it, and seconds for each op, up to a larger share.
_LEAST_SAVED, _SAVED_PER_OP, _MOST_SAVED = 0.3, 5e-6, 0.75
_TIMED_CALLS = 3  # before a capture: the first ones make an optimiser's state, and compile eager kernels
# A capture is dropped if each of its first `_TRIAL_CALLS` calls takes over `_TOO_SLOW` times as long as eager mode.
_TRIAL_CALLS, _TOO_SLOW = 32, 1.2
_WATCHED_CALLS = 16  # whose sizes tell the first capture which to leave open


class Payoff:
    """Decides when to capture. A miss is a call that no capture fits, and so runs eagerly."""

    def __init__(self, ops: int) -> None:
        self.ops = ops  # a guess at the size of the graph
        self.last_call = 0  # the number of the last call that is known to be coming
        self._spent = self._missed = 0.0  # seconds, in all captures and in all misses
        self._saved_by_hit = 0.0
        self._to_beat, self._trials = 0.0, 0  # of the latest capture
        self._begin(0)

    def _begin(self, call: int) -> None:
        self._began, self._misses, self._quickest = call, 0, math.inf

    def note_miss(self, seconds: float) -> None:
        self._misses += 1
        self._missed += seconds
        self._quickest = min(self._quickest, seconds)

    def note_capture(self, call: int, seconds: float) -> None:
        self._spent += seconds
        self._saved_by_hit = self._saving()
        self._to_beat, self._trials = _TOO_SLOW * self._quickest, _TRIAL_CALLS
        self._begin(call)

    def note_trial(self, seconds: float) -> bool | None:
        """Whether the latest capture is to be kept, or None if it is too soon to tell. After a loser, none is made."""
        self._trials -= 1
        if seconds <= self._to_beat:
            return True
        if self._trials > 0:
            return None
        self._spent = math.inf
        return False

    def _saving(self) -> float:
        return min(_LEAST_SAVED * self._quickest + _SAVED_PER_OP * self.ops, _MOST_SAVED * self._quickest)

    def affordable_ops(self, call: int, hits: int) -> int:
        """The size of the largest graph that is worth making for this call, or 0 if it is to run eagerly.

        The misses since the latest capture count as well as those to come, since a loop that has run for long
        is likely to go on. Captures that have not paid for themselves may take only a share of the eager time.
        """
        if self._misses < _TIMED_CALLS:
            return 0
        coming = max(self.last_call - call, 0) * self._misses / max(call - self._began, 1)
        cost, saving = _CAPTURE + _CAPTURE_PER_OP * self.ops, self._saving() * (self._misses + coming)
        debt = self._spent - hits * self._saved_by_hit / 2
        if saving < cost or debt > SHARE * self._missed + min(2 * cost, SHARE * coming * self._quickest):
            return 0
        return max(2 * self.ops, int(saving / _CAPTURE_PER_OP), 1)


class _Silent(Account):
    def warn(self, topic: str, message: str) -> None:
        pass


class _NoBreaks(Breaks):
    def __init__(self, counted: Stats) -> None:
        self._counted = counted

    def is_error(self, error: CaptureError) -> bool:
        return False

    def run(self, error: CaptureError, function: Function, args: Args, kwargs: Kwargs) -> object:
        self._counted.eager_calls += 1
        return function(*args, **kwargs)


class _WholeCaptures(Captures):
    def __init__(self, stats: Stats) -> None:
        super().__init__(Options(full_graph=True))
        self.hand_to(stats)
        self._account, self.breaks = _Silent(stats), _NoBreaks(stats)
        self.hints.breaks_at_changes, self.hints.most_recursive_calls = True, MOST_RECURSIVE_CALLS


class CapturedWhenItPays(Inlined):
    """`function`, which takes its arguments by position. `ops` is a guess at how many ops a call has."""

    def __init__(self, function: Function, ops: int) -> None:
        self.dygraph_function, self.stats = function, Stats()
        self._captures, self._payoff = _WholeCaptures(self.stats), Payoff(ops)
        self._on_trial: GuardedCall | None = None

    def __reduce__(self) -> tuple[type, tuple[Function, int]]:
        """A copy starts without captures."""
        return type(self), (self.dygraph_function, self._payoff.ops)

    def expect(self, calls: int) -> None:
        """Says that at least so many calls are coming."""
        self._payoff.last_call = max(self._payoff.last_call, self.stats.calls + calls)

    def __call__(self, *args: object) -> Any:
        function = self.dygraph_function
        if state.tracer is not None or not switches.enabled:
            return function(*args)
        self.stats.calls += 1
        tried = self._captures.kept
        for call in tried:
            result = self._try(call, args) if call is self._on_trial else call(function, args, {})
            if result is not MISS:
                return result
        stats, payoff, start = self.stats, self._payoff, time.perf_counter()
        if most := payoff.affordable_ops(stats.calls, stats.calls - stats.eager_calls - 1):
            self._captures.hints.most_nodes = most
            try:
                return self._captures.call(function, args, {}, tried, None)
            except TooLarge:
                payoff.ops = 2 * most
            finally:
                self._captures.hints.most_nodes = None
                self._on_trial = next((call for call in self._captures.kept if call not in tried), None)
                payoff.note_capture(stats.calls, time.perf_counter() - start)
        return self._call_eagerly(args)

    def _try(self, call: GuardedCall, args: Args) -> object:
        """A graph that is one call of machine code always wins. One that runs partly in Python may not."""
        before, start = self.stats.native_calls, time.perf_counter()
        result = call(self.dygraph_function, args, {})
        if result is not MISS:
            is_kept = self.stats.native_calls == before + 1 or self._payoff.note_trial(
                time.perf_counter() - start
            )
            if is_kept is False:
                self._captures.kept = {
                    kept: record for kept, record in self._captures.kept.items() if kept is not call
                }
            if is_kept is not None:
                self._on_trial = None
        return result

    def _call_eagerly(self, args: Args) -> object:
        self.stats.eager_calls += 1
        if self.stats.calls <= _WATCHED_CALLS:
            self._watch_sizes(args)
        start = time.perf_counter()
        result = self.dygraph_function(*args)
        self._payoff.note_miss(time.perf_counter() - start)
        return result

    def _watch_sizes(self, args: Args) -> None:
        seen = self._captures.hints.seen
        for name, arg in zip(parameter_names(self.dygraph_function), args):
            for path, leaf in leaves_with_paths(arg, name) if type(arg) is list else ():
                for axis, size in enumerate(leaf.shape if isinstance(leaf, Tensor) else ()):
                    seen.setdefault(f"{path}.shape[{axis}]", set()).add(fingerprint(size))
