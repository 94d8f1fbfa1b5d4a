"""One capture of one call, and the single flat function that it leaves: guards, graph, then effects."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import settings
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Location, Node, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue, Sym
from oarlock.runtime.ir.verifier import InvalidGraph, verify
from oarlock.runtime.ops import movement

from ..errors import CaptureError
from ..execution.host import traceback_at
from ..gradients.flow import closure
from ..gradients.tracer import modes
from ..passes.dead_code import remove_dead_code
from . import journal, runtime
from .autograd import Autograd
from .host import Host
from .paths import NORMAL, RAISE, Paths, user_line
from .recipes import ResultRecipe
from .tensors import Registers, TensorState, TensorTracer
from .values import DEAD, Refusal, Restart, refuse
from .world import Lessons, World

_FRAMES_PER_CALL = 12  # that converted code takes for each frame of the original


class Capture(Builder):
    def __init__(self, lessons: Lessons) -> None:
        super().__init__()
        self.graph, self.size = self.region, 0
        self.journal, self.registers = journal.Journal(), Registers()
        self.world = World(self, lessons)
        self.tensors = TensorTracer(self)
        self.paths, self.host, self.autograd = Paths(self), Host(self), Autograd(self)
        self.iterators: dict[
            int, list[Any]
        ] = {}  # each with when it was made, and the scope that last advanced it
        self.reshaped_inputs: dict[TensorState, None] = {}
        self.later: list[Callable[[], Any]] = []
        self.keep_alive: list[Any] = []  # objects whose ids are in use as keys

    def append(self, *args: Any, **kwargs: Any) -> Node:
        self.size += 1
        return super().append(*args, **kwargs)

    def decide(self, test: Sym) -> bool:
        return self.paths.decide(test)

    def has_effects(self) -> bool:
        changed = any(
            state.dirty is not False or state.toggled or state.has_new_grad for state in self.tensors.outside
        )
        return (
            changed
            or self.world.has_effects()
            or type(self.registers.draws) is Sym
            or self.registers.draws != 0
        )

    def atoms_among(self, items: Iterable[Any]) -> Iterator[Value]:
        for item in items:
            if type(item) is Sym:
                yield from item.atoms()
            elif isinstance(item, list | tuple):
                yield from self.atoms_among(item)

    def specialise(self, atoms: Iterable[Value]) -> None:
        """If these numbers follow from inputs that were only guessed to vary, starts again with those fixed."""
        scalar = lambda value: value.producer is not None and value.producer.op in (ins.SCALAR, ins.LITERAL)
        behind = closure(
            atoms, lambda value: value.producer.inputs if value.producer and scalar(value) else ()
        )
        ends = [value for value in behind if not scalar(value)]
        if all(value in self.world.sources for value in ends):
            self.world.lessons.learn(
                self.world.lessons.pinned, *[self.world.sources[value] for value in ends]
            )


@dataclass
class Captured:
    """`make(run, failed)` gives the function that does a call, or answers `MISS`. Without a graph, it only guards."""

    make: Callable[..., Any]
    observed: dict[str, Any]
    graph: Region | None = None
    history: Iterable[Value] = ()
    error: CaptureError | None = None
    raises: bool = False  # the function raised whatever its tensors held
    is_repeatable: bool = (
        False  # after a failed run, eager mode can do the call again, and would leave a trace
    )


def _write_back(target: Tensor, new: Tensor, recorded: bool) -> None:
    enabled, mode.grad_enabled = mode.grad_enabled, recorded
    try:
        views.write(target, new, "a captured function")
    finally:
        mode.grad_enabled = enabled


def _raise(error: BaseException, location: Location | None) -> None:
    raise error.with_traceback(location and traceback_at(location))


def _shares_memory(written: tuple[Tensor, ...], everything: tuple[Tensor, ...]) -> bool:
    storages = [id(x._storage) for x in everything]
    return any(x._storage is not None and storages.count(id(x._storage)) > 1 for x in written)


def _effects(capture: Capture, recipe: ResultRecipe) -> list[str]:
    """The lines that do to outside objects what the function did."""
    world, tensors, lines, later = capture.world, capture.tensors, [], []
    for state in list(tensors.outside):
        assert state.outside is not None
        name = state.outside.name
        if state.dirty is not False:
            recorded = bool(state.held.epoch)
            value = state.held.value if recorded else capture.apply(movement.detach, [state.held.value], {})
            test = "" if state.dirty is True else f"if {recipe.of(state.dirty)}: "
            lines.append(test + recipe.call(_write_back, name, recipe.operand(value), str(recorded)))
        if state.toggled:
            lines.append(f"{name}.stop_gradient = not {recipe.of(tensors.needs_grad(state.tensor))}")
        if state.has_new_grad:
            later.append(f"{name}._grad = {recipe.of(state.grad)}")
    for outside in list(world.changed):
        name = outside.name
        later += [recipe.store(name, *slot, type(outside.obj) is dict) for slot in outside.writes.items()]
        if outside.tail:
            later.append(recipe.call(list.extend, name, recipe.of(outside.tail)))
        elif outside.shadow is not None and not journal.unchanged(
            outside.original, journal.read(outside.shadow)
        ):
            later.append(recipe.call(journal.write, name, recipe.of(list(outside.shadow))))
    draws = capture.registers.draws
    if type(draws) is Sym or draws:
        later.append(f"{world.constant(generator)}.draws += {recipe.of(draws)}")
    return [*lines, *recipe.view_lines(), *later]


def _guard_aliasing(capture: Capture) -> None:
    """Objects that were distinct must stay so, where the function could tell."""
    world, states = capture.world, capture.tensors.outside
    listed = lambda records: f"({''.join(record.name + ', ' for record in records)})"
    written = [state for state in states if state.dirty is not False]
    everything = world.compares_identity or any(map(world.is_written, world.changed))
    is_mutable = lambda obj: not callable(obj) or hasattr(obj, "forward")
    distinct = [
        o for o in world.objects.values() if isinstance(o.obj, Tensor) or (everything and is_mutable(o.obj))
    ]
    if len(distinct) == 2:
        world.fail_if(f"{distinct[0].name} is {distinct[1].name}")
    elif len(distinct) > 2:
        world.fail_if(f"len({{*map(id, {listed(distinct)})}}) != {len(distinct)}")
    if written:
        shared = _shares_memory(*(tuple(state.tensor for state in part) for part in (written, states)))
        groups = [listed(state.outside for state in part) for part in (written, states)]
        world.fail_if(f"{'not ' * shared}{world.constant(_shares_memory)}({', '.join(groups)})")
        if shared:
            refuse("a tensor that is changed in place shares its memory with another that the function uses")
    for state in capture.reshaped_inputs:
        assert state.outside is not None
        world.fail_if(f"{state.outside.name}._strided is not {state.tensor._strided}")


def _adopt_call(
    capture: Capture, function: Any, args: Any, kwargs: Any, names: list[str]
) -> Callable[[], Any]:
    world = capture.world
    for part, value in (("grad_enabled", mode.grad_enabled), ("autocast", mode.autocast)):
        world.fail_if(
            f"{world.constant(mode)}.{part} {'is not' if value is None or part == 'grad_enabled' else '!='} {world.constant(value)}"
        )
        world.observed[part] = value
    world.fail_if(f"{world.constant(settings)}.default_dtype is not {world.constant(settings.default_dtype)}")
    world.fail_if(f"len(args) != {len(args)} or " + (f"[*kwargs] != {list(kwargs)}" if kwargs else "kwargs"))
    world.observed["the arguments given"] = len(args), *kwargs
    function = world.adopt(function, "function", getattr(function, "__name__", "the function"))
    given = [
        world.adopt(arg, f"args[{at}]", names[at] if at < len(names) else f"args[{at}]")
        for at, arg in enumerate(args)
    ]
    named = {name: world.adopt(arg, f"kwargs[{name!r}]", name) for name, arg in kwargs.items()}
    return lambda: runtime.call(function, *given, **named)


def _is_deliberate(error: Any) -> bool:
    """Whether a `raise` or an `assert` made it. Any other error may be capture's own doing."""
    entry = error.__traceback__ if isinstance(error, Exception) else None
    while entry is not None and entry.tb_next is not None:
        entry = entry.tb_next
    return entry is None or entry.tb_frame.f_code.co_qualname.startswith(("raise_", "assert_."))


