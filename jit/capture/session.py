"""One capture of one call. It changes nothing outside itself, so it can be refused, or started again, at any point."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from oarlock.eager.core import placement
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Location, Node, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue, Sym
from oarlock.runtime.ir.verifier import InvalidGraph, verify

from ..errors import CaptureError
from ..transforms.gradient_flow import closure
from ..transforms.op_tracing import modes
from .control.callback_objects import CallbackObjects
from .control.lists import UNLIKE
from .control.paths import RAISE, Paths
from .core import journal
from .core.hints import CaptureHints
from .core.tracebacks import innermost_entry, user_line
from .core.values import NEEDS_VALUE, Refusal, Restart, refuse
from .entry import assembly
from .host.calls import HostCalls
from .library import handlers  # noqa: F401
from .library.autograd import Autograd
from .outside.patches import Patches
from .outside.state import Basis, OutsideState
from .python import calls, runtime
from .tensors.tracer import Registers, TensorState, TensorTracer

_MOST_PINNED_ALONE = 4
ESCAPED = (
    "a value made on a path that depends on a tensor is used after that path, "
    "by way of an iterator or of code that capture does not follow"
)


class Capture(Builder):
    def __init__(self, hints: CaptureHints, tracer: type[TensorTracer]) -> None:
        super().__init__()
        self.graph, self.size = self.region, 0
        self.device, self.knows_of_gpu = placement.default(), settings.device is not None
        self.journal, self.registers = journal.Journal(), Registers()
        self.outside, self.patches = OutsideState(self, hints), Patches(calls.call)
        self.tensors = tracer(self)
        self.paths, self.host, self.autograd = Paths(self), HostCalls(self), Autograd(self)
        self.callback_objects = CallbackObjects(self)
        # Each iterator, with when it was made and the scope that last advanced it.
        self.iterators: dict[int, list[Any]] = {}
        self.reshaped_inputs: dict[TensorState, None] = {}
        self.last_effect: Node | None = None
        self.later: list[Callable[[], Any]] = []
        self.keep_alive: list[Any] = []  # objects whose ids are in use as keys

    def append(self, *args: Any, **kwargs: Any) -> Node:
        self.size += 1
        node = super().append(*args, **kwargs)
        if node.op.effect:
            self.last_effect = node
        elif node.regions:  # it is appended after its body, and belongs to the line of its test
            tests = node.inputs[0], *node.regions[0].results[: node.op is ins.LOOP]
            makers = (
                test.producer for test in tests if test.producer and test.producer.op is not ins.LITERAL
            )
            node.location = next(makers, node).location
        return node

    def check_repeatable(self, last_effect: Node | None) -> None:
        """Unconverted code is about to run again. The nodes of its first try stay, so none may be an effect."""
        if self.last_effect is not last_effect:
            refuse("code that is not converted runs a collective, and then needs a value from a tensor")

    def decide(self, test: Sym) -> bool:
        return self.paths.decide(test)

    def has_effects(self) -> bool:
        changed = any(
            state.dirty is not False or state.toggled or state.has_new_grad for state in self.tensors.inputs
        )
        return (
            changed
            or self.outside.has_effects()
            or type(self.registers.draws) is Sym
            or self.registers.draws != 0
        )

    def specialise(self, atoms: Iterable[Value]) -> None:
        """If these numbers follow from inputs that were only guessed to vary, starts again with those fixed."""
        scalar = lambda value: value.producer is not None and value.producer.op in (ins.SCALAR, ins.LITERAL)
        behind = closure(
            atoms, lambda value: value.producer.inputs if value.producer and scalar(value) else ()
        )
        ends = [value for value in behind if not scalar(value)]
        if all(value in self.outside.varying_inputs for value in ends):
            self.outside.hints.learn(
                self.outside.hints.pinned, *[self.outside.varying_inputs[value] for value in ends]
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
    basis: Basis = field(init=False)


Finish = Callable[[Capture, Callable[[], Any]], Captured]  # traces the call, and completes the graph


def _adopt_call(
    capture: Capture, function: Any, args: Any, kwargs: Any, names: list[str]
) -> Callable[[], Any]:
    outside = capture.outside
    outside.observed["grad_enabled"] = mode.grad_enabled
    outside.fail_if(f"{outside.constant(mode)}.grad_enabled != {mode.grad_enabled}")
    outside.fail_if(
        f"{outside.constant(settings)}.default_dtype is not {outside.constant(settings.default_dtype)}"
    )
    outside.fail_if(f"{outside.constant(settings)}.device is not {outside.constant(settings.device)}")
    outside.fail_if(
        f"len(args) != {len(args)} or " + (f"[*kwargs] != {list(kwargs)}" if kwargs else "kwargs")
    )
    outside.observed["the arguments given"] = len(args), *kwargs
    function = outside.guard_value(function, "function", getattr(function, "__name__", "the function"))
    given = [
        outside.guard_value(arg, f"args[{at}]", names[at] if at < len(names) else f"args[{at}]")
        for at, arg in enumerate(args)
    ]
    named = {name: outside.guard_value(arg, f"kwargs[{name!r}]", name) for name, arg in kwargs.items()}
    return lambda: runtime.call(function, *given, **named)


def _is_deliberate(error: Any) -> bool:
    """Whether a `raise` or an `assert` made it. Any other error may be capture's own doing."""
    last = innermost_entry(error) if isinstance(error, Exception) else None
    return last is None or last.tb_frame.f_code.co_qualname.startswith(("raise_", "assert_."))


