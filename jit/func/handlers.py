"""What a capture does for each step of a transform. A handler that gives up leaves it to the step's definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from oarlock.eager import Tensor
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym, same
from oarlock.runtime.ir.types import SIZE
from oarlock.runtime.ops.sources import full

from ..capture.control.context import current
from ..capture.core.tracebacks import Errors, errors
from ..capture.core.values import Choice
from ..capture.python import calls
from ..capture.session import HANDLERS
from ..capture.tensors.state import HIDDEN, TracedValue
from ..transforms.cloning import Cloner
from ..transforms.functional import emitting
from ..transforms.functional.backward import vjp
from ..transforms.functional.emitting import Unsupported
from ..transforms.functional.forward import jvp
from ..transforms.functional.jacobian import jacobian
from ..transforms.functional.laplacian import laplacian
from ..transforms.functional.mapping import append_map
from . import compiling, definitions, steps
from .definitions import Flat, Results, Tensors
from .subfunction import Subfunction, WritesOutside, trace


def _pass_for(definition: Callable[..., object]) -> Callable[[Callable[..., object]], object]:
    def enter(handler: Callable[..., object]) -> object:
        def attempt(function: Flat, inputs: Tensors, *more: Any) -> object:
            given = [*inputs, *(x for part in more if type(part) is tuple for x in part)]
            if not all(issubclass(type(x), Tensor) for x in given):  # which they are depends on the path
                return NotImplemented
            try:
                return handler(function, inputs, *more)
            except Unsupported:
                return NotImplemented

        return HANDLERS.handles(definition)(attempt)

    return enter


@errors(Errors.ARE_THE_USERS)
def _raise(error: Exception) -> NoReturn:
    raise error


def _in_variables(function: Flat, inputs: Tensors) -> tuple[Subfunction, range, range]:
    """Traced with a new tensor that needs a gradient for each input; and the places of those and of the outputs."""
    tensors, variables = current().tensors, []
    for x in inputs:
        state = tensors.state(tensors.new(TracedValue(Value(tensors.held(x).value.type))))
        bit = tensors.leaf_bit(state, state.held.value)
        state.held = TracedValue(state.held.value, bit, bit)
        variables.append(state.tensor)
    traced = trace(function, variables, may_write_args=True, grad_enabled=True)
    return traced, range(len(inputs)), range(traced.outputs)


@_pass_for(definitions.gradients)
def _gradients(function: Flat, inputs: Tensors) -> tuple[Results, Tensors]:
    traced, wanted, seeded = _in_variables(function, inputs)
    graph = vjp(traced.graph, seeded, wanted, with_results=True)
    kind = graph.params[-1].tensor_type
    return traced.append(graph, inputs, [full.like(inputs[0], shape=kind.shape, value=1, dtype=kind.dtype)])


@_pass_for(definitions.tangents)
def _tangents(function: Flat, inputs: Tensors, directions: Tensors) -> tuple[Results, Tensors]:
    traced, moving, observed = _in_variables(function, inputs)
    return traced.append(jvp(traced.graph, moving, observed, with_results=True), inputs, directions)


@_pass_for(definitions.jacobians)
def _jacobians(function: Flat, inputs: Tensors, chunk: int | None) -> tuple[Results, Tensors]:
    traced, wanted, observed = _in_variables(function, inputs)
    return traced.append(jacobian(traced.graph, wanted, observed, chunk), inputs)


@_pass_for(definitions.laplacians)
def _laplacians(function: Flat, inputs: Tensors) -> tuple[Results, Tensors]:
    traced, moving, observed = _in_variables(function, inputs)
    return traced.append(laplacian(traced.graph, moving, observed), inputs)


@_pass_for(definitions.examples)
def _examples(function: Flat, batches: Tensors, chunk: int | None) -> Results:
    helds = [current().tensors.held(x) for x in batches]
    kinds = [held.value.tensor_type for held in helds]
    masks = [(held.may, held.must) if mode.grad_enabled else () for held in helds]
    values = [Value(kind.with_shape(kind.shape[1:])) for kind in kinds]
    rows = [current().tensors.new(TracedValue(value, *own)) for value, own in zip(values, masks)]
    try:
        traced = trace(function, rows, may_write_args=False, grad_enabled=mode.grad_enabled)
    except WritesOutside as write:
        _raise(
            RuntimeError(
                f"vmap: the function changes {write.what}, but all examples run at once and cannot share that. "
                "Return the value instead, or change a clone()."
            )
        )
    size, body = kinds[0].shape[0], traced.graph
    with emitting.new_function(body) as builder:
        count = Sym.of(Value(SIZE)) if type(size) is Sym else size
        params = Cloner(builder).fresh(body.params)
        for param in params[: len(batches)]:
            param.type = emitting.with_axes(param.type, (count,))
        is_batched = [at < len(batches) for at in range(len(params))]
        args = list(map(emitting.as_argument, params))
        builder.region.results = append_map(builder, body, count, args, is_batched, chunk)
        builder.region.params = params
    if type(count) is Sym and type(size) is Sym:
        builder.region.params.extend(count.atoms())
        traced.outer.append(size)
    return traced.append(builder.region, batches)[0]


@HANDLERS.handles(steps.moment)
def _moment() -> int:
    return len(current().tensors.leaves)


@HANDLERS.handles(steps.reaches_before)
def _reaches_before(start: int, outputs: Sequence[Any]) -> bool:
    tensors = current().tensors
    options: list[Any] = [x for item in outputs for x in (item.options if type(item) is Choice else [item])]
    older = sum(4 << at for at, (state, _) in enumerate(tensors.leaves) if at < start or state.source)
    return any(tensors.held(x).may & (older | HIDDEN) for x in options)


@HANDLERS.handles(steps.may_call_back)
def _may_call_back() -> bool:
    return bool(current().tensors.callbacks)


@HANDLERS.handles(steps.mark_cotangent)
def _mark_cotangent(x: Tensor) -> None:
    current().location = user_location()
    current().host.emit(_mark_on_tape, [x], [], "forward mode")


def _mark_on_tape(x: Tensor) -> list[object]:
    steps.mark_cotangent(x)
    return []


@HANDLERS.handles(steps.drawing_from)
def _drawing_from(key: Tensor | None, function: Callable[[], object]) -> object:
    capture = current()
    tensors, registers = capture.tensors, capture.registers
    outer, draws = tensors.stream, registers.draws
    if key is not None:
        tensors.stream = tensors.number(key), -draws
    try:
        result = calls.call(function)
        if key is None and not same(registers.draws, draws):
            _raise(steps.unwanted_draw())
    finally:
        capture.journal.touch(registers)
        tensors.stream, registers.draws = outer, draws
    return result


@HANDLERS.handles(steps.mark_checkpoint)
def _mark_checkpoint(begins: bool) -> None:
    current().location = user_location()
    current().append(ins.CHECKPOINT, [], [], {"begins": begins})


@HANDLERS.handles(compiling.run_captured)
def _run_captured(run: Callable[..., object], function: object, args: object, kwargs: object) -> object:
    return calls.call(run, args, kwargs)
