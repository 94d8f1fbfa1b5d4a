"""The one flat function that a capture leaves for each later call: the guards, the graph, then the effects."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import NeedsEagerRun, settings
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.partial_writes import PartialWrite
from oarlock.runtime.generated import listed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Node, Region
from oarlock.runtime.ir.packing import pack_layout
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym, shows_symbols
from oarlock.runtime.once import Log
from oarlock.runtime.ops import movement
from oarlock.runtime.signals import is_from_handler

from ...errors import Overtaken
from ...execution.aliasing import catch_up, stands_for, write_on_tape
from ...execution.hidden_bases import has_hidden_base
from ...execution.interpreter import traceback_at
from ...transforms.dead_code import remove_dead_code
from ...transforms.overwrites import remove_harmless_writes
from ...wording import CAPTURED
from ..control.capture import Capture
from ..control.paths import RAISE, Deferred
from ..core import journal
from ..core.values import DEAD, Choice, refuse
from ..outside import guard_table
from ..outside.state import OutsideState
from ..tensors.listed_views import check_listed_views
from ..tensors.state import TensorState
from . import turns
from .packed_writes import PackedWrite, to_pack
from .results import ResultReconstructor
from .updates import Updates
from .written_parts import WrittenPart, WrittenParts


def _write_on_tape(target: Tensor, new: Tensor, cause: str) -> None:
    with modes(None, True):
        write_on_tape(target, new, cause)


def _write_off_tape(*writes: tuple[bool, Tensor, Tensor | list[PartialWrite], str]) -> None:
    views.overwrite_all([write[1:] for write in writes if write[0]], user_location())
    for happened, target, new, _ in writes:
        if happened and not isinstance(new, list) and new._storage is not None:
            stands_for(new, target)


def _raise(error: BaseException, location: Location | None) -> None:
    raise error.with_traceback(location and traceback_at(location))


def _partial_write(capture: Capture, writer: ResultReconstructor, part: WrittenPart) -> str:
    """The operands are copies, since an input that is one may be written first."""
    copies = [capture.apply(movement.copy, [value], {}) for value in part.node.inputs[1:]]
    arrays = listed(f"{writer.operand(copy)}._data" for copy in copies)
    return writer.call(
        PartialWrite,
        writer.of(part.steps),
        writer.constant(part.node.op),
        arrays,
        writer.of(dict(part.node.attrs)),
    )


def _packed_write(capture: Capture, writer: ResultReconstructor, states: Collection[TensorState]) -> str:
    values = [state.held.value for state in states]
    kinds = [value.tensor_type for value in values]
    block = writer.operand(capture.emit(ins.PACK, values, pack_layout(kinds)[1]))
    targets = listed(state.source.code for state in states if state.source)
    return writer.call(PackedWrite(kinds, capture.hints.name), targets, block)


def _shows_symbols(raised: object) -> bool:
    """Whether the error in the payload of a `RAISE` may do so on some path."""
    if type(raised) is Choice:
        return any(map(_shows_symbols, raised.options))
    if type(raised) is tuple:
        return _shows_symbols(raised[0])
    return isinstance(raised, BaseException) and shows_symbols(raised)


def _tensor_effects(capture: Capture, writer: ResultReconstructor) -> list[str]:
    lines, catching_up, plain_writes = [], [], []
    written_parts = WrittenParts(capture.graph)
    packed = dict.fromkeys(to_pack(capture.tensors.inputs, written_parts))
    for state in list(capture.tensors.inputs):
        assert state.source is not None
        name, value = state.source.code, state.held.value
        if state.linked:  # its base takes the writes
            if state.awaits_use and type(state.root.rebased) is Sym:
                refuse(
                    f"`{state.source.label}` is unused since its base was written, and a branch writes it too",
                    "`clone()` it",
                )
            tests = writer.of(state.root.rebased), writer.of(capture.tensors.is_behind(state))
            used = writer.operand(capture.tensors.held(state).value)
            catching_up.append(f"if {tests[0]} and not {tests[1]}: {writer.call(catch_up, name, used)}")
            if has_hidden_base(state.tensor):  # which has other memory
                plain_writes.append(
                    f"({writer.of(state.root.dirty)}, {name}, {used}, {capture.hints.name!r})"
                )
        elif state.dirty is not False and state.held.epoch:
            cause = views.SET_VALUE if state.memory.by_set_value else CAPTURED
            write = writer.call(_write_on_tape, name, writer.operand(value), repr(cause))
            lines.append(f"if {writer.of(state.dirty)}: {write}")
        elif state.dirty is not False and state not in packed:
            if not state.memory.by_set_value and (parts := written_parts.of(state.first.value, value)):
                numbers = f"[{', '.join(_partial_write(capture, writer, part) for part in parts)}]"
            else:
                numbers = writer.operand(capture.apply(movement.detach, [value], {}))
            cause = views.SET_VALUE if state.memory.by_set_value else capture.hints.name
            plain_writes.append(f"({writer.of(state.dirty)}, {name}, {numbers}, {cause!r})")
        if state.toggled:
            lines.append(f"{name}.stop_gradient = not {writer.of(capture.tensors.needs_grad(state.tensor))}")
        if state.has_new_grad:
            lines.append(f"{name}._grad = {writer.of(state.grad)}")
    lines += catching_up
    if packed:
        lines.append(_packed_write(capture, writer, packed))
    if plain_writes:
        lines.append(writer.call(_write_off_tape, *plain_writes))
    return lines


def _object_effects(capture: Capture, writer: ResultReconstructor) -> list[str]:
    lines = []
    for source in list(capture.outside.changed):
        name, shadow = source.code, source.shadow
        lines += [writer.store(name, *slot, type(source.obj) is dict) for slot in source.writes.items()]
        if source.tail:
            lines.append(writer.call(list.extend, name, writer.of(source.tail)))
        elif source.is_rewritten() and isinstance(shadow, set):
            lines += writer.set_changes(name, shadow)
        elif source.is_rewritten():
            lines.append(writer.call(journal.write, name, writer.of(list(shadow))))
    return lines


def complete(capture: Capture, ended: Deferred, switches_grad: bool) -> tuple[Callable[..., object], bool]:
    """Completes the graph. Gives what `assemble` does, and whether a call has effects."""
    writer, draws = ResultReconstructor(capture), capture.registers.draws
    last = [f"{writer.constant(mode)}.grad_enabled = {writer.of(mode.grad_enabled)}"] if switches_grad else []
    if ended.raised is not DEAD:
        last.append(
            f"if {writer.of(ended.way)} == {RAISE}: {writer.call(_raise, '*' + writer.of(ended.raised))}"
        )
    is_vague = f"{writer.of(ended.way)} == {RAISE}" if _shows_symbols(ended.raised) else None
    last.append(f"return {writer.of(ended.value)}")
    on_tensors, on_objects = _tensor_effects(capture, writer), _object_effects(capture, writer)
    for obj in capture.callback_objects.objects():
        writer.of(obj)
    naming, tying = writer.sharing_lines()
    count_of_draws = writer.of(draws)
    capture.graph.results = list(writer.operands)
    check_listed_views(capture.graph, capture.tensors.catch_ups, capture.hints)
    updates = Updates(capture)
    lines = _run_lines(capture, updates, count_of_draws, is_vague)
    # Objects come first, straight after the check: writing a large tensor lets other threads run.
    lines += [*naming, *writer.lines, *on_objects, *on_tensors, *tying, *last]
    has_effects = bool(on_tensors or on_objects) or count_of_draws != "0" or switches_grad
    return assemble(capture.outside, lines, updates.objects), has_effects


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _inputs(capture: Capture) -> list[str]:
    """An expression for each parameter of the graph, which loses the nodes and the parameters that it does not need."""
    remove_harmless_writes(capture.graph)
    graph, body = remove_dead_code(capture.graph, for_host=True), Region()
    body.nodes, body.results = graph.nodes, graph.results
    used = set(body.free())
    graph.params = [value for value in graph.params if value in used]
    return [capture.outside.guards.inputs[value].code for value in graph.params]


def _is_logged(node: Node) -> bool:
    """Whether it may do what others can see."""
    return node.op is ins.GRAD or Effect.CALLS_PYTHON in node.effects or Effect.EXTERNAL in node.effects


def _run_lines(capture: Capture, updates: Updates, count_of_draws: str, is_vague: str | None) -> list[str]:
    """The lines that run the graph, and that leave the call to `failed` unless its results can be used.

    A known number of random draws is reserved before the run. Any other is claimed after it. `is_vague` tests
    whether the function has raised an error whose message has symbols, for which an eager run gives the numbers.
    """
    outside, draws = capture.outside, capture.registers.draws
    generator_name = outside.constant(generator)
    random = {f"{generator_name}.key": "key", f"{generator_name}.draws": "first"}
    before, changed, undo = list(updates.before), list(updates.changed), []
    if type(draws) is Sym:
        before.append(f"key, first = {generator_name}.reserve(0)")
        changed.append(f"not {generator_name}.claim(key, first, {count_of_draws})")
    elif draws:
        before.append(f"key, first = {generator_name}.reserve({draws})")
        undo.append(f"{generator_name}.claim(key, first + {draws}, -{draws})")
    else:
        random = {}
    run, log = [f"r = run.run([{', '.join(random.get(text, text) for text in _inputs(capture))}])"], "None"
    if any(map(_is_logged, capture.graph.walk())):
        before.append(f"log = {outside.constant(Log)}()")
        run, log = ["with log:", *_indented(run)], "log"
    if is_vague is not None:
        can_be_redone = "True" if log == "None" else "not log.is_final"
        run.append(f"if {is_vague} and {can_be_redone}: raise {outside.constant(NeedsEagerRun)}")
    if changed:
        run.append(f"if {' or '.join(changed)}: raise {outside.constant(Overtaken)}")
    # Outside the `except` clause, so that the user's code does not find the graph's error being handled.
    failure = [*undo, f"return failed(errors.pop(), {log}, function, args, kwargs)"]
    caught = ["except Exception as error:", "    r, errors = None, [error]", "if r is None:"]
    return [*before, "try:", *_indented(run), *caught, *_indented(failure)]


def _in_turn(outside: OutsideState, objects: Iterable[str], lines: list[str]) -> list[str]:
    """A call that has had to wait for its turn starts again with the turn held, as another capture may fit now."""
    queue, new_lock = outside.constant(turns), outside.constant(threading.Lock)
    wait = f"if {queue}.begin(lock, {listed(objects)}, ended): return again(function, args, kwargs)"
    body = ["try:", *_indented([wait, *lines]), "finally:", f"    {queue}.end(lock)"]
    return [f"with (lock := {new_lock}()):", *_indented(body)]


def assemble(outside: OutsideState, body: list[str], updated: Collection[str] = ()) -> Callable[..., Any]:
    """`make(run, failed, again)`, which gives `call(function, args, kwargs)`: `body` if the guards hold, or `MISS`.

    `updated` are the outside objects that `body` reads and then writes.
    """
    outside.watch.start(outside.patches)
    if updated:
        body = _in_turn(outside, updated, body)
    on_cpu = settings.device is None  # the table has no shortcut for a GPU's arrays
    guard = [
        "try:",
        *_indented(guard_table.check_lines(outside.guards, body) if on_cpu else outside.guards.check_lines()),
        "except Exception as error:",
        f"    if {outside.constant(is_from_handler)}(error): raise",
        "    return MISS",
    ]
    if updated:
        guard.insert(0, f"ended = {outside.constant(turns)}.ended")
    lines = ["def call(function, args, kwargs):", *_indented([*guard, *body]), "return call"]
    return outside.guards.compiled("make(run, failed, again=None)", lines)
