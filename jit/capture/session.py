"""One capture of one call. It changes nothing outside itself, so it can be refused, or started again, at any point."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.runtime.ir.graph import Location, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue
from oarlock.runtime.ir.verifier import InvalidGraph, verify

from ..building import with_deep_stack
from ..errors import CaptureError
from .control.capture import Capture, Language
from .control.lists import UNLIKE
from .control.paths import RAISE
from .core.handler_table import HandlerTable
from .core.hints import CaptureHints
from .core.tracebacks import is_deliberate, line_in, user_line
from .core.values import NEEDS_VALUE, LeaveToPython, Refusal, Restart, refuse
from .entry import assembly
from .entry.alias_guards import guard_aliasing
from .library import handlers
from .library.autograd import CaptureTracer
from .outside.access import Access
from .outside.guard_set import GuardSet
from .outside.guards import CallForm, Is, Topic
from .python import built_ins, calls, classes, numpy_functions, runtime, standard

HANDLERS = HandlerTable(
    numpy_functions.HANDLERS, built_ins.HANDLERS, classes.HANDLERS, standard.HANDLERS, handlers.HANDLERS
)
_PYTHON = Language(runtime, calls.call, HANDLERS)
_MOST_PINNED_ALONE = 4
ESCAPED = (
    "a value made on a path that depends on a tensor is used after that path, "
    "by way of an iterator or of code that capture does not follow"
)


@dataclass
class Captured:
    """`make` gives the function that does a call, or answers `MISS`. Without a graph, it only guards."""

    make: Callable[..., Any]
    observed: dict[str, Any]
    graph: Region | None = None
    history: Iterable[Value] = ()
    error: CaptureError | None = None
    raises: bool = False  # the function raised whatever its tensors held
    has_more_to_do: bool = False  # than raise, if an op fails: it has effects or handlers
    guards: GuardSet = field(init=False)


Finish = Callable[[Capture, Callable[[], Any]], Captured]  # traces the call, and completes the graph


def _adopt_call(
    capture: Capture,
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    names: list[str],
) -> Callable[[], Any]:
    outside = capture.outside
    outside.observed["grad_enabled"] = mode.grad_enabled
    outside.observed["amp.auto_cast"] = mode.autocast
    outside.observed["the arguments given"] = len(args), *kwargs
    modes_now = [
        (f"{outside.constant(mode)}.grad_enabled", "is_grad_enabled()", mode.grad_enabled),
        (f"{outside.constant(mode)}.autocast", "amp.auto_cast", mode.autocast),
        (
            f"({outside.constant(mode)}.packer is None)",
            "being outside saved_tensors_hooks",
            mode.packer is None,
        ),
        (f"{outside.constant(settings)}.default_dtype", "get_default_dtype()", settings.default_dtype),
        (f"{outside.constant(settings)}.device", "set_device", settings.device),
    ]
    for code, label, value in modes_now:
        outside.guards.add(Is(Access.named(code, label), value, Topic.MODE))
    outside.guards.add(CallForm(len(args), list(kwargs)))
    read = lambda value, code, name: outside.guard_value(value, Access.named(code, name))
    function = read(function, "function", getattr(function, "__name__", "the function"))
    given = [
        read(arg, f"args[{at}]", names[at] if at < len(names) else f"args[{at}]")
        for at, arg in enumerate(args)
    ]
    named = {name: read(arg, f"kwargs[{name!r}]", name) for name, arg in kwargs.items()}

    def run() -> object:
        if mode.packer is not None:
            refuse("the call is inside `saved_tensors_hooks`, which only eager mode follows")
        return runtime.call(function, *given, **named)

    return run


def _finish(capture: Capture, run: Callable[[], object]) -> Captured:
    outside, dtype = capture.outside, settings.default_dtype
    grad_was_enabled, policy = mode.grad_enabled, mode.autocast
    try:
        with capture.routines.allowed(not capture.patches.has_any):
            ended = capture.paths.deferred(run, ways := set[int]())
    finally:
        changed, settings.default_dtype = settings.default_dtype is not dtype, dtype
    if changed:
        refuse("the default dtype is changed", "Set it outside")
    if mode.autocast is not policy:
        refuse("an `auto_cast` is entered or left, but not both", "Use it in a `with` statement")
    if ways == {RAISE} and not is_deliberate(ended.raised[0]):
        error = CaptureError(
            f"capture raised {ended.raised[0]!r}, which eager mode does not", ended.raised[1]
        )
        error.__cause__ = ended.raised[0]
        return _guards_only(capture, error, raises=True)
    capture.host.check_finished()
    outside.learn_counters()
    guard_aliasing(capture)
    make, has_effects = assembly.complete(capture, ended, mode.grad_enabled is not grad_was_enabled)
    try:
        verify(capture.graph)
    except InvalidGraph as error:
        raise Refusal(CaptureError(ESCAPED)) from error
    has_more = has_effects or capture.paths.has_handlers or bool(outside.changed)
    return Captured(make, outside.observed, capture.graph, capture.tensors.history, has_more_to_do=has_more)


def _guards_only(capture: Capture, error: CaptureError, raises: bool = False) -> Captured:
    make = assembly.assemble(capture.outside, ["return run(function, args, kwargs)"])
    return Captured(make, capture.outside.observed, error=error, raises=raises)


def capture_call(
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    names: list[str],
    hints: CaptureHints,
    finish: Finish = _finish,
    tracer: type[CaptureTracer] = CaptureTracer,
) -> Captured:
    """Captures a call without making it, inside `compile_lock`. `names` are those of the positional parameters."""
    attempt = lambda capture: _attempt(capture, function, args, kwargs, names, finish)
    captured = _until_done(attempt, hints, tracer)
    # A number that became an input because it had changed must not cost the function its graph.
    for paths in _to_pin(captured.guards, hints) if captured.error else ():
        trial = hints.with_pinned(paths)
        if (fixed := _until_done(attempt, trial, tracer)).error is None:
            vars(hints).update(vars(trial))
            return fixed
    return captured


def _to_pin(guards: GuardSet, hints: CaptureHints) -> list[list[str]]:
    varying = [access.path for access in guards.varying.values()]
    guessed = [path for path in varying if path in hints.seen and path not in hints.varying]
    alone = [[path] for path in guessed] if len(guessed) <= _MOST_PINNED_ALONE else []
    return [*alone, guessed] if len(guessed) > 1 else alone


def _until_done(
    attempt: Callable[[Capture], Captured], hints: CaptureHints, tracer: type[CaptureTracer]
) -> Captured:
    while True:
        capture, knew_of_gpu = Capture(hints, _PYTHON, tracer), settings.device is not None
        with contextlib.suppress(Restart), capture.activated(), modes(capture.tensors, mode.grad_enabled):
            captured = with_deep_stack(functools.partial(attempt, capture))
            # They differ if the function is the first to use a GPU.
            if knew_of_gpu == (settings.device is not None):
                hints.shared_sizes |= capture.tensors.input_guards.shared_sizes
                captured.guards = capture.outside.guards
                return captured


def _attempt(
    capture: Capture,
    function: Callable[..., object],
    args: tuple[object, ...],
    kwargs: dict[str, object],
    names: list[str],
    finish: Finish,
) -> Captured:
    break_line = lambda error: line_in(getattr(function, "__code__", None), error, runtime.function.__code__)
    try:
        captured = finish(capture, _adopt_call(capture, function, args, kwargs, names))
    except LeaveToPython as lack:
        capture.hints.in_python.add(lack.site)
        raise
    except Refusal as refusal:
        error, hints = refusal.error, capture.hints
        if error.cause == UNLIKE and not hints.object_lists:
            hints.object_lists = True
            raise Restart from None
        if hints.object_lists and error.cause.endswith(NEEDS_VALUE):
            error.cause += f", perhaps because {UNLIKE}"
        error.break_line = break_line(refusal)
        captured = _guards_only(capture, error)
    except NeedsValue as lack:
        capture.specialise(lack.atoms)
        error = CaptureError(f"{lack.what} {NEEDS_VALUE}", user_line(lack))
        error.break_line = break_line(lack)
        captured = _guards_only(capture, error)
    finally:
        # A `finally` in a generator must not run after the capture.
        for iterator, *_ in capture.iterators.values():
            if inspect.isgenerator(iterator):
                with contextlib.suppress(BaseException):
                    iterator.close()
    if captured.error is not None:
        # A read of a few numbers may be what has led to the refusal, and is a graph break that is always allowed.
        if captured.error.call_out is None and not captured.raises and capture.hints.may_break:
            own = {site for _, site in capture.own_classes.values()}
            capture.hints.learn(capture.hints.in_python, *capture.tried - own)
        captured.error.location = captured.error.location or _definition(function)
    return captured


def _definition(function: Callable[..., object]) -> Location | None:
    code = getattr(function, "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)
