"""`grad`, `backward`, hooks and `PyLayer` inside a captured function.

A backward pass becomes one `grad` node, which is expanded when its stretch is compiled. Hooks and a PyLayer's
`backward` run as real Python on the real tape, so a pass that may meet one stays at host level.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd import backward as eager
from oarlock.eager.autograd import custom
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.tape import CLEARED, BackwardRequest, Finisher
from oarlock.eager.core.tracer import AutogradTracer
from oarlock.eager.core.trees import map_tensors, tensors_in
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Bool, Sym, negate, select
from oarlock.runtime.ir.types import BOOL, OBJECT
from oarlock.runtime.ops import arithmetic, losses, movement

from ...errors import CallOut
from ..control.capture import Capture
from ..control.context import current
from ..control.paths import RAISE
from ..core.builder import tick
from ..core.values import Choice, Opaque, Poison, Refusal, refuse
from ..outside.source import Overlay
from ..python import attributes, calls, containers
from ..tensors.dynamic_list import DynamicList
from ..tensors.state import HIDDEN, UNSEEN, TensorState, TracedValue
from ..tensors.tracer import TensorTracer
from . import deposits

_INNER_PASS = "a `backward()` inside a hook or a PyLayer"


def _register_hook(x: Tensor, holder: list[Callable[..., object]], retains: bool) -> list[Any]:
    """The hook in `holder` is made again whenever what it holds may have changed."""

    def hook(grad: Tensor) -> Any:
        return holder[0](grad)

    hook.__name__ = getattr(holder[0], "__name__", type(holder[0]).__name__)
    if retains:  # that takes its place among the hooks
        eager.retain_grads(x)
    return [eager.register_hook(x, hook)]


def _operands(item: object) -> Iterator[Tensor]:
    """The tensors among the arguments of a PyLayer."""
    may_hide = type(item) in (DynamicList, Opaque) and current().hints.object_lists
    is_chosen = (type(item) is Choice and list(_operands(item.options))) or (
        type(item) is DynamicList and item.leaves
    )
    if may_hide or is_chosen:
        refuse(
            "which tensors a PyLayer is given is known only when the graph runs",
            "Call the PyLayer inside the branch, or stack the tensors",
        )
    elif isinstance(item, list | tuple):
        for part in containers.contents(item) if isinstance(item, list) else item:
            yield from _operands(part)
    elif isinstance(item, Tensor):
        yield item


def _attach_backward(
    layer: Any, context: Any, own: dict[str, object], operands: list[Tensor], returned: object
) -> list[Tensor]:
    vars(context).update(own)
    if not any(x._current_edge() for x in operands):
        return [wrap(array_in(x).copy()) for x in tensors_in(returned)]
    return list(tensors_in(custom.PyLayerNode(layer, context, operands).connect(returned, [])))


@dataclass
class _Rehearsal:
    clock: int  # when it began
    inlined: int  # `Capture.inlined` at that time
    calls_backward: bool = False


class CaptureTracer(TensorTracer, AutogradTracer):
    """The whole `Tracer` of a capture: the tensors' ops, and their gradients."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(capture, capture.outside)
        self.capture = capture
        self.is_forward_only = False  # the graph is for a file, which cannot hold a PyLayer's `backward`
        self._rehearsal: _Rehearsal | None = None
        self._deposited: dict[TensorState, None] = {}  # the leaves that a callback's own `backward()` reaches
        self._read_by_callbacks: set[TensorState] = set()  # those whose gradients a callback uses
        self.retaining: list[TensorState] = []

    def _grad_of(self, x: Tensor) -> Any:
        state = self.state(x)
        if state.twins:
            self.needs_identities()
        if self._rehearsal is not None:
            self._read_by_callbacks.add(state)
        grad = self.input_guards.known_grad(state, state.grad)
        return grad._misused() if type(grad) is Poison else grad

    def get_grad(self, x: Tensor) -> Tensor | None:
        grad = self._grad_of(x)
        grad = grad.pick() if isinstance(grad, Choice) else grad
        if grad is CLEARED:
            self.set_grad(x, grad := movement.zeros(x, x._dims))
        return grad

    def set_grad(self, x: Tensor, grad: object) -> None:
        state = self.state(x)
        if state.twins:
            self.needs_identities()
        if grad is CLEARED:
            held = self._grad_of(x)
            if isinstance(held, Choice):
                grad = Choice(held.tag, tuple(None if option is None else CLEARED for option in held.options))
            elif held is None:
                return
        self.capture.journal.touch(state)
        state.grad = grad

    def _node(self, request: BackwardRequest, inputs: Sequence[Value]) -> list[tuple[Tensor, Any]]:
        """Appends a backward pass; gives each input's gradient and whether it is present."""
        capture = self.capture
        ends = [self.held(x) for x in (*request.outputs, *request.cotangents)]
        may = 0
        for held in ends:
            may |= held.may
        for state in self.inputs:
            if state.first.may & may:
                self.input_guards.guard_kind(state)
        if self._rehearsal is None:  # else an outer pass is already going through the callbacks
            for callback in self.callbacks:
                self._rehearse(callback)
        capture.callback_objects.before_backward()
        deposited = [state.tensor for state in self._deposited] if self._rehearsal is None else []
        if deposited:
            capture.host.emit(deposits.expect, [deposited], [], _INNER_PASS)
        operands = [
            *(held.value for held in ends),
            *inputs,
            *(self.held(x).value for x in request.blocked),
        ]
        attrs = {
            "outputs": len(request.outputs),
            "retain": request.retain,
            "create_graph": request.create_graph,
        }
        results = [*(Value(value.type) for value in inputs), *(Value(BOOL) for _ in inputs)]
        capture.location = user_location()
        capture.append(
            ins.GRAD,
            operands,
            results,
            attrs | {"accumulates": request.accumulates},
            recorded=request.create_graph,
            effects=Effect.CALLS_PYTHON if self.callbacks else Effect.NONE,
        )
        if deposited:
            self._take_deposits(deposited)
        masks = (may | UNSEEN, UNSEEN) if request.create_graph else ()
        return [
            (self.new(TracedValue(total, *masks)), Sym.of(flag))
            for total, flag in zip(results, results[len(inputs) :])
        ]

    def _take_deposits(self, leaves: list[Tensor]) -> None:
        capture, kinds = self.capture, [self.held(x).value.type for x in leaves]
        with modes(self, False):
            given = [leaves, [self._grad_of(x) for x in leaves]]
            values = capture.host.emit(deposits.collect, given, [*kinds, *[BOOL] * len(leaves)], _INNER_PASS)
        for x, total, is_new in zip(leaves, values, values[len(leaves) :]):
            put = functools.partial(self.set_grad, x, self.new(TracedValue(total)))
            capture.later.append(functools.partial(capture.paths.cond, Sym.of(is_new), put, lambda: None))

    def _rehearse(self, callback: Callable[[], object]) -> None:
        """If a callback that calls `backward()` is refused, that is a graph break which is always allowed."""
        self._rehearsal = rehearsal = _Rehearsal(tick(), self.capture.inlined)
        try:
            self._check_shared_state(callback, rehearsal.clock)
        except Refusal as refusal:
            if rehearsal.calls_backward:
                refusal.error.call_out = CallOut.MARKED
            raise
        finally:
            self._rehearsal = None
        if not self._read_by_callbacks.isdisjoint(self._deposited):
            refuse(f"a hook or a PyLayer uses a gradient that {_INNER_PASS} adds to", call_out=CallOut.MARKED)

    def _check_shared_state(self, callback: Callable[[], object], clock: int) -> None:
        """A callback that runs inside the graph sees and changes the real objects, and the function their overlays.
        So neither may touch what the other changes."""
        capture, outside = self.capture, self.capture.outside
        written = [source for source in outside.changed if source.is_written()]
        dirty = any(state.dirty is not False for state in self.inputs)
        draws, outside.visited = capture.registers.draws, set()
        outcome = capture.paths.rehearse(callback)
        visited, outside.visited = outside.visited, None
        changed = [obj for way, state in outcome.states.items() if way != RAISE for obj, _ in state.values()]
        clash = not visited.isdisjoint(written) or (dirty and any(isinstance(o.obj, Tensor) for o in visited))
        for obj in changed:
            owner = (
                obj.owner
                if type(obj) is Overlay
                else next((o for o in outside.changed if obj is o.tail or obj is o.shadow), None)
            )
            if owner is not None:
                owner.is_foreign = True
            clash |= obj in capture.callback_objects or (type(obj) is TensorState and obj.born < clock)
            clash |= obj is capture.registers and any(
                s[id(obj)][1]["draws"] is not draws for s in outcome.states.values()
            )
        if clash:
            refuse(
                "a hook or a PyLayer's backward runs inside the function, and shares changing state with it",
                "Call `backward()` outside the function",
            )

    def _check_distinct(self, items: Sequence[Tensor], name: str) -> None:
        """Two names that differ now may be one tensor on some paths."""
        chosen = [x for x in items if self.state(x).chosen is not None]
        for x, other in itertools.product(chosen, items):
            if x is not other and (are_one := self.are_one(x, other)) is not False:
                self.capture.location = user_location()
                self.capture.check(negate(are_one), eager.duplicates(name))

    def grad(self, request: BackwardRequest) -> list[Any]:
        results = []
        self._check_distinct(request.outputs, "outputs")
        self._check_distinct(request.inputs, "inputs")
        for x in request.inputs:
            self.input_guards.guard_kind(self.state(x))
        totals = self._node(request, [self.held(x).value for x in request.inputs])
        for position, (x, (total, present)) in enumerate(zip(request.inputs, totals)):
            state = self.state(x)
            if not state.held.may:
                present = False
            elif state.is_leaf and not state.held.epoch:
                present = self._presence(request, state.held.may, present)
            if not request.allow_unused and present is not True:
                if present is False:
                    raise eager.unused_input(position)
                self.capture.check(present, eager.unused_input(position))
                present = True
            results.append(
                total
                if present is True
                else None
                if present is False
                else Choice(select(present, 1, 0), (None, total))
            )
        return results

    def _presence(self, request: BackwardRequest, bit: int, flag: Bool) -> Bool:
        """Whether a gradient reaches a leaf, where that is already certain."""
        helds = [self.held(x) for x in request.outputs]
        if not any(held.may & (bit | HIDDEN) for held in helds):
            return False
        return flag if request.blocked or not any(held.must & bit for held in helds) else True

    def backward(self, request: BackwardRequest) -> None:
        if self._rehearsal is not None:
            self._rehearsal.calls_backward = True
        may = 0
        self._check_distinct(request.outputs, "tensors")
        for x in request.outputs:
            may |= self.held(x).may
        if not may:
            self.capture.host.effect(eager.warn_of_constant_loss, (), {})
        if may & HIDDEN:
            refuse(
                "backward() goes on into a part of the tape that was recorded outside the function, or in a branch",
                "Call `backward()` outside the function, or `detach()` what comes from outside",
            )
        reached = [(state, value, 4 << at) for at, (state, value) in enumerate(self.leaves) if may & 4 << at]
        reached += [(state, state.held.value, 0) for state in self.retaining if state.held.may & may]
        if not reached:
            return
        arrivals: dict[Finisher, Any] = {}
        has_finishers = attributes.attribute(Finisher, "exists")
        for (state, _, bit), (total, flag) in zip(
            reached, self._node(request, [value for _, value, _ in reached])
        ):
            if self._rehearsal is not None and state.born < self._rehearsal.clock:
                self._expect_deposit(state, self._rehearsal, has_finishers)
                continue
            present = self._presence(request, bit, flag) if bit else flag
            self.capture.later.append(lambda s=state, t=total, p=present: self._accumulate(s.tensor, t, p))  # type: ignore[misc]
            if has_finishers and state.source is not None and present is not False:
                if (finisher := self.capture.outside.part(state.source, "_finisher")) is not None:
                    earlier = arrivals.get(finisher, False)
                    arrivals[finisher] = True if earlier is True or present is True else earlier | present
        if arrivals:
            self.capture.later.append(lambda: self._finish(arrivals))

    def _expect_deposit(self, state: TensorState, rehearsal: _Rehearsal, has_finishers: object) -> None:
        """A callback's own `backward()` reaches a tensor that is older than the callback."""
        capture = self.capture
        is_diverted = capture.hints.may_break and capture.inlined == rehearsal.inlined
        if not is_diverted or state.source is None or not state.is_leaf or state.toggled:
            refuse("a hook or a PyLayer calls `backward()` during another")
        if has_finishers and capture.outside.part(state.source, "_finisher") is not None:
            refuse(f"{_INNER_PASS} reaches a parameter of a DataParallel")
        self._deposited[state] = None

    def _finish(self, arrivals: dict[Finisher, Any]) -> None:
        """Runs each finisher, on the paths where a gradient has arrived at one of its leaves."""
        for finisher in sorted(arrivals, key=lambda finisher: self.capture.outside.kept(finisher, "seq")):
            finish = functools.partial(calls.call_method, finisher, "finish")
            self.capture.paths.cond(arrivals[finisher], finish, lambda: None)

    def _accumulate(self, x: Tensor, total: Tensor, present: Bool) -> None:
        def add(held: Any) -> None:
            with modes(self, False):
                self.set_grad(x, arithmetic.add(held, total) if isinstance(held, Tensor) else total)

        def deposit() -> None:
            held = self._grad_of(x)
            if isinstance(held, Choice) and any(isinstance(option, Tensor) for option in held.options):
                self.capture.paths.split(held, add)
            else:
                add(held)

        self.capture.paths.cond(present, deposit, lambda: None)

    def retain_grads(self, x: Tensor) -> None:
        state = self.state(x)
        if state.is_leaf or not self.held(x).may:
            return
        if state.source is not None or self.capture.entered_at:
            refuse(
                "retain_grads() is called inside a branch on a tensor, or on a tensor from outside the function",
                "Use `grad()`, or a hook",
            )
        state.retains = True
        self.retaining.append(state)

    def register_hook(self, x: Tensor, hook: Callable[..., object]) -> Any:
        what = f"the hook `{getattr(hook, '__name__', type(hook).__name__)}`"
        holder = self.capture.callback_objects.give([hook], what)
        (handle,) = self.capture.host.emit(_register_hook, [x, holder, self.state(x).retains], [OBJECT], what)
        self.capture.host.effects.append(handle)
        state = self.state(x)
        assert handle.producer is not None
        if state.source is not None or state.twins:
            handle.producer.effects |= Effect.ADDS_HOOK
        kind = self.held(x).value.type
        self.callbacks.append(lambda: calls.call(hook, self.new(TracedValue(Value(kind)))))
        return Opaque(handle)

    def _without_backward(
        self, x: Tensor, operands: list[Tensor], layer: type, context: custom.PyLayerContext
    ) -> Tensor:
        """A result of the PyLayer, which raises if a gradient is to pass through it."""
        is_stopped = not x.dtype.differentiable or any(x is y for y in context._non_differentiable)
        with modes(self, False):
            x = movement.copy(x)
        for operand in () if is_stopped else operands:
            if self.held(operand).may:
                x = losses.cut_gradient(x, operand, what=f"the PyLayer `{layer.__name__}`")
        return x

    def custom_function(self, layer: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        capture = self.capture
        operands, context = list(_operands((*args, *kwargs.values()))), custom.PyLayerContext()
        before, enabled = [self.held(x) for x in operands], mode.grad_enabled
        mode.grad_enabled = False
        try:
            returned = calls.call_method(layer, "forward", context, *args, **kwargs)
        finally:
            mode.grad_enabled = enabled
        made = list(tensors_in(returned))
        if not made or any(
            self.state(x).dirty is not False and self.held(x) != held for x, held in zip(operands, before)
        ):
            refuse(
                f"{layer.__name__}.forward changes its input in place, or returns no tensor of one kind",
                "`clone()` the input, and return tensors",
            )
        may = must = 0
        for held in before if enabled else ():
            may |= held.may
            if held.must:  # the user's `backward` decides which of its leaves is reached
                must = UNSEEN
        if not may:
            with modes(self, False):
                return map_tensors(movement.copy, returned)
        if self.is_forward_only:
            return map_tensors(lambda x: self._without_backward(x, operands, layer, context), returned)
        kinds = [self.held(x).value.type for x in made]
        stopped = [
            not x.dtype.differentiable or any(x is y for y in context._non_differentiable) for x in made
        ]
        # Unlike the user's attributes, these are the tape's from now on.
        own = {name: vars(context).pop(name) for name in ("_saved", "_non_differentiable")}
        what = f"the PyLayer `{layer.__name__}`"
        on_tape = layer
        if id(layer) in capture.own_classes:  # it does not outlive the capture, and the tape needs only these
            members = {name: attributes.attribute(layer, name) for name in ("__name__", "backward")}
            on_tape = capture.callback_objects.give(types.SimpleNamespace(**members), what)
        given = [on_tape, capture.callback_objects.give(context, what), own, operands, returned]
        values = capture.host.emit(_attach_backward, given, kinds, what)
        node, saved = values[0].producer, {self.held(x).value for x in tensors_in(own["_saved"])}
        assert node is not None
        node.attrs["keeps"] = tuple(at for at, value in enumerate(node.inputs) if value in saved)
        outputs = iter(
            [
                self.new(TracedValue(value) if stop else TracedValue(value, may, must))
                for value, stop in zip(values, stopped)
            ]
        )
        content = vars(context) | own

        def run_backward() -> None:
            vars(rehearsed := custom.PyLayerContext()).update(content)
            calls.call_method(
                layer, "backward", rehearsed, *[self.new(TracedValue(Value(kind))) for kind in kinds]
            )

        self.callbacks.append(run_backward)
        return map_tensors(lambda _: next(outputs), returned)
