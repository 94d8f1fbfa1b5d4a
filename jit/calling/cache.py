"""What a call of a function under `to_static` does: run a capture whose guards hold, make a new one, or run eagerly."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Collection, Mapping

from oarlock.eager.core.mode import state
from oarlock.eager.core.origin import warn_user
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.types import TensorType

from .. import building
from ..capture.core.hints import CaptureHints
from ..capture.entry import turns
from ..capture.outside import patches
from ..capture.outside.guard_set import MISS
from ..capture.session import Captured, capture_call
from ..errors import CallOut, CaptureError, CaptureWarning
from ..execution.plan import ExecutionPlan, Level
from ..execution.stats import Stats
from ..options import Options, switches
from ..wording import quoted_name
from .arguments import Args, Arguments, Function, Kwargs, apply_specs, parameter_names, specs_of
from .budget import Budget
from .eager_retry import after_failure
from .history import CaptureHistory, CaptureRecord
from .parts import Parts

# What a capture leaves for later calls. It makes the call if its guards hold, and otherwise gives `MISS`.
GuardedCall = Callable[[Function, Args, Kwargs], object]

_MOST_SEEN = 4  # values remembered for each path, to tell which keep changing
_MOST_OVERTAKEN = 16  # times that one call tries its guards again, because other threads' calls came between
_SURE_CAPTURES = 3  # of the outermost function, since a size becomes an input at its third value
_MOST_PLAIN_CALLS = 10_000
_MOST_RECURSIVE_CALLS = 32  # inside branches on tensors, where there is another way to run the function
# Calls in progress of functions that have no one graph. Each break is one, and takes several of Python's frames.
_MOST_NESTED = 32
MOST_CAPTURES = 32  # kept for one function; the oldest goes first
_ALLOWED = (CallOut.MARKED, CallOut.SIMPLE_READ, CallOut.CHANGING)  # graph breaks, with `full_graph=True` too


class _Nested(threading.local):
    count = 0


_nested = _Nested()


def _makes_tensors(graph: Region) -> bool:
    return any(type(value.type) is TensorType for node in graph.walk() for value in node.results)


class Cache:
    """The captures of one function, or of one method on one instance.

    `caller` is the cache of the function that this is a part of, for which the captures and runs of this one count.
    """

    def __init__(self, options: Options, caller: Cache | None = None) -> None:
        self.options, self.history = options, CaptureHistory()
        self.hints = CaptureHints(may_break=True, breaks_at_changes=bool(caller) or not options.full_graph)
        if not options.full_graph:
            self.hints.most_recursive_calls = _MOST_RECURSIVE_CALLS
        self.budget: Budget = caller.budget if caller else Budget()
        self._is_part = caller is not None
        self._known_parts: dict[object, Cache] = caller._known_parts if caller else {}
        self.stats: Stats = caller.stats if caller else Stats()
        self._counted = Stats() if caller else self.stats  # where calls count
        # Oldest first. Other threads may be going through it, so it is replaced and never changed.
        self.calls: dict[GuardedCall, CaptureRecord] = {}
        self.latest: Region | None = None
        self.latest_arguments: Arguments | None = None
        self.is_rolled_back = False
        # Python is quicker at a part without tensor ops. Another path may have some, so it is tried again after these.
        self._plain_calls = 0
        self._observed: Mapping[str, object] = {}
        self._warned: set[str] = caller._warned if caller else set()

    def call(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        if state.tracer is not None or self.is_rolled_back or not switches.enabled:
            return function(*args, **kwargs)
        self._counted.calls += 1
        tried = self.calls
        for call in tried:
            result = call(function, args, kwargs)
            if result is not MISS:
                return result
        if self._plain_calls > 0:
            self._plain_calls -= 1
            return function(*args, **kwargs)
        if self._may_capture():
            return self._after_miss(tried, function, args, kwargs)
        return self._over_budget(function, args, kwargs)

    def _may_capture(self) -> bool:
        count = self.history.count
        is_sure = self.options.full_graph or (not self._is_part and count < _SURE_CAPTURES)
        return is_sure or self.budget.allows(count)

    def _over_budget(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        if self.history.count >= _SURE_CAPTURES and "cache" not in self._warned:
            cause = self.history.cause(self.calls.values(), function, args, kwargs)
            message = (
                f"has been captured {self.history.count} times, so new kinds of call run eagerly for a while"
            )
            self._warn("cache", f"{quoted_name(function)} {message}. This time, {cause}")
        self._counted.eager_calls += 1
        return function(*args, **kwargs)

    def _again(self, function: Function, args: Args, kwargs: Kwargs) -> object:
        self._counted.calls -= 1
        return self.call(function, args, kwargs)

    def _after_miss(
        self, tried: Collection[GuardedCall], function: Function, args: Args, kwargs: Kwargs
    ) -> object:
        """Captures, unless other threads have done so, or have made the guards fail only for a moment."""
        if threading.active_count() > 1:
            tried = ()
        overtaken = 0
        while True:
            ended = turns.ended
            with building.compile_lock(), self.budget.spending():
                fresh = [call for call in self.calls if call not in tried]
                calls = fresh or [self._capture(function, args, kwargs)]
                tried, swaps = self.calls, patches.swaps
            for call in calls:
                is_compiled_now = not fresh and (record := self.calls.get(call)) and record.program
                with self.budget.spending() if is_compiled_now else contextlib.nullcontext():
                    result = call(function, args, kwargs)
                if result is not MISS:
                    return result
            if overtaken < _MOST_OVERTAKEN and (turns.is_contended(ended) or patches.swaps != swaps):
                tried, overtaken = (), overtaken + 1
            elif not fresh:
                error = CaptureError("what the function reads changed while it was being captured")
                self.calls = {call: record for call, record in self.calls.items() if call not in calls}
                self.history.add_fallback(self._counted.calls, error)
                return self._refused(error, function, args, kwargs)

    def capture(self, function: Function, args: Args, kwargs: Kwargs) -> Captured:
        names = parameter_names(function)
        specs, is_method = self.options.input_spec, self.options.is_method
        for problem in apply_specs(specs, names, is_method, args, kwargs, self.hints):
            self._warn("input_spec", problem)
        captured = capture_call(function, args, kwargs, names, self.hints)
        self.latest = captured.graph or self.latest
        if captured.error is None or captured.error.call_out is CallOut.MARKED:
            self.latest_arguments = specs_of(names, is_method, args, kwargs, captured.observed)
        return captured

    def _capture(self, function: Function, args: Args, kwargs: Kwargs) -> GuardedCall:
        cause = self.history.cause(self.calls.values(), function, args, kwargs)
        captured = self.capture(function, args, kwargs)
        if self._is_part and captured.graph and not _makes_tensors(captured.graph):
            self._plain_calls = min(4 * self._counted.calls, _MOST_PLAIN_CALLS)
            return lambda function, args, kwargs: function(*args, **kwargs)
        program = self.program(captured)
        record = self.history.add(self._counted.calls, cause, captured, program, function, args)
        if program is not None:
            failed = functools.partial(after_failure, self._counted, captured.has_more_to_do)
            call = captured.make(program.entry, failed, functools.partial(Cache._again, weakref.proxy(self)))
            self.stats.captures += 1
        else:
            assert captured.error is not None
            run = functools.partial(self._refused, captured.error)
            if captured.raises:
                run = functools.partial(self._raises, captured, record)
            call = captured.make(run, None)
            if captured.raises or self.is_error(captured.error):
                return call
        self._keep(call, record, captured.observed, function)
        return call

    def program(self, captured: Captured) -> ExecutionPlan | None:
        level = Level.REFERENCE if self.options.backend == "reference" else Level.NATIVE
        graph = captured.graph
        return None if graph is None else ExecutionPlan(graph, self.stats, level, list(captured.history))

    def _keep(
        self, call: GuardedCall, record: CaptureRecord, observed: Mapping[str, object], function: Function
    ) -> None:
        for path, value in observed.items():
            if len(seen := self.hints.seen.setdefault(path, set())) < _MOST_SEEN:
                seen.add(value)
        if len(self.calls) >= MOST_CAPTURES:
            changed = [
                f"`{path}`" for path, value in observed.items() if self._observed.get(path, value) != value
            ]
            what = ", ".join(changed[:5]) or "an object that it reads"
            message = f"has been captured {MOST_CAPTURES} times, because this keeps changing: {what}"
            self._warn("cache", f"{quoted_name(function)} {message}")
        kept = list(self.calls.items())[1 - MOST_CAPTURES :]
        self._observed, self.calls = observed, dict([*kept, (call, record)])

    def _raises(
        self, captured: Captured, record: CaptureRecord, function: Function, args: Args, kwargs: Kwargs
    ) -> object:
        """The call fails whatever its tensors hold. Eager mode gives the real error, traceback and effects."""
        self._counted.eager_calls += 1
        result = function(*args, **kwargs)
        error = captured.error  # eager mode has not failed, so capture is at fault
        assert error is not None
        if self.is_error(error):
            raise error
        error.__cause__ = None  # its traceback holds the arguments
        call = captured.make(functools.partial(self._refused, error), None)
        self._keep(call, record, captured.observed, function)
        self._warn("fallback", f"{quoted_name(function)} runs eagerly: {error.describe()}")
        return result

    def _refused(self, error: CaptureError, function: Function, args: Args, kwargs: Kwargs) -> object:
        if self.is_error(error):
            raise error from None
        run, has_pieces = self._parts.converted(function, error.break_line)
        is_expected = self._is_part or (
            error.call_out is not None if has_pieces else error.call_out in _ALLOWED
        )
        if not is_expected and "fallback" not in self._warned:
            outcome = "has a graph break" if has_pieces else "runs eagerly"
            self._warn("fallback", f"{quoted_name(function)} {outcome}: {error.describe()}")
        if has_pieces:
            self._counted.graph_breaks += 1
        else:
            self._counted.eager_calls += 1
        _nested.count += 1
        try:
            return (run if _nested.count <= _MOST_NESTED else function)(*args, **kwargs)
        finally:
            _nested.count -= 1

    def is_error(self, error: CaptureError) -> bool:
        """A part may be refused just because it is one, as its `backward()` is if the loss comes from another."""
        is_allowed = error.call_out in _ALLOWED or (self._is_part and error.call_out is None)
        return self.options.full_graph and not is_allowed

    def has_pieces(self, function: Function, error: CaptureError) -> bool:
        return self._parts.converted(function, error.break_line)[1]

    @functools.cached_property
    def _parts(self) -> Parts:
        options = Options(backend=self.options.backend, full_graph=self.options.full_graph)
        return Parts(lambda: Cache(options, self), self._known_parts)

    def part_caches(self) -> list[Cache]:
        """Those of its pieces, and of the functions that it has called from Python."""
        return self._parts.caches if "_parts" in vars(self) else []

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_user(message, CaptureWarning)