def _finish(capture: Capture, run: Callable[[], Any]) -> Captured:
    world, modes_before, dtype = capture.world, (mode.grad_enabled, mode.autocast), settings.default_dtype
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
    world.learn_counters()
    _guard_aliasing(capture)
    recipe = ResultRecipe(capture)
    result = recipe.of(ended.value if NORMAL in ways else None)
    raising = recipe.call(_raise, f"*{recipe.of(ended.raised)}") if ended.raised is not DEAD else None
    last = [f"if {recipe.of(ended.way)} == {RAISE}: {raising}"] if raising else []
    for part, before in zip(("grad_enabled", "autocast"), modes_before):
        if getattr(mode, part) is not before:
            last.insert(0, f"{world.constant(mode)}.{part} = {recipe.of(getattr(mode, part))}")
    effects = _effects(capture, recipe)

    graph = capture.graph
    graph.results = list(recipe.operands)
    remove_dead_code(graph)
    body = Region()
    body.nodes, body.results = graph.nodes, graph.results
    used = set(body.free())
    inputs = [
        (value, expression) for value, expression in zip(graph.params, world.arguments) if value in used
    ]
    graph.params = [value for value, _ in inputs]
    try:
        verify(graph)
    except InvalidGraph as error:
        raise Refusal(CaptureError("a value made on a path that depends on a tensor is used after that path, "
                                   "by way of an iterator or of code that capture does not follow")) from error  # fmt: skip
    call = ["try:", f"    r = run([{', '.join(expression for _, expression in inputs)}])",
            "except Exception as error:", "    return failed(error, function, args, kwargs)"]  # fmt: skip
    make = _assemble(world, [*call, *recipe.lines, *effects, *last, f"return {result}"])
    repeatable = not capture.host.has_effects and (bool(effects) or capture.paths.has_handlers)
    return Captured(make, world.observed, graph, capture.tensors.history, is_repeatable=repeatable)


