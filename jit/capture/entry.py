"""The one flat function that a capture leaves for each later call: the guards, the graph, then the effects."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.generated import listed
from oarlock.runtime.ir.graph import Location, Region
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ops import movement

from ..execution.aliasing import catch_up, stands_for, write_on_tape
from ..execution.host import traceback_at
from ..gradients.overwrites import remove_harmless_writes
from ..gradients.tracer import modes
from ..passes.dead_code import remove_dead_code
from . import journal
from .paths import RAISE, Deferred
from .results import ResultRecipe
from .values import DEAD, refuse
from .world import Outside, World

if TYPE_CHECKING:
    from .session import Capture

_WRITER = "a captured function"
_MOST_COMPARED_IN_PAIRS = 8


def _write_on_tape(target: Tensor, new: Tensor) -> None:
    with modes(None, True):
        write_on_tape(target, new, _WRITER)


def _write_off_tape(*writes: tuple[bool, Tensor, Tensor]) -> None:
    location = user_location()
    for happened, target, new in writes:
        if happened:
            views.overwrite(target, new, _WRITER, location)
            stands_for(new, target)


def _raise(error: BaseException, location: Location | None) -> None:
    raise error.with_traceback(location and traceback_at(location))


def _shares_memory(written: tuple[Tensor, ...], everything: tuple[Tensor, ...]) -> bool:
    storages = [x._storage for x in everything if x._storage is not None]
    return len(set(storages)) < len(storages) and any(
        storages.count(x._storage) > 1 for x in written if x._storage
    )


def _listed(records: Iterable[Any]) -> str:
    return listed(record.name for record in records)


def _guarded_form(record: Outside) -> Any:
    """What the other guards fix about an object. Two that differ in it cannot be one."""
    if not isinstance(record.obj, Tensor):
        return type(record.obj)
    return record.obj._data.dtype, record.obj._data.ndim


def guard_aliasing(capture: Capture) -> None:
    """Objects that were distinct must stay so, where the function could tell."""
    world, states = capture.world, [state for state in capture.tensors.outside if state.base is None]
    could_tell = world.compares_identity or world.has_effects()
    distinct = [record for record in world.objects.values() if could_tell or isinstance(record.obj, Tensor)]
    alike: dict[Any, list[Outside]] = {}
    for record in distinct:
        alike.setdefault(_guarded_form(record), []).append(record)
    for records in alike.values():
        if len(records) > _MOST_COMPARED_IN_PAIRS:
            world.fail_if(f"len({{*map(id, {_listed(records)})}}) != {len(records)}")
        elif len(records) > 1:
            world.fail_if(" or ".join(f"{a.name} is {b.name}" for a, b in itertools.combinations(records, 2)))
    if written := [state for state in states if state.dirty is not False]:
        shared = _shares_memory(*(tuple(state.tensor for state in part) for part in (written, states)))
        groups = ", ".join(_listed(state.outside for state in part) for part in (written, states))
        world.fail_if(f"{'not ' * shared}{world.constant(_shares_memory)}({groups})")
        if shared:
            refuse("a tensor that is changed in place shares its memory with another that the function uses")
    for state in capture.reshaped_inputs:
        assert state.outside is not None
        world.fail_if(f"{state.outside.name}._strided is not {state.tensor._strided}")


def _tensor_effects(capture: Capture, recipe: ResultRecipe) -> list[str]:
    lines, catching_up, plain_writes = [], [], []
    for state in list(capture.tensors.outside):
        assert state.outside is not None
        name, value = state.outside.name, state.held.value
        if state.linked:  # its base takes the writes
            tests = recipe.of(state.root.rebased), recipe.of(capture.tensors.is_behind(state))
            used = recipe.operand(capture.tensors.held(state).value)
            catching_up.append(f"if {tests[0]} and not {tests[1]}: {recipe.call(catch_up, name, used)}")
        elif state.dirty is not False and state.held.epoch:
            lines.append(
                f"if {recipe.of(state.dirty)}: {recipe.call(_write_on_tape, name, recipe.operand(value))}"
            )
        elif state.dirty is not False:
            numbers = recipe.operand(capture.apply(movement.detach, [value], {}))
            plain_writes.append(f"({recipe.of(state.dirty)}, {name}, {numbers})")
        if state.toggled:
            lines.append(f"{name}.stop_gradient = not {recipe.of(capture.tensors.needs_grad(state.tensor))}")
        if state.has_new_grad:
            lines.append(f"{name}._grad = {recipe.of(state.grad)}")
    return lines + catching_up + [recipe.call(_write_off_tape, *plain_writes)] * bool(plain_writes)


def _object_effects(capture: Capture, recipe: ResultRecipe) -> list[str]:
    world, draws, lines = capture.world, capture.registers.draws, []
    for outside in list(world.changed):
        name, shadow = outside.name, outside.shadow
        lines += [recipe.store(name, *slot, type(outside.obj) is dict) for slot in outside.writes.items()]
        if outside.tail:
            lines.append(recipe.call(list.extend, name, recipe.of(outside.tail)))
        elif shadow is not None and not journal.unchanged(outside.original, journal.read(shadow)):
            lines.append(recipe.call(journal.write, name, recipe.of(list(shadow))))
    if type(draws) is Sym or draws:
        lines.append(f"{world.constant(generator)}.draws += {recipe.of(draws)}")
    return lines


def epilogue(capture: Capture, ended: Deferred, switches_grad: bool) -> tuple[list[str], bool]:
    """The lines that follow the graph's run, and whether they have effects. This completes the graph."""
    recipe = ResultRecipe(capture)
    last = [f"{recipe.constant(mode)}.grad_enabled = {recipe.of(mode.grad_enabled)}"] if switches_grad else []
    if ended.raised is not DEAD:
        last.append(
            f"if {recipe.of(ended.way)} == {RAISE}: {recipe.call(_raise, '*' + recipe.of(ended.raised))}"
        )
    last.append(f"return {recipe.of(ended.value)}")
    on_tensors, on_objects = _tensor_effects(capture, recipe), _object_effects(capture, recipe)
    for obj in capture.handed.objects():
        recipe.of(obj)
    naming, tying = recipe.sharing_lines()
    capture.graph.results = list(recipe.operands)
    return [*naming, *recipe.lines, *on_tensors, *tying, *on_objects, *last], bool(on_tensors or on_objects)


def run_lines(capture: Capture) -> list[str]:
    """The lines that run the graph, which loses the nodes and the parameters that it does not need."""
    remove_harmless_writes(capture.graph)
    graph, body = remove_dead_code(capture.graph, for_host=True), Region()
    body.nodes, body.results = graph.nodes, graph.results
    used = set(body.free())
    inputs = {value: text for value, text in zip(graph.params, capture.world.arguments) if value in used}
    graph.params = list(inputs)
    return [
        "try:",
        f"    r = run.run([{', '.join(inputs.values())}])",
        "except Exception as error:",
        "    return failed(error, function, args, kwargs)",
    ]


def assemble(world: World, body: list[str]) -> Callable[..., Any]:
    """`make(run, failed)`, which gives `call(function, args, kwargs)`: `body` if the guards hold, else `MISS`."""
    guard = ["try:", *(f"    {line}" for line in world.lines), "except Exception:", "    return MISS"]
    lines = ["def call(function, args, kwargs):", *(f"    {line}" for line in (*guard, *body)), "return call"]
    return world.compiled("make(run, failed)", lines)
