"""`to_static`, and the function that it makes."""

from __future__ import annotations

import copy
import functools
import inspect
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.eager.core.mode import state
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer
from oarlock.runtime.ir.graph import Region
from oarlock.runtime.ir.printer import graph_text

from . import building
from .calling import fallback
from .calling.eager_retry import after_failure
from .calling.history import History, Record
from .capture.core.hints import CaptureHints
from .capture.entry import turns
from .capture.outside import patches
from .capture.outside.guard_set import MISS
from .capture.session import Captured, capture_call
from .convert.conversion import converted_text
from .errors import CaptureError, CaptureWarning
from .execution.plan import ExecutionPlan, Level
from .execution.stats import Stats
from .marks import Inlined
from .options import Arguments, BuildStrategy, InputSpec, Options, apply_specs, specs_of, switches

_MOST_SEEN = 4  # values remembered for each path, to tell which keep changing
_MOST_OVERTAKEN = 16  # times that one call tries its guards again, because other threads' calls came between
MOST_CAPTURES = 32  # kept for one function; the oldest goes first


@dataclass
class ConcreteProgram:
    """One capture of a function. `str()` gives its graph."""

    function: Callable[..., Any]
    main_program: Region

    def __str__(self) -> str:
        return graph_text(self.main_program)


class Cache:
    """The captures of one function, or of one method on one instance.

    `caller` is the cache of a function that fell back, for which the captures and runs of this one count.
    """

    def __init__(self, options: Options, caller: Cache | None = None) -> None:
        self.options, self.hints, self.history = options, CaptureHints(), History()
        self.stats: Stats = caller.stats if caller else Stats()
        self._counted = Stats() if caller else self.stats  # where calls count
        self.calls: list[Callable[..., Any]] = []
        self.latest: Region | None = None
        self.latest_arguments: Arguments | None = None
        self.is_rolled_back = False
        self._observed: dict[str, Any] = {}
        self._warned: set[str] = caller._warned if caller else set()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if state.tracer is not None or self.is_rolled_back or not switches.enabled:
            return function(*args, **kwargs)
        self._counted.calls += 1
        tried = self.calls
        for call in tried:
            result = call(function, args, kwargs)
            if result is not MISS:
                return result
        return self._after_miss(tried, function, args, kwargs)

    def _again(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._counted.calls -= 1
        return self.call(function, args, kwargs)

    def _after_miss(
        self, tried: list[Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Captures, unless other threads have done so, or have made the guards fail only for a moment."""
        if threading.active_count() > 1:
            tried = []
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
                tried, overtaken = [], overtaken + 1
            elif not fresh:
                error = CaptureError("what the function reads changed while it was being captured")
                self.calls = [call for call in self.calls if call not in calls]
                self.history.add_fallback(self._counted.calls, error)
                return self._refused(error, function, args, kwargs)

    def capture(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Captured:
        names = parameter_names(function)
        specs, is_method = self.options.input_spec, self.options.is_method
        for problem in apply_specs(specs, names, is_method, args, kwargs, self.hints):
            self._warn("input_spec", problem)
        captured = capture_call(function, args, kwargs, names, self.hints)
        if captured.graph is not None:
            self.latest = captured.graph
            self.latest_arguments = specs_of(names, is_method, args, kwargs, captured.observed)
        return captured

    def _capture(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        cause = self.history.cause(self.calls, function, args, kwargs)
        captured = self.capture(function, args, kwargs)
        program = self.program(captured)
        record = self.history.add(self._counted.calls, cause, captured, program, function, args)
        if program is not None:
            failed = functools.partial(after_failure, self._counted, captured.has_more_to_do)
            call = captured.make(program.entry, failed, functools.partial(Cache._again, weakref.proxy(self)))
            self.stats.captures += 1
        else:
            assert captured.error is not None
            run: Any = functools.partial(self._refused, captured.error)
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

    def _keep(self, call: Any, record: Record, observed: dict[str, Any], function: Any) -> None:
        call.record = record
        for path, value in observed.items():
            if len(seen := self.hints.seen.setdefault(path, set())) < _MOST_SEEN:
                seen.add(value)
        if len(self.calls) >= MOST_CAPTURES:
            changed = [
                f"`{path}`" for path, value in observed.items() if self._observed.get(path, value) != value
            ]
            what = ", ".join(changed[:5]) or "an object that it reads"
            message = f"has been captured {MOST_CAPTURES} times, because this keeps changing: {what}"
            self._warn("cache", f"{_name(function)} {message}")
        self._observed, self.calls = observed, [*self.calls[1 - MOST_CAPTURES :], call]

    def _raises(self, captured: Captured, record: Record, function: Any, args: Any, kwargs: Any) -> Any:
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
        self._warn("fallback", f"{_name(function)} runs eagerly: {error.describe()}")
        return result

    def _refused(self, error: CaptureError, function: Any, args: Any, kwargs: Any) -> Any:
        if self.options.full_graph:
            raise error from None
        self._warn("fallback", f"{_name(function)} runs eagerly: {error.describe()}")
        self._counted.eager_calls += 1
        return self._callees.run(function, *args, **kwargs)

    @functools.cached_property
    def _callees(self) -> fallback.Callees:
        return fallback.Callees(lambda: Cache(Options(backend=self.options.backend), self))

    def callee_caches(self) -> list[Cache]:
        """Those of the functions that this one has called while it ran eagerly."""
        return self._callees.caches if "_callees" in vars(self) else []

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_user(message, CaptureWarning)


def _name(function: Any) -> str:
    return f"`{getattr(function, '__qualname__', type(function).__name__)}`"


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def parameter_names(function: Any) -> list[str]:
    """Of those that can be given by position."""
    return [p.name for p in parameters_of(function) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class _Captures(Inlined):
    """What a captured function and a captured method have in common."""

    _function: Any
    _cache: Cache
    _bound: tuple[Any, ...] = ()

    @property
    def stats(self) -> Stats:
        """Counts of calls, captures, fallbacks, native calls and host-level ops."""
        return self._cache.stats

    @property
    def code(self) -> str:
        """The function's source after conversion."""
        with building.compile_lock():
            return converted_text(self._function.__code__, self._function.__globals__)

    @property
    def concrete_program(self) -> ConcreteProgram:
        """The latest capture; before any call, one made from `input_spec`."""
        if self._cache.latest is None:
            specs = self._cache.options.input_spec
            if specs is None:
                raise ValueError(
                    f"{_name(self._function)} has neither been called nor been given an input_spec"
                )
            examples = *self._bound, *InputSpec.examples(specs)
            with building.compile_lock():
                error = self._cache.capture(self._function, examples, {}).error
            if error is not None:
                raise error
        assert self._cache.latest is not None
        return ConcreteProgram(self.dygraph_function, self._cache.latest)

    def rollback(self) -> Callable[..., Any]:
        """Stops capturing, in sublayers too, and gives the original function."""
        self._cache.is_rolled_back, self._cache.calls = True, []
        for owner in self._bound:
            if vars(owner).get(name := self._function.__name__) is self:
                del vars(owner)[name]
            for layer in owner.sublayers() if isinstance(owner, Layer) else ():
                if isinstance(layer.forward, _Captures):
                    layer.forward.rollback()
        return self.dygraph_function


def known_arguments(function: Any) -> Arguments | None:
    """The `input_spec` that `to_static` was given for a function, or else the form of its latest capture."""
    if not isinstance(function, _Captures):
        return None
    specs, latest = function._cache.options.input_spec, function._cache.latest_arguments
    if specs is None:
        return latest
    args, kwargs = latest or ((), {})
    covered = parameter_names(function)[: len(specs)]
    return (*specs, *args[len(specs) :]), {name: spec for name, spec in kwargs.items() if name not in covered}


class StaticFunction(_Captures):
    """A function whose calls run as graphs. As a method, it keeps separate captures for each instance."""

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function)
        self._function = self.dygraph_function = function
        self._cache = Cache(options)
        self._instances: dict[int, Cache] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(self._function, args, kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        cache = self._instances.get(id(instance))
        if cache is None:
            cache = Cache(self._cache.options.for_method())
            try:
                weakref.finalize(instance, self._instances.pop, id(instance), None).atexit = False
                self._instances[id(instance)] = cache
            except TypeError:  # it cannot be referred to weakly, so it shares its captures with its like
                cache = self._instances.setdefault(0, cache)
        return StaticMethod(self._function, instance, cache)

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        return StaticFunction(self._function, self._cache.options)

    def __reduce__(self) -> str:
        return self._function.__qualname__


class StaticMethod(_Captures):
    def __init__(self, function: Callable[..., Any], instance: Any, cache: Cache) -> None:
        self._function, self._bound, self._cache = function, (instance,), cache
        self.__self__ = instance
        self.__wrapped__ = self.dygraph_function = types.MethodType(function, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._cache.call(self._function, (self.__self__, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__"):
            return getattr(self._function, name)
        raise AttributeError(f"a captured method has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is bound to the copy of the instance, and captures afresh."""
        return _bind, (self.__self__, self._function.__name__, self._cache.options)

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticMethod:
        return StaticMethod(self._function, copy.deepcopy(self.__self__, memo), Cache(self._cache.options))


def _bind(instance: Any, name: str, options: Options) -> StaticMethod:
    function = getattr(type(instance), name)
    return StaticMethod(getattr(function, "dygraph_function", function), instance, Cache(options))


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
) -> Any:
    """Makes a function, a method or a Layer run as a graph, with the results that it has in eager mode.

    `input_spec` describes the arguments in order; a size given as None or -1 may differ between calls without
    a new capture. With `full_graph=True`, what cannot be captured raises `CaptureError`; otherwise that
    function runs eagerly, with one warning. `backend="reference"` runs the graph op by op on the eager kernels.
    A Layer is changed in place and returned.
    """
    options = Options.checked(input_spec, build_strategy, backend, full_graph)

    def decorate(target: Any) -> Any:
        if isinstance(target, Layer):
            target.forward = decorate(target.forward)  # type: ignore[method-assign]
            return target
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if not callable(target) or isinstance(target, type):
            raise TypeError(f"to_static takes a function, a method or a Layer, not {target!r}")
        target = target.dygraph_function if isinstance(target, Inlined) else target
        if isinstance(target, types.MethodType):
            return StaticMethod(target.__func__, target.__self__, Cache(options.for_method()))
        return StaticFunction(target, options)

    return decorate if function is None else decorate(function)