def _assemble(world: World, body: list[str]) -> Callable[..., Any]:
    guard = ["try:", *(f"    {line}" for line in world.lines), "except Exception:", "    return MISS"]
    lines = ["def call(function, args, kwargs):", *(f"    {line}" for line in (*guard, *body)), "return call"]
    return world.compiled("make(run, failed)", lines)


def _guards_only(capture: Capture, error: CaptureError, raises: bool = False) -> Captured:
    make = _assemble(capture.world, ["return run(function, args, kwargs)"])
    return Captured(make, capture.world.observed, error=error, raises=raises)


def capture_call(function: Any, args: Any, kwargs: Any, names: list[str], lessons: Lessons) -> Captured:
    """Captures a call without making it. `names` are those of the positional parameters."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, min(limit * _FRAMES_PER_CALL, 6000)))
    try:
        while True:
            capture = Capture(lessons)
            with (
                contextlib.suppress(Restart),
                capture.activated(),
                modes(capture.tensors, mode.grad_enabled, mode.autocast),
            ):
                captured = _attempt(capture, function, args, kwargs, names)
                lessons.shared_sizes |= capture.tensors.shared_sizes
                return captured
    finally:
        sys.setrecursionlimit(limit)


def _attempt(capture: Capture, function: Any, args: Any, kwargs: Any, names: list[str]) -> Captured:
    try:
        captured = _finish(capture, _adopt_call(capture, function, args, kwargs, names))
    except Refusal as refusal:
        captured = _guards_only(capture, refusal.error)
    except NeedsValue as lack:
        capture.specialise(lack.atoms)
        cause = f"{lack.what} needs a value that is known only when the graph runs"
        captured = _guards_only(capture, CaptureError(cause, user_line(lack)))
    finally:
        for (
            iterator,
            *_,
        ) in capture.iterators.values():  # a `finally` in a generator must not run after the capture
            if inspect.isgenerator(iterator):
                with contextlib.suppress(BaseException):
                    iterator.close()
    if captured.error is not None:
        captured.error.location = captured.error.location or _definition(function)
    return captured


def _definition(function: Any) -> Location | None:
    code = getattr(function, "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)
