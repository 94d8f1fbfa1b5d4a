"""Traces a call inside a capture into a pure function of its own, and appends what a pass has made of that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.mode import NeedsEagerRun
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Int, Number, Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from ..capture.control.context import current
from ..capture.control.paths import NORMAL, RAISE
from ..capture.core.builder import tick
from ..capture.core.values import KEEP, is_constant
from ..capture.outside.source import Overlay, is_move
from ..capture.python import calls
from ..capture.tensors.masks import Masks, spread_masks
from ..capture.tensors.state import TensorState, TracedValue
from ..transforms.cloning import Cloner, ValueMap, closed
from ..transforms.dead_code import is_observable
from ..transforms.functional import emitting
from ..transforms.functional.emitting import Unsupported
from ..transforms.functional.purity import purified
from ..transforms.gradient_flow import closure
from .definitions import Results, Tensors


class WritesOutside(Unsupported):
    """The function changes `what`, which is older than its call."""

    def __init__(self, what: str) -> None:
        self.what = what


@dataclass
class Subfunction:
    """The params of `graph` are the arguments and then `outer`, and its results `outputs + extras` tensors.

    If only a run can tell how many random `draws` it makes, that is None, and the count is one more result.
    """

    graph: Region
    outer: list[TracedValue | Number]
    outputs: int
    extras: int
    form: object
    draws: int | None

    def append(
        self, graph: Region, args: Sequence[Tensor], more: Sequence[Tensor] = ()
    ) -> tuple[Results, Tensors]:
        """Calls a function that has these params and then `more`, and these results and then others."""
        capture, tensors = current(), current().tensors
        given = [*map(tensors.held, args), *self.outer, *map(tensors.held, more)]
        masks, operands = defaultdict[Value, Masks](Masks), list[emitting.Argument]()
        for param, held in zip(graph.params, given, strict=True):
            if isinstance(held, TracedValue):
                if not mode.grad_enabled and held.may:
                    held = tensors.held(movement.detach(tensors.new(held)))
                masks[param] = Masks(held.may, held.must)
            operands.append(held.value if isinstance(held, TracedValue) else held)
        spread_masks(graph, masks)
        made: list[Any] = [
            # A copy has memory of its own, even if the function returns its argument.
            movement.copy(tensors.new(TracedValue(new, *masks[old])))
            if type(old.type) is TensorType
            else Sym.of(new)
            for old, new in zip(graph.results, emitting.inline(capture, graph, operands))
        ]
        count = self.outputs + self.extras
        capture.journal.touch(capture.registers)
        capture.registers.draws += made.pop(count) if self.draws is None else self.draws
        results = tuple(made[: self.outputs]), tuple(made[self.outputs : count]), self.form
        return results, tuple(made[count:])


def trace(
    function: Callable[..., Results], stand_ins: Sequence[Tensor], may_write_args: bool, grad_enabled: bool
) -> Subfunction:
    """`stand_ins` have new values. Raises `Unsupported` unless the call is pure; either way, it has left no trace."""
    capture, region, found = current(), Region(), list[Any]()
    tensors, registers, callbacks = capture.tensors, capture.registers, len(capture.tensors.callbacks)
    args, began = [tensors.held(x) for x in stand_ins], tick()

    def run() -> None:
        mode.grad_enabled, policy, draws = grad_enabled, mode.autocast, registers.draws
        ended = capture.paths.deferred(lambda: (calls.call(function, *stand_ins),), ways := set[int]())
        if NORMAL not in ways or not _is_plain(ended.result):
            return
        if RAISE in ways:  # Python raises the true error, with what the call had done until then
            capture.location = user_location()
            capture.check(ended.way != RAISE, NeedsEagerRun())
        outputs, extras, form = ended.result
        drawn: Int = registers.draws - draws
        region.results = [tensors.held(x).value for x in (*outputs, *extras)]
        if type(drawn) is Sym:
            region.results.append(capture.number(drawn))
        if mode.grad_enabled is grad_enabled and mode.autocast is policy:
            found.extend([len(outputs), len(extras), form, None if type(drawn) is Sym else drawn])

    with capture.routines.allowed(False):
        changes = capture.paths.trace_apart(region, run)
    for obj, content in changes.values():
        is_argument = type(obj) is TensorState and any(obj.tensor is x for x in stand_ins)
        if is_argument and not may_write_args and obj.memory.written > began:
            raise WritesOutside("its argument in place")
        if not is_argument and (what := _change(obj, content, began)):
            raise WritesOutside(what)
    if not found or len(tensors.callbacks) > callbacks:
        raise Unsupported
    sizes = _hoist_sizes(region)
    graph, outer = closed(region, [held.value for held in args])
    known = {state.held.value: state.held for state in tensors.states.values()}
    if any(type(value.type) is TensorType and value not in known for value in outer):
        raise Unsupported
    tracked = [param for param, value in zip(graph.params, outer) if value in known and known[value].may]
    graph = purified(graph, len(args), tracked)
    return Subfunction(graph, [known.get(value) or sizes[value] for value in outer[len(args) :]], *found)


def _hoist_sizes(region: Region) -> ValueMap:
    """Moves out to the capture those sizes of the results that follow from outer numbers, as that of `row[1:]` does.

    The passes refuse a function that computes its own sizes, and a dynamic size must give the bits of a fixed one.
    """
    own = region.defined()
    for node in region.nodes:
        if _is_safe_arithmetic(node) and own.isdisjoint(node.inputs):
            own -= set(node.results)
    movable = region.defined() - own
    sizes = [size for value in region.results for size in value.sizes() if size in movable]
    moved = closure(sizes, lambda value: value.producer.inputs if value.producer and value in movable else ())
    cloner = Cloner(current())
    cloner.nodes([node for node in region.nodes if not moved.isdisjoint(node.results)])
    # A literal stays as well, since the function's other uses of it need to know its value.
    region.nodes = [node for node in region.nodes if node.op is ins.LITERAL or moved.isdisjoint(node.results)]
    return cloner.value_map


def _is_safe_arithmetic(node: Node) -> bool:
    if node.op is ins.SCALAR and node.attrs["function"] in ("floordiv", "mod"):  # as a stride gives
        divisor = node.inputs[1].producer
        return divisor is not None and divisor.op is ins.LITERAL and divisor.attrs["value"] != 0
    return node.op in (ins.LITERAL, ins.SCALAR) and not is_observable(node)


def _is_plain(results: object) -> bool:
    """Whether every path gives tensors of the same kinds, nested alike."""
    if type(results) is not tuple or any(type(part) is not tuple for part in results[:2]):
        return False
    return all(issubclass(type(x), Tensor) for x in (*results[0], *results[1])) and _is_fixed(results[2])


def _is_fixed(form: object) -> bool:
    return all(map(_is_fixed, form)) if type(form) is tuple else is_constant(form)


def _change(obj: Any, content: Any, began: int) -> str | None:
    """What the user would call an older object that now has this content, or None if that is no change to them."""
    capture = current()
    if obj is capture.registers or obj is vars(mode):
        return None
    if type(obj) is TensorState:
        has_moved = obj.base is None and content["held"] != obj.held
        if has_moved or content["grad"] is not obj.grad or obj.memory.written > began:
            return f"`{obj.source.label}`" if obj.source else "a tensor from outside"
        return None
    if type(obj) is Overlay:
        for key, value in content.items():
            earlier = obj.get(key, KEEP)
            earlier = obj.owner.reads.get(key, KEEP) if earlier is KEEP else earlier
            if value is not earlier and value is not KEEP:
                return f"`{obj.owner.label if is_move(key) else capture.outside.slot(obj.owner, key).access.label}`"
        return None
    owners = (source for source in capture.outside.changed if obj is source.tail or obj is source.shadow)
    return next((f"`{source.label}`" for source in owners), f"a {_kind(obj)} from outside")


def _kind(obj: object) -> str:
    return "variable" if type(obj).__name__ == "cell" else type(obj).__name__
