"""Gradients that are appended to a program.

Along straight-line code they are ops at once, by the rules and in the order of the tape. Where the path crosses
control flow or Python, they are one `grad` node, which is expanded or run as it is in a captured function.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.eager.core.tape import BackwardRequest
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.symbolic import Sym, require, same_shape
from oarlock.runtime.ir.types import BOOL, compatible
from oarlock.runtime.ops import movement, sources
from oarlock.runtime.ops.op import Op

from ..transforms.gradient_flow import Flow, closure, is_control, is_differentiable
from ..transforms.reverse import NeedsHostControl, Reverse, Tape, WindowPart, added
from .builder import ProgramBuilder
from .operations import Operation, declared_shape, running_call
from .values import Value, at_user_line

if TYPE_CHECKING:
    from .tracer import StaticTracer


class _Prim:
    """With `backward`, a gradient shows as the primitives that compute it. The numbers are the same."""

    forward = backward = False


prim = _Prim()


class _NamedReverse(Reverse):
    """The nodes that go back through one operation make its `*_grad` operation."""

    builder: ProgramBuilder
    fuses = False
    _forward: Operation | None = None

    def _pull(self, node: ir.Node, grad: ir.Value) -> None:
        self._name_after(node)
        super()._pull(node, grad)

    def _pull_several(self, node: ir.Node) -> None:
        self._name_after(node)
        super()._pull_several(node)

    def _name_after(self, node: ir.Node) -> None:
        builder = self.builder
        if self.fuses and (forward := builder.log.owners[node.result]) is not self._forward:
            self._forward = forward
            builder.log.group = builder.log.new_operation(f"{forward.type.rstrip('_')}_grad")


def _tape(tracked: set[ir.Value]) -> Tape:
    tape = Tape(dict.fromkeys(tracked, True))
    for value in sorted(tracked, key=lambda value: value.id):
        if value.producer is not None and value.producer.op is ins.OVERWRITE:
            tape.identity[value] = tape.owner(value.producer.inputs[0])
    return tape


def _is_opaque(node: ir.Node | None) -> bool:
    return node is not None and (is_control(node) or node.op in (ins.GRAD, ins.HOST_CALL))


def differentiate(
    tracer: StaticTracer, request: BackwardRequest, create_graph: bool = True
) -> list[Value | None]:
    """The gradient of each input, or None if none can reach it."""
    builder = tracer.builder
    outputs, cotangents = ([tracer.value(x) for x in part] for part in (request.outputs, request.cotangents))
    inputs, blocked = (
        [builder.place_of(builder.key_of(x)) for x in part] for part in (request.inputs, request.blocked)
    )
    nodes = [node for scope in builder.scopes for node in scope.region.nodes]
    flow, stops = Flow(nodes), builder.flags.stopped.union(blocked)
    ancestors = closure(set(outputs) - stops, lambda value: set(flow.parents(value)) - stops)
    carried = {value for scope in builder.scopes for value in scope.region.params if is_differentiable(value)}
    tracked = flow.descendants((builder.flags.leaves | carried) & ancestors, ancestors)
    reached = list(dict.fromkeys(value for value in inputs if value in tracked))
    path = flow.descendants(reached, tracked)
    crossed = [v for v in path if _is_opaque(v.producer) and not path.isdisjoint(flow.parents(v))]
    first_id = ir.next_value_id()
    try:
        reverse = _NamedReverse(builder, _tape(tracked), nodes, outputs, reached, (), create_graph)
        is_straight = not (crossed or reverse.dynamic)
    except NeedsHostControl:
        is_straight = False
    totals: Sequence[ir.Value | None]
    if is_straight:
        reverse.fuses = not (prim.backward or builder.log.group or running_call()[0])
        with builder.copying_nodes():
            totals = [total for total, _ in reverse.run(list(zip(outputs, cotangents)))]
    else:
        kind = builder.log.owners[max(crossed, key=lambda value: value.id)].type if crossed else "if"
        with builder.log.grouped(f"{kind}_grad") as operation:
            totals = _deferred(builder, outputs, cotangents, reached, blocked, create_graph)
            operation.outputs = list(totals)
        frontier = {parent for value in ancestors for parent in flow.parents(value)}
        builder.flags.settled.update(
            value for value in ancestors | frontier if value not in builder.keys.variables
        )
    found = dict(zip(reached, totals))
    return _handles(builder, [found.get(value) for value in inputs], first_id, create_graph)


def _read_since(builder: ProgramBuilder, first_id: int) -> set[ir.Value]:
    """What the newest nodes or their rules read. The user's gradients for it must be summed apart from theirs."""
    read: set[ir.Value] = set()
    for node in reversed(builder.region.nodes):
        if node.results and node.result.id < first_id:
            break
        read.update(node.inputs)
        rules = map(node.op.rule, range(len(node.inputs))) if isinstance(node.op, Op) else ()
        if any(rule and -1 in rule.reads for rule in rules):
            read.update(node.tensors)
    return read


def _handles(
    builder: ProgramBuilder, totals: Sequence[ir.Value | None], first_id: int, create_graph: bool
) -> list[Value | None]:
    """As in eager mode, each gradient is a tensor of its own, and with `create_graph` needs a gradient itself."""
    handles: list[Value | None] = []
    read = _read_since(builder, first_id) if create_graph else set()
    for total in totals:
        if total is not None and (total.id < first_id or totals.count(total) > 1 or total in read):
            total = builder.apply(movement.copy, [total], {}, create_graph)
        if total is not None:
            builder.log.exposed.add(total)
            if create_graph:
                builder.set_needs_grad(total, True)
        handles.append(total and Value._of(builder, total))
    return handles


