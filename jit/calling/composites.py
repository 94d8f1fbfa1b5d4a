"""The graphs that eager mode runs in the place of a composite: see `eager/core/fusing.py`.

A kind of call gets one when it has come a few times, each later kind after twice as many. Sizes that keep changing
become open, as under `to_static`. All composites share one budget, so a short script does not wait for them.
"""

from __future__ import annotations

import functools
import time

from oarlock.eager.core.dispatch import has_own_operators
from oarlock.eager.core.fusing import compiler, op_by_op
from oarlock.eager.core.mode import settings, state

from .. import building
from ..capture.core.hints import CaptureHints
from ..capture.outside.guard_set import MISS, GuardSet
from ..capture.session import capture_call
from ..execution.plan import ExecutionPlan
from ..execution.stats import Stats
from ..options import switches
from .arguments import Args, Function, Kwargs, parameter_names
from .eager_retry import after_failure
from .history import GuardedCall, run_eagerly

ALLOWANCE = 0.5  # seconds
SHARE = 0.2  # of the time since the first composite came here
_MOST_GRAPHS = 12  # of one composite, since a call tries them in turn
_LARGE_LOOP = 200  # nodes
_BACKWARD = 2  # how much a graph costs in all, beside its forward pass


class _Account:
    began, spent = time.monotonic(), 0.0


def _holds_local_class(guards: GuardSet) -> bool:
    """Such a class may refer to the variables of the function that made it, such as a model. These graphs last."""
    return any(isinstance(obj, type) and "<locals>" in obj.__qualname__ for obj in guards.constants.values())


class Composite:
    def __init__(self, function: Function, name: str) -> None:
        self._function, self._calls, self.stats = function, tuple[GuardedCall, ...](), Stats(name=name)
        self._hints = CaptureHints(may_break=True, breaks_at_changes=True, name=name, large_loop=_LARGE_LOOP)
        self._misses = self._attempts = 0

    def run(self, args: Args, kwargs: Kwargs) -> object:
        if state.must_be_pure or not switches.enabled:
            return self._function(*args, **kwargs)
        for call in self._calls:
            result = call(self._function, args, kwargs)
            if result is not MISS:
                return result
        if not state.in_composite:
            self._misses += 1
        if self._misses < 1 << self._attempts:
            return op_by_op(self._function, args, kwargs)
        if not self._may_capture():
            return self._function(*args, **kwargs)
        self._misses, self._attempts, start = 0, self._attempts + 1, building.spent.seconds
        try:
            result = self._capture(args, kwargs)(self._function, args, kwargs)
        finally:
            _Account.spent += _BACKWARD * (building.spent.seconds - start)
        return self._function(*args, **kwargs) if result is MISS else result

    def _may_capture(self) -> bool:
        """Eager code never waits for another thread's graph. A GPU's launches are left as they are."""
        earned = ALLOWANCE + SHARE * (time.monotonic() - _Account.began)
        is_free = not building.is_busy() and settings.device is None and state.packer is None
        has_room = len(self._calls) < _MOST_GRAPHS and _Account.spent < earned
        return is_free and has_room and compiler.is_available() and has_own_operators()

    def _capture(self, args: Args, kwargs: Kwargs) -> GuardedCall:
        """Whatever goes wrong, now or in a run, is left to the composite itself, which raises its own error."""
        with building.compile_lock():
            captured = capture_call(
                self._function, args, kwargs, parameter_names(self._function), self._hints
            )
            if captured.graph is None:
                call = captured.make(run_eagerly, None)
            else:
                for node in captured.graph.walk():  # it serves every line that makes such a call
                    node.location = None
                program = ExecutionPlan(captured.graph, self.stats, history=list(captured.history))
                failed = functools.partial(after_failure, self.stats, True)
                call = captured.make(program.entry, failed, run_eagerly)
                self.stats.captures += 1
        if not captured.raises and not _holds_local_class(captured.guards):
            self._hints.note(captured.observed)
            self._calls = (call, *self._calls)
        return call
