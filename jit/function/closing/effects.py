"""The function's effects. A write to a tensor is kept, a `raise` becomes a check, and the rest is refused."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core import precision
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Region, Value, region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Bool, compute, negate, note_symbols, same_shape, shows_symbols
from oarlock.runtime.ops import losses, movement

from ...capture.control.capture import Capture
from ...capture.control.paths import RAISE, Deferred, Raised
from ...capture.core.values import DEAD, KEEP, Choice, Refusal
from ...capture.outside.source import Source
from ...capture.tensors.state import TracedValue
from ...errors import CaptureError
from ...transforms.dead_code import remove_dead_code
from ..scratch import Scratch, buffer_flags, is_scratch
from ..structure import CONSTANTS, Slot
from .results import Results
from .sources import param_of


class ParamWrite(NamedTuple):
    """A `Write` whose param has no place yet."""

    target: Value
    value: Slot
    happened: Slot | bool
    on_tape: bool
    by_set_value: bool


class Replacement(NamedTuple):
    """A Python object now holds `new`, where it held the param `old`."""

    old: Value
    new: TracedValue
    refusal: Refusal


class ChangedObjects(dict[Source, None]):
    """Capture's set of changed objects, which also notes the user's line that last added each."""

    def __init__(self) -> None:
        self.lines: dict[Source, Location | None] = {}

    def __setitem__(self, source: Source, value: None) -> None:
        self.lines[source] = user_location()
        super().__setitem__(source, value)


def replaced_tensors(
    capture: Capture, changed: ChangedObjects, scratch: Scratch | None, given: Collection[Source | None]
) -> list[Replacement]:
    """Refuses every write to a Python object, except that of a tensor in the place of one like it.

    With `scratch`, it drops the writes to scratch space and to the dicts that the call is `given`.
    """
    outside, tensors, replaced = capture.outside, capture.tensors, list[Replacement]()
    dropped: dict[tuple[Source, object], Refusal] = {}
    flags = buffer_flags(outside.objects.values())
    for source in filter(Source.is_written, changed):
        if scratch is not None and (source in given or id(source.obj) in flags):
            continue
        if source.obj is vars(precision.latest):
            continue  # the casts of `auto_cast` are in the graph, and no scaler is
        writes: list[Any] = [(key, new) for key, new in source.writes.items() if new is not KEEP]
        for key, new in writes or [(None, None)]:
            path = outside.slot(source, key).access.label if writes else source.label
            cause = f"the function changes `{path}`, a Python object"
            refusal = Refusal(CaptureError(cause, changed.lines[source]))
            old: Any = source.reads.get(key)
            if scratch is not None and writes and is_scratch(source, key):
                dropped[source, key] = refusal
                continue
            if (
                key in source.reads
                and type(old) in CONSTANTS
                and type(new) is type(old)
                and repr(new) == repr(old)
            ):
                continue
            if not (issubclass(type(old), Tensor) and issubclass(type(new), Tensor)):
                raise refusal
            names = sum(
                read is old
                for other in outside.objects.values()
                for read in (*other.reads.values(), *other.parts.values())
            )
            is_shared = any(one.new.value is tensors.held(new).value for one in replaced)
            if is_shared and any(state.dirty is not False for state in tensors.inputs):
                raise refusal
            if names > 1 or old.dtype is not new.dtype or not same_shape(old._dims, new._dims):
                raise refusal
            replaced.append(Replacement(param_of(capture, tensors.state(old)), tensors.held(new), refusal))
    if scratch is not None:
        scratch.admit(outside.objects.values(), dropped)
    return replaced


def replacements_as_writes(
    capture: Capture, results: Results, replaced: list[Replacement]
) -> list[ParamWrite]:
    """Where the old tensor is read, as in `self.total += x`, the new one is a write to it.

    Otherwise no later call can tell, as with the weight that `weight_norm` computes before each.
    """
    read = {*region_of(capture.graph.nodes, results.values()).free(), *(one.new.value for one in replaced)}
    writes = []
    for old, new, refusal in replaced:
        if old in read:
            if new.may:
                raise refusal
            writes.append(ParamWrite(old, results.slot(new.value), True, on_tape=False, by_set_value=True))
    return writes


def writes_in_place(capture: Capture, results: Results, examples: Sequence[Tensor]) -> list[ParamWrite]:
    writes = []
    for state in list(capture.tensors.inputs):
        assert state.source is not None
        path = state.source.label
        if state.has_new_grad:
            raise Refusal(CaptureError(f"the function sets the gradient of `{path}`, as backward() does"))
        if state.toggled and not any(state.tensor is x for x in examples):
            raise Refusal(CaptureError(f"the function changes `{path}.stop_gradient`"))
        if state.dirty is not False:
            value, on_tape = state.held.value, bool(state.held.epoch)
            if not on_tape:
                value = capture.apply(movement.detach, [value], {})
            happened, target = results.number(state.dirty), param_of(capture, state)
            writes.append(
                ParamWrite(target, results.slot(value), happened, on_tape, state.memory.by_set_value)
            )
    return writes


def raises_as_checks(capture: Capture, ended: Deferred, unknown_message: str) -> None:
    """A `raise` that some paths reach becomes a check at the end of the graph.

    `unknown_message` stands for a message that is made from run-time values.
    """
    if ended.raised is DEAD:
        return
    for raised, (error, location) in _cases(ended.way == RAISE, ended.raised):
        kind = built_in_class(error)
        is_plain = type(location) is Location and all(type(part) in CONSTANTS for part in location)
        capture.location = location if is_plain else None
        for test, args in _cases(raised, error.args):
            told = [arg if type(arg) in CONSTANTS else unknown_message for arg in args]
            plain = kind(*told)
            if shows_symbols(error):
                note_symbols(plain)
            capture.append(ins.CHECK, [capture.number(negate(test))], [], {"error": Raised(plain)})


def built_in_class(error: BaseException) -> type[BaseException]:
    return next(base for base in type(error).__mro__ if base.__module__ == "builtins")


def _cases(test: Bool, value: object) -> list[tuple[Bool, Any]]:
    """Each form without a `Choice` that `value` can take, with the test for it."""
    if type(value) is Choice:
        options = enumerate(value.options)
        return [
            case for at, option in options for case in _cases(compute("and_", test, value.is_at(at)), option)
        ]
    if type(value) is not tuple:
        return [(test, value)]
    cases: list[tuple[Bool, tuple[object, ...]]] = [(test, ())]
    for part in value:
        cases = [(also, (*done, form)) for so_far, done in cases for also, form in _cases(so_far, part)]
    return cases


def remove_host_calls(capture: Capture) -> None:
    """Drops those that only made the message of an exception, and refuses any other, and any collective."""
    graph, effects = capture.graph, set(capture.host.effects)
    for node in graph.walk():
        if node.op is ins.HOST_CALL and effects.isdisjoint(node.results):
            node.effects = Effect.NONE  # so it is dropped if nothing uses its result
        elif Effect.EXTERNAL in node.effects:
            raise Refusal(CaptureError(f"`{node.op.name}` needs the other ranks of a job", node.location))
    remove_dead_code(graph, for_host=True)
    if left := [node for node in graph.walk() if node.op is ins.HOST_CALL]:
        node = min(left, key=lambda node: not node.effects)
        cause = f"{node.attrs['function'].__doc__} needs Python while the graph runs"
        raise Refusal(CaptureError(cause, node.location))


def refuse_lost_gradients(graph: Region) -> None:
    """A `grad()` in the function may need the `backward` that a PyLayer has left behind."""
    cuts = [node for node in graph.walk() if node.op is losses.cut_gradient]
    if cuts and any(node.op is ins.GRAD for node in graph.walk()):
        cause = f"{cuts[0].attrs['what']} needs Python for the gradient that the function takes"
        raise Refusal(CaptureError(cause, cuts[0].location))