def _deferred(
    builder: ProgramBuilder,
    outputs: list[ir.Value],
    cotangents: list[ir.Value],
    inputs: list[ir.Value],
    blocked: list[ir.Value],
    create_graph: bool,
) -> list[ir.Value]:
    """As in Paddle, the gradient is zeros in a run whose path does not reach the input."""
    results = [*(ir.Value(value.type) for value in inputs), *(ir.Value(BOOL) for _ in inputs)]
    attrs = {"outputs": len(outputs), "retain": True, "create_graph": create_graph}
    builder.append(
        ins.GRAD, [*outputs, *cotangents, *inputs, *blocked], results, attrs, recorded=create_graph
    )

    def or_zeros(total: ir.Value, present: ir.Value) -> ir.Value:
        zeros = {"shape": total.tensor_type.shape, "value": 0, "dtype": total.tensor_type.dtype}
        return builder.branch(
            Sym.of(present), lambda: [total], lambda: [builder.apply(sources.full, [], zeros)]
        )[0]

    return [or_zeros(*pair) for pair in zip(results, results[len(inputs) :])]


class _OperandReverse(Reverse):
    """Keeps apart the gradients of an operand that is given more than once, as in `x * x`."""

    parts: dict[ir.Value, list[ir.Value]]

    def _contribute(self, value: ir.Value, part: ir.Value | WindowPart) -> None:
        if value in self.parts:
            self.parts[value].append(added(None, part))
        else:
            super()._contribute(value, part)


def has_vjp(operation: Operation) -> bool:
    flow = Flow(operation.nodes)
    return not any(map(_is_opaque, operation.nodes)) and any(map(flow.parents, flow.inside))


def vjp(
    tracer: StaticTracer,
    operation: Operation,
    seeds: Sequence[tuple[ir.Value, ir.Value]],
    wanted: Sequence[bool],
) -> list[ir.Value | None]:
    """Goes back through one operation, whatever its operands' `stop_gradient`. `wanted` is by operand."""
    builder, operands = tracer.builder, operation.tensor_operands()
    if any(map(_is_opaque, operation.nodes)):
        raise NotImplementedError(
            f"the vjp of {operation.name()} alone is not supported; use static.gradients"
        )
    inputs = [value for value, wants in zip(operands, wanted) if wants and is_differentiable(value)]
    name = f"{operation.type.rstrip('_')}_grad"
    with contextlib.nullcontext() if prim.backward else builder.log.grouped(name) as fused:
        misfit = next(((out, seed) for out, seed in seeds if not compatible(out.type, seed.type)), None)
        if misfit is None:
            totals = _pulled(
                builder, operation, [(out, _fitted(builder, seed, out)) for out, seed in seeds], inputs
            )
        else:
            got, due = (
                f"{value.tensor_type.dtype.label}{declared_shape(value.tensor_type)}"
                for value in misfit[::-1]
            )
            error = ValueError(at_user_line(f"{name} is given a gradient of {got} for a result of {due}"))
            if fused is None:
                raise error
            totals = _failing(builder, error, inputs)
        remaining = iter(totals)
        found = [
            next(remaining) if wants and value in inputs else None for value, wants in zip(operands, wanted)
        ]
        if fused is not None:
            fused.outputs = list(found)
    return found


def _fitted(builder: ProgramBuilder, seed: ir.Value, out: ir.Value) -> ir.Value:
    if same_shape(seed.tensor_type.shape, out.tensor_type.shape):
        return seed
    for given, due in zip(seed.tensor_type.shape, out.tensor_type.shape):
        error = lambda: ValueError(at_user_line("a gradient does not have the shape of its result"))
        require(given == due, error, standalone=True)
    return builder.apply(movement.reshape, [seed], {"shape": out.tensor_type.shape}, True)


def _failing(builder: ProgramBuilder, error: Exception, inputs: list[ir.Value]) -> Sequence[ir.Value | None]:
    """Paddle builds a fused gradient without looking at its operands, and only a run fails."""

    def fail() -> None:
        raise error

    return builder.append(
        ins.HOST_CALL, [], [ir.Value(value.type) for value in inputs], {"function": fail}
    ).results


def _pulled(
    builder: ProgramBuilder,
    operation: Operation,
    seeds: list[tuple[ir.Value, ir.Value]],
    inputs: list[ir.Value],
) -> Sequence[ir.Value | None]:
    flow, first_id = Flow(operation.nodes), ir.next_value_id()
    tape = _tape(flow.descendants(inputs, flow.inside))
    reverse = _OperandReverse(builder, tape, operation.nodes, [out for out, _ in seeds], inputs, (), True)
    reverse.parts = {value: [] for value in inputs if operation.tensor_operands().count(value) > 1}
    with builder.copying_nodes():
        totals = [total for total, _ in reverse.run(seeds)]
    for value, parts in reverse.parts.items():
        places = [at for at, other in enumerate(inputs) if other is value]
        if not len(parts) == len(places) == operation.tensor_operands().count(value):
            raise NotImplementedError(
                f"the vjp of {operation.name()} cannot tell apart the operands that are one value; clone() one"
            )
        for at in places:
            totals[at] = parts.pop()
    is_own = lambda total: total.id > first_id and totals.count(total) == 1
    return [t if t is None or is_own(t) else builder.apply(movement.copy, [t], {}, True) for t in totals]