def _finish(capture: Capture, run: Callable[[], Any]) -> Captured:
    outside, dtype = capture.outside, settings.default_dtype
    grad_was_enabled = mode.grad_enabled
    try:
        ended = capture.paths.deferred(run, ways := set[int]())
    finally:
        changed, settings.default_dtype = settings.default_dtype is not dtype, dtype
    if changed:
        refuse("the default dtype is changed")
    if ways == {RAISE} and not _is_deliberate(ended.raised[0]):
        error = CaptureError(
            f"capture raised {ended.raised[0]!r}, which eager mode does not", ended.raised[1]
        )
        error.__cause__ = ended.raised[0]
        return _guards_only(capture, error, raises=True)
    outside.learn_counters()
    assembly.guard_aliasing(capture)
    make, has_effects = assembly.complete(capture, ended, mode.grad_enabled is not grad_was_enabled)
    try:
        verify(capture.graph)
    except InvalidGraph as error:
        raise Refusal(CaptureError(ESCAPED)) from error
    has_more = has_effects or capture.paths.has_handlers
    return Captured(make, outside.observed, capture.graph, capture.tensors.history, has_more_to_do=has_more)


def _guards_only(capture: Capture, error: CaptureError, raises: bool = False) -> Captured:
    make = assembly.assemble(capture.outside, ["return run(function, args, kwargs)"])
    return Captured(make, capture.outside.observed, error=error, raises=raises)


def capture_call(
    function: Any,
    args: Any,
    kwargs: Any,
    names: list[str],
    hints: CaptureHints,
    finish: Finish = _finish,
    tracer: type[TensorTracer] = TensorTracer,
) -> Captured:
    """Captures a call without making it, inside `building.at_work`. `names` are those of the positional parameters."""
    attempt = lambda capture: _attempt(capture, function, args, kwargs, names, finish)
    captured = _until_done(attempt, hints, tracer)
    # A number that became an input because it had changed must not cost the function its graph.
    for paths in _to_pin(captured.basis.varying, hints) if captured.error else ():
        trial = hints.with_pinned(paths)
        if (fixed := _until_done(attempt, trial, tracer)).error is None:
            vars(hints).update(vars(trial))
            return fixed
    return captured


def _to_pin(varying: list[str], hints: CaptureHints) -> list[list[str]]:
    guessed = [path for path in varying if path in hints.seen and path not in hints.varying]
    alone = [[path] for path in guessed] if len(guessed) <= _MOST_PINNED_ALONE else []
    return alone + [guessed] * (len(guessed) > 1)


def _until_done(
    attempt: Callable[[Capture], Captured], hints: CaptureHints, tracer: type[TensorTracer]
) -> Captured:
    while True:
        capture = Capture(hints, tracer)
        with contextlib.suppress(Restart), capture.activated(), modes(capture.tensors, mode.grad_enabled):
            captured = attempt(capture)
            # They differ if the function is the first to use a GPU.
            if capture.knows_of_gpu == (settings.device is not None):
                hints.shared_sizes |= capture.tensors.shared_sizes
                captured.basis = capture.outside.basis()
                return captured


def _attempt(
    capture: Capture, function: Any, args: Any, kwargs: Any, names: list[str], finish: Finish
) -> Captured:
    try:
        captured = finish(capture, _adopt_call(capture, function, args, kwargs, names))
    except Refusal as refusal:
        error, hints = refusal.error, capture.outside.hints
        if error.cause == UNLIKE and not hints.object_lists:
            hints.object_lists = True
            raise Restart from None
        if hints.object_lists and error.cause.endswith(NEEDS_VALUE):
            error.cause += f", perhaps because {UNLIKE}"
        captured = _guards_only(capture, error)
    except NeedsValue as lack:
        capture.specialise(lack.atoms)
        cause = f"{lack.what} {NEEDS_VALUE}"
        captured = _guards_only(capture, CaptureError(cause, user_line(lack)))
    finally:
        # A `finally` in a generator must not run after the capture.
        for iterator, *_ in capture.iterators.values():
            if inspect.isgenerator(iterator):
                with contextlib.suppress(BaseException):
                    iterator.close()
    if captured.error is not None:
        captured.error.location = captured.error.location or _definition(function)
    return captured


def _definition(function: Any) -> Location | None:
    code = getattr(function, "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)
