"""What a call of a function under `to_static` does: run a capture whose guards hold, make a new one, or run eagerly."""

from __future__ import annotations

import functools
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Mapping

from oarlock.eager import Tensor
from oarlock.eager.core.mode import state
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.roles import is_library

from .. import building
from ..capture.core.hints import CaptureHints
from ..capture.entry import turns
from ..capture.outside import patches
from ..capture.outside.guard_set import MISS
from ..capture.session import Captured, capture_call
from ..errors import CaptureError, CaptureWarning
from ..execution.plan import ExecutionPlan, Level
from ..execution.stats import Stats
from ..options import Options, switches
from ..wording import quoted_name
from .arguments import Args, Arguments, Function, Kwargs, apply_specs, parameter_names, specs_of
from .eager_retry import after_failure
from .fallback import Runtime, function_of
from .history import CaptureHistory, CaptureRecord

# What a capture leaves for later calls. It makes the call if its guards hold, and otherwise gives `MISS`.
GuardedCall = Callable[[Function, Args, Kwargs], object]

_MOST_SEEN = 4  # values remembered for each path, to tell which keep changing
_MOST_OVERTAKEN = 16  # times that one call tries its guards again, because other threads' calls came between
MOST_CAPTURES = 32  # kept for one function; the oldest goes first


class Cache:
    """The captures of one function, or of one method on one instance.

    `caller` is the cache of a function that fell back, for which the captures and runs of this one count.
    """

    def __init__(self, options: Options, caller: Cache | None = None) -> None:
        self.options, self.hints, self.history = options, CaptureHints(), CaptureHistory()
        self.stats: Stats = caller.stats if caller else Stats()
        self._counted = Stats() if caller else self.stats  # where calls count
        # Oldest first. Other threads may be going through it, so it is replaced and never changed.
        self.calls: dict[GuardedCall, CaptureRecord] = {}
        self.latest: Region | None = None
        self.latest_arguments: Arguments | None = None
        self.is_rolled_back = False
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
        return self._after_miss(tried, function, args, kwargs)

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
            with building.compile_lock():
                fresh = [call for call in self.calls if call not in tried]
                calls = fresh or [self._capture(function, args, kwargs)]
                tried, swaps = self.calls, patches.swaps
            for call in calls:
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
        if captured.graph is not None:
            self.latest = captured.graph
            self.latest_arguments = specs_of(names, is_method, args, kwargs, captured.observed)
        return captured

    def _capture(self, function: Function, args: Args, kwargs: Kwargs) -> GuardedCall:
        cause = self.history.cause(self.calls.values(), function, args, kwargs)
        captured = self.capture(function, args, kwargs)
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
            if captured.raises or self.options.full_graph:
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
        if self.options.full_graph:
            raise error
        error.__cause__ = None  # its traceback holds the arguments
        call = captured.make(functools.partial(self._refused, error), None)
        self._keep(call, record, captured.observed, function)
        self._warn("fallback", f"{quoted_name(function)} runs eagerly: {error.describe()}")
        return result

    def _refused(self, error: CaptureError, function: Function, args: Args, kwargs: Kwargs) -> object:
        if self.options.full_graph:
            raise error from None
        self._warn("fallback", f"{quoted_name(function)} runs eagerly: {error.describe()}")
        self._counted.eager_calls += 1
        return self._callees.run(function, *args, **kwargs)

    @functools.cached_property
    def _callees(self) -> _Callees:
        return _Callees(lambda: Cache(Options(backend=self.options.backend), self))

    def callee_caches(self) -> list[Cache]:
        """Those of the functions that this one has called while it ran eagerly."""
        return self._callees.caches if "_callees" in vars(self) else []

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_user(message, CaptureWarning)


class _Callees(Runtime):
    """Captures what a function calls while it runs eagerly. Each call site has a cache of its own."""

    def __init__(self, make_cache: Callable[[], Cache]) -> None:
        super().__init__()
        self._make_cache = make_cache
        self._caches: dict[tuple[object, ...], Cache] = {}

    @property
    def caches(self) -> list[Cache]:
        return list(self._caches.values())

    def callee(self, target: Function) -> Function:
        function, bound = function_of(target)
        if function is None:
            return target
        is_layers = bound and isinstance(bound[0], Layer) and function.__name__ in ("__call__", "forward")
        if is_library(function.__module__) and not is_layers:
            return target
        return functools.partial(self._call, (sys._getframe(1).f_lasti, function.__code__), function, *bound)

    def _call(
        self, site: tuple[int, types.CodeType], function: Function, /, *args: object, **kwargs: object
    ) -> object:
        if not _holds_tensor((*args, *kwargs.values())):
            return function(*args, **kwargs)
        key = site, type(args[0]) if args else None
        if key not in self._caches:
            self._caches[key] = self._make_cache()
        return self._caches[key].call(function, args, kwargs)


def _holds_tensor(value: object, depth: int = 2) -> bool:
    if depth and type(value) is dict:
        return any(_holds_tensor(part, depth - 1) for part in value.values())
    if depth and (type(value) is list or type(value) is tuple):
        return any(_holds_tensor(part, depth - 1) for part in value)
    return isinstance(value, Tensor)
