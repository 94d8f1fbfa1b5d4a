"""The captures of one function's code. A call that fits none of them gets a new one, if the budget allows."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Collection, Iterable

from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.types import TensorType

from .. import building
from ..capture.core.hints import CaptureHints
from ..capture.entry import turns
from ..capture.outside import patches
from ..capture.outside.guard_set import MISS
from ..capture.session import Captured, capture_call
from ..errors import CallOut, CaptureError
from ..execution.plan import ExecutionPlan, Level
from ..execution.stats import Stats
from ..options import Options
from ..wording import quoted_name
from .account import Account
from .arguments import Args, Function, Kwargs, apply_specs, parameter_names, specs_of
from .breaks import Breaks
from .cache import Cache
from .eager_retry import after_failure
from .history import MOST_CAPTURES, CaptureHistory, CaptureRecord, GuardedCall, run_eagerly, with_newest

Note = Callable[[GuardedCall, CaptureRecord], None]  # is told which kept capture has served a call

_MOST_OVERTAKEN = 16  # times that one call tries its guards again, because other threads' calls came between
_SURE_CAPTURES = 3  # of the outermost function, since a size becomes an input at its third value
_MOST_PLAIN_CALLS = 10_000
MOST_RECURSIVE_CALLS = 32  # inside branches on tensors, where there is another way to run the function
_LASTING = 16  # calls of one wrapper, which show that it was not made for just one step


def capture_with(
    options: Options,
    hints: CaptureHints,
    warn: Callable[[str], object],
    function: Function,
    args: Args,
    kwargs: Kwargs,
) -> Captured:
    """One capture, inside `compile_lock`. `warn` is told of each argument that does not fit its spec."""
    names = parameter_names(function)
    for problem in apply_specs(options.input_spec, names, options.is_method, args, kwargs, hints):
        warn(problem)
    return capture_call(function, args, kwargs, names, hints)


def program_of(captured: Captured, options: Options, stats: Stats) -> ExecutionPlan | None:
    level = Level.REFERENCE if options.backend == "reference" else Level.NATIVE
    graph = captured.graph
    return None if graph is None else ExecutionPlan(graph, stats, level, list(captured.history))


def _makes_tensors(graph: Region) -> bool:
    return any(type(value.type) is TensorType for node in graph.walk() for value in node.results)


def _part_cache(options: Options, account: Account) -> Cache:
    return Cache(Captures(Options(backend=options.backend, full_graph=options.full_graph), account))


class Captures:
    """With an `account`, these are of a part of another function, for which their captures and runs count."""

    def __init__(self, options: Options, account: Account | None = None) -> None:
        self.options, self.history, self._is_part = options, CaptureHistory(), account is not None
        self.hints = CaptureHints(may_break=True, breaks_at_changes=self._is_part or not options.full_graph)
        if not options.full_graph:
            self.hints.most_recursive_calls = MOST_RECURSIVE_CALLS
        self.user: Stats | None = None  # of the cache that has called last
        self._counted = Stats()  # where calls count
        self._account = account = account or Account(self._counted)
        make_part = functools.partial(_part_cache, options, account)
        self.breaks = Breaks(options.full_graph, self._is_part, self._counted, account, make_part)
        self.kept: dict[GuardedCall, CaptureRecord] = {}
        self._made = 0  # since the budget began
        # Python is quicker at a part without tensor ops. Another path may have some, so it is tried again after these.
        self._plain_calls = 0

    def hand_to(self, user: Stats) -> None:
        """Counts for another cache from here on.

        A wrapper that follows a lasting one is likely to last too, as with the models of a sweep. So it gets graphs
        for its own sizes and numbers, and a budget of its own.
        """
        if self.user is not None and self.user.calls >= _LASTING and not user.calls:
            self.hints.seen, self._made = {}, 0
            self._account.renew()
        self.user = user
        self._counted.count_for(user)

    def call(
        self,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        tried: Collection[GuardedCall],
        note: Note | None,
    ) -> object:
        """Makes a call that none of `tried` fits."""
        if untried := [call for call in self.kept if call not in tried]:
            tried = [*tried, *untried]
            # Another wrapper made these. `jit.save` must not take that one's numbers for this one's.
            adopt = note and (
                lambda call, record: note(call, self._as_called(record, function, args, kwargs))
            )
            if (result := self._first_fit(untried, function, args, kwargs, adopt)) is not MISS:
                return result
        if self._plain_calls > 0:
            self._plain_calls -= 1
            return function(*args, **kwargs)
        is_sure = self.options.full_graph or (not self._is_part and self._made < _SURE_CAPTURES)
        if is_sure or self._account.budget.allows(self._made):
            return self._capture_and_call(function, args, kwargs, tried, note)
        if self._made >= _SURE_CAPTURES:
            self._warn_of_changes(function, args, kwargs, "New kinds of call run eagerly for a while")
        self._counted.eager_calls += 1
        return function(*args, **kwargs)

    def _as_called(
        self, record: CaptureRecord, function: Function, args: Args, kwargs: Kwargs
    ) -> CaptureRecord:
        if record.dynamic is None:
            return record
        specs = specs_of(parameter_names(function), self.options.is_method, args, kwargs, record.dynamic)
        return record._replace(arguments=specs)

    def _first_fit(
        self, calls: Iterable[GuardedCall], function: Function, args: Args, kwargs: Kwargs, note: Note | None
    ) -> object:
        for call in calls:
            result = None  # a call that raises has passed its guards
            try:
                if (result := call(function, args, kwargs)) is not MISS:
                    return result
            finally:
                if result is not MISS and note and (record := self.kept.get(call)):
                    note(call, record)
        return MISS

    def _capture_and_call(
        self,
        function: Function,
        args: Args,
        kwargs: Kwargs,
        tried: Collection[GuardedCall],
        note: Note | None,
    ) -> object:
        """Captures, unless other threads have done so, or have made the guards fail only for a moment."""
        if threading.active_count() > 1:
            tried = ()
        overtaken, spending = 0, self._account.budget.spending
        while True:
            ended = turns.ended
            with spending(), building.compile_lock():
                fresh = [call for call in self.kept if call not in tried]
                calls = fresh or [self._capture(function, args, kwargs)]
                tried, swaps = self.kept, patches.swaps
            is_compiled_now = not fresh and (record := self.kept.get(calls[0])) and record.program
            with spending() if is_compiled_now else contextlib.nullcontext():
                result = self._first_fit(calls, function, args, kwargs, note)
            if result is not MISS:
                return result
            if overtaken < _MOST_OVERTAKEN and (turns.is_contended(ended) or patches.swaps != swaps):
                tried, overtaken = (), overtaken + 1
            elif not fresh:
                error = CaptureError("what the function reads changed while it was being captured")
                self.kept = {call: record for call, record in self.kept.items() if call not in calls}
                self.history.add_fallback(self._counted.calls, error)
                return self.breaks.run(error, function, args, kwargs)

    def _capture(self, function: Function, args: Args, kwargs: Kwargs) -> GuardedCall:
        if min(self._made, len(self.kept)) >= MOST_CAPTURES:
            self._warn_of_changes(function, args, kwargs, "Its oldest graphs are dropped")
        cause = self.history.cause(self.kept.values(), function, args, kwargs)
        warn = functools.partial(self._account.warn, "input_spec")
        captured = capture_with(self.options, self.hints, warn, function, args, kwargs)
        if self._is_part and captured.graph and not _makes_tensors(captured.graph):
            self._plain_calls = min(4 * self._counted.calls, _MOST_PLAIN_CALLS)
            return run_eagerly
        program, error = program_of(captured, self.options, self._account.stats), captured.error
        record = self.history.add(self._counted.calls, cause, captured, program, function, args)
        self._made += 1
        if error is None or error.call_out is CallOut.MARKED:
            dynamic = frozenset(path for path, seen in captured.observed.items() if seen is int)
            record = self._as_called(record._replace(dynamic=dynamic), function, args, kwargs)
        if program is not None:
            failed = functools.partial(after_failure, self._counted, captured.has_more_to_do)
            again = functools.partial(Captures.call, weakref.proxy(self), tried=(), note=None)
            call = captured.make(program.entry, failed, again)
            self._account.stats.captures += 1
        elif captured.raises:
            return captured.make(functools.partial(self._raises, captured, record), None)
        else:
            assert error is not None
            call = captured.make(functools.partial(self.breaks.run, error), None)
            if self.breaks.is_error(error):
                return call
        self._keep(call, record, captured)
        return call

    def _keep(self, call: GuardedCall, record: CaptureRecord, captured: Captured) -> None:
        self.hints.note(captured.observed)
        self.kept = with_newest(self.kept, call, record)

    def _raises(
        self, captured: Captured, record: CaptureRecord, function: Function, args: Args, kwargs: Kwargs
    ) -> object:
        """The call fails whatever its tensors hold. Eager mode gives the real error, traceback and effects."""
        self._counted.eager_calls += 1
        result = function(*args, **kwargs)
        error = captured.error  # eager mode has not failed, so capture is at fault
        assert error is not None
        if self.breaks.is_error(error):
            raise error
        error.__cause__ = None  # its traceback holds the arguments
        self._keep(captured.make(functools.partial(self.breaks.run, error), None), record, captured)
        self._account.warn("fallback", f"{quoted_name(function)} runs eagerly: {error.describe()}")
        return result

    def _warn_of_changes(self, function: Function, args: Args, kwargs: Kwargs, outcome: str) -> None:
        if "changes" not in self._account.warned:
            cause = self.history.cause(self.kept.values(), function, args, kwargs)
            what = f"has been captured {self._made} times, because what it reads keeps changing"
            self._account.warn("changes", f"{quoted_name(function)} {what}: {cause}. {outcome}.")
