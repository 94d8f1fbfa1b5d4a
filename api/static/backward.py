"""Appending gradients to a program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import cotangents_for
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.tape import BackwardRequest
from oarlock.framework.core import grad_var_suffix
from oarlock.jit.static import gradients as machinery
from oarlock.jit.static.builder import ProgramBuilder
from oarlock.jit.static.operations import Operation
from oarlock.jit.static.tracer import building
from oarlock.jit.static.values import Value

GRAD_SUFFIX = grad_var_suffix()


def as_list(given: object) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple | set) else [given]


def builder_of(name: str, values: Sequence[Any]) -> ProgramBuilder:
    """The program that is being built if it has these values, or else their own."""
    for value in values:
        if not isinstance(value, Value):
            raise TypeError(f"{name} takes the Values of a static program, not a {type(value).__name__}")
    if not values:
        raise ValueError(f"{name} needs at least one value to differentiate")
    tracer = static_tracer()
    return tracer.builder if tracer and all(map(tracer.builder.knows, values)) else values[0]._builder


def _resolved(builder: ProgramBuilder, name: str, items: Iterable[Any]) -> list[Value]:
    block = builder.view.global_block()
    values = [block.var(item) if isinstance(item, str) else item for item in items]
    if values:
        builder_of(name, values)
    return values


def _name_gradient(builder: ProgramBuilder, x: Value, grad: Value) -> None:
    taken = {*builder.keys.names.values(), *(variable.name for variable in builder.keys.variables.values())}
    plain = x.name + GRAD_SUFFIX
    names = itertools.chain([plain], (f"{plain}_{number}" for number in itertools.count()))
    grad.name = next(name for name in names if name not in taken)


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
) -> list[Any]:
    """Appends the gradient of `targets`, weighted by `target_gradients` (ones by default), for each input.

    The results can be differentiated again. An input that is stopped, or that no target depends on, gets None.
    Nothing flows through `no_grad_set`. The first gradient of `x` can be fetched as "x@GRAD".
    """
    outputs = as_list(targets)
    builder = builder_of("gradients", outputs)
    with building(builder) as tracer:
        sources, blocked = (_resolved(builder, "gradients", as_list(part)) for part in (inputs, no_grad_set))
        cotangents = cotangents_for(outputs, target_gradients, "target_gradients", True)
        found = machinery.differentiate(tracer, BackwardRequest(outputs, cotangents, sources, blocked))
        for x, grad in zip(sources, found):
            if grad is not None:
                _name_gradient(builder, x, grad)
    return found


def append_backward(
    loss: Tensor,
    parameter_list: Iterable[Tensor | str] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
    callbacks: None = None,
    checkpoints: None = None,
    distop_context: None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Appends the gradients of `loss`, and gives `(parameter, gradient)` for each parameter that has one.

    Fed variables that need a gradient get theirs too, to be fetched as "x@GRAD".
    """
    if callbacks or checkpoints or distop_context:
        raise NotImplementedError(
            "append_backward: callbacks, checkpoints and distop_context are not supported"
        )
    builder = builder_of("append_backward", [loss])
    with building(builder), builder.training_step():
        given = builder.view.all_parameters() if parameter_list is None else parameter_list
        parameters = list(dict.fromkeys(_resolved(builder, "append_backward", given)))
        keys = {builder.key_of(parameter) for parameter in parameters}
        fed = [
            builder.handle(key)
            for key, v in builder.keys.variables.items()
            if v.startup is None and key not in keys
        ]
        found = gradients(loss, parameters + [x for x in fed if not x.stop_gradient], None, no_grad_set)
    return [(parameter, grad) for parameter, grad in zip(parameters, found) if grad is not None]


def has_vjp(op: Operation) -> bool:
    """Whether `call_vjp` can go back through this operation."""
    return machinery.has_vjp(op)


def call_vjp(
    op: Operation,
    inputs: Sequence[Sequence[Value]],
    outputs: Sequence[Sequence[Value]],
    out_grads: Sequence[Sequence[Value | None]],
    stop_gradients: Sequence[Sequence[bool]],
) -> list[list[Value | None]]:
    """Appends the gradients of one operation: one `*_grad` op, or its primitives when prim is on.

    Each argument has a list for each operand or result. So has the answer, with None where `stop_gradients`
    says so, except that an operand that is really an attribute, such as the axes of a sum, has no entry.
    """
    if not isinstance(op, Operation):
        raise TypeError(f"call_vjp takes an Operation, not a {type(op).__name__}")
    builder, count = op.builder, len(op.tensor_operands())
    flat = lambda groups: [item for group in groups for item in group]
    with building(builder) as tracer:
        for title, given, own in (
            ("inputs", inputs, op.operands_source()),
            ("outputs", outputs, op.results()),
        ):
            pairs = itertools.zip_longest(flat(given), own)
            if not all(a is b or (a is not None and a.is_same(b)) for a, b in pairs):
                raise ValueError(f"call_vjp: {title} must be those of the {op.name()} itself")
        stops, cotangents = flat(stop_gradients), flat(out_grads)
        if not count <= len(stops) <= op.num_operands() or len(cotangents) != op.num_results():
            raise ValueError(
                f"call_vjp: {op.name()} takes {count} stop_gradients and {op.num_results()} out_grads, "
                f"not {len(stops)} and {len(cotangents)}"
            )
        seeds = [(out, tracer.value(dy)) for out, dy in zip(op.result_values(), cotangents) if dy is not None]
        found = machinery.vjp(tracer, op, seeds, [not stop for stop in stops])
    handles = iter([None if total is None else builder.handle(total) for total in found])
    groups = [list(itertools.islice(handles, len(group))) for group in inputs]
    return [group for group in groups if group]
