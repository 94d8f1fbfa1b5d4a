"""The backward pass. Nodes run in the reverse order of their making, and a node's last operand is served first.

That order fixes how gradients are added up, and captured graphs keep to it.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.once import once
from oarlock.runtime.ops.arithmetic import add
from oarlock.runtime.ops.gradients import pull_back
from oarlock.runtime.ops.movement import connect, copy, window
from oarlock.runtime.ops.reductions import sum_to
from oarlock.runtime.ops.sources import full

from ..core.arrays import array_in
from ..core.base import TensorBase
from ..core.dispatch import apply, has_own_operators, wrap
from ..core.mode import settings, state
from ..core.placement import require_beside
from ..core.tape import (
    FREED,
    Edge,
    Freed,
    Hook,
    Hooks,
    MultiOpNode,
    MultiOutputNode,
    OpNode,
    PackedList,
    Port,
    Storage,
    current,
    kept_values,
    used_up,
)
from .rules import fused_rule
from .sums import Sums
from .transposing import checked_callback

if TYPE_CHECKING:
    from ..tensor import Tensor

_TIME, _PLACE = attrgetter("seq"), attrgetter("seq", "index")  # a node comes before its ports


def accumulate(sums: dict[Edge, Tensor], edge: Edge, grad: Tensor) -> None:
    earlier = sums.get(edge)
    sums[edge] = grad if earlier is None else apply(add, earlier, grad)


def run_backward(
    seeds: Sequence[tuple[Edge, Tensor]],
    targets: Collection[Edge] | None,
    blocked: Collection[Edge],
    create_graph: bool,
    retain: bool,
    accumulates: bool = False,
) -> dict[Edge, Tensor]:
    """The total gradient of each edge of `targets` that one reaches; of each that has a holder, if None.

    The results may share memory with one another and with the seeds. With `accumulates` they are meant for `.grad`,
    which takes a retained gradient before the hooks that were registered later.
    """
    order, needed, goals = _route(seeds, targets, blocked, create_graph)
    sums, fuses = Sums(), not create_graph and settings.device is None and has_own_operators()
    found: dict[Edge, Tensor] = {}
    arrived: dict[Edge, dict[int, Tensor]] = {}
    enabled, state.grad_enabled = state.grad_enabled, create_graph
    policy, state.autocast = state.autocast, None  # a hook does the same wherever the pass is started
    try:
        for edge, seed in seeds:
            if (edge := current(edge)) in needed:
                sums[edge] = seed if edge not in sums else apply(add, sums[edge], seed)
        for edge in reversed(order):
            grad = sums.pop(edge, None)
            if sums.private:
                sums.private.pop(edge, None)
            if grad is None:
                if edge not in arrived:
                    continue
                if type(edge) is MultiOpNode:
                    grads = _with_zeros(arrived.pop(edge), edge.result_types)
                    _run_node(edge, grads, sums, needed, create_graph, retain, fuses)
                else:
                    assert isinstance(edge, MultiOutputNode)
                    edge.backward(arrived.pop(edge), sums, needed.__contains__, create_graph, retain)
                continue
            later = None
            if edge.hooks:
                hooks, later = _split_hooks(edge.hooks, edge.retained_at if accumulates else None)
                grad = _run_hooks_once(hooks, grad, create_graph)
            if (edge.holder is not None) if targets is None else (edge in goals):
                found[edge] = grad
            if later:
                grad = _run_hooks_once(later, grad, create_graph)
            if type(edge) is OpNode:
                _run_node(edge, grad, sums, needed, create_graph, retain, fuses)
            elif type(edge) is Port and edge.node in needed:
                arrived.setdefault(edge.node, {})[edge.index] = grad
    finally:
        state.grad_enabled, state.autocast = enabled, policy
    return found


def _route(
    seeds: Sequence[tuple[Edge, Tensor]],
    targets: Collection[Edge] | None,
    blocked: Collection[Edge],
    create_graph: bool,
) -> tuple[list[Edge], set[Edge], set[Edge]]:
    """The edges behind the seeds, those of them that lead to a target, and the targets.

    A coarse node, such as that of a captured call, may replace itself by finer ones. The search then starts again.
    """
    while True:
        stops = set(map(current, blocked))
        order, coarse = _reachable([current(edge) for edge, _ in seeds], stops)
        goals = set(map(current, targets or ()))
        needed = set(order) if targets is None else _leading_to(goals, order)
        if not coarse:
            return order, needed, goals
        # The user's code must run only where it leads to a target, which a coarse node may not know.
        is_watched = targets is not None and any([edge.hooks or edge.calls_back for edge in needed])
        ends = goals | stops
        if not any([node.refine(ends, create_graph, needed if is_watched else None) for node in coarse]):
            return order, needed, goals


def _reachable(roots: list[Edge], stops: set[Edge]) -> tuple[list[Edge], list[MultiOutputNode]]:
    """The edges behind `roots`, oldest first, and those among them that may be refined."""
    seen, pending = set(stops), roots
    order, coarse, has_ports = [], [], False
    while pending:
        edge = pending.pop()
        if edge in seen:
            continue
        seen.add(edge)
        order.append(edge)
        if type(edge) is not OpNode and isinstance(edge, MultiOutputNode):
            has_ports = True
            if edge.may_refine:
                coarse.append(edge)
        for operand in edge.inputs:
            if operand is not None:
                if operand.moved_to is not None:
                    edge.inputs = tuple(None if other is None else current(other) for other in edge.inputs)
                    operand = current(operand)
                pending.append(operand)
    order.sort(key=_PLACE if has_ports or stops else _TIME)
    coarse.sort(key=_TIME)
    return order, coarse


def _split_hooks(hooks: Hooks, time: int | None) -> tuple[list[Hook], list[Hook]]:
    """The hooks registered before `time`, and those after it. With None, all count as before."""
    count = len(hooks) if time is None else sum(key < time for key in hooks)
    ordered = list(hooks.values())
    return ordered[:count], ordered[count:]


def _leading_to(goals: set[Edge], order: list[Edge]) -> set[Edge]:
    needed: set[Edge] = set()
    dead_ends: Container[int] = ()  # among the ports of the latest node, which follow it
    for edge in order:
        if edge in goals or not needed.isdisjoint(edge.inputs):
            if type(edge) is Port and edge.index in dead_ends and edge not in goals:
                continue
            needed.add(edge)
            if type(edge) is not OpNode and isinstance(edge, MultiOutputNode):
                dead_ends = edge.dead_ends(needed)
    return needed


def free(roots: list[Edge], goals: set[Edge], stops: set[Edge]) -> None:
    """Frees what a pass from `roots` to `goals` would, as far as `stops`, without making that pass."""
    reached: set[Edge | None] = set(roots)
    order, _ = _reachable(roots, stops)
    needed = _leading_to(goals, [*goals, *order])
    for edge in reversed(order):
        if edge not in reached or edge not in needed:
            continue
        if isinstance(edge, MultiOutputNode):
            reached.update(edge.free([port.index for port in edge.live_ports() if port in reached], needed))
        else:
            reached.update(edge.inputs)
        if type(edge) is OpNode and edge.kept is not None:
            edge.kept = FREED


def _run_hooks_once(hooks: list[Hook], grad: Tensor, create_graph: bool) -> Tensor:
    def call() -> Tensor:
        if not create_graph:
            return run_hooks(hooks, grad)
        (result,) = checked_callback("a hook", lambda grads: [run_hooks(hooks, grads[0])], {0: grad}, [0])
        assert result is not None
        return result

    return once(("a hook", array_in(grad).shape), call, is_reusable=not create_graph)


def run_hooks(hooks: list[Hook], grad: Tensor) -> Tensor:
    for hook in hooks:
        given = apply(copy, grad)  # the hook may keep it, or write into it
        result = hook(given)
        if result is None:
            result = given
        elif (
            not isinstance(result, TensorBase) or result.shape != grad.shape or result.dtype is not grad.dtype
        ):
            name = getattr(hook, "__name__", "a hook")
            raise ValueError(
                f"{name} must return None or a tensor of {grad.dtype.label}{grad.shape}, not {result!r}"
            )
        grad = apply(copy, require_beside("the gradient that a hook returned", result, grad.place))
    return grad


def _run_node(
    node: OpNode,
    grad: Tensor | tuple[Tensor, ...],
    sums: Sums,
    needed: set[Edge],
    create_graph: bool,
    retain: bool,
    fuses: bool,
) -> None:
    """With `fuses`, an elementwise op's rule may run as one loop."""
    op, inputs, kept = node.op, node.inputs, node.kept or []
    if needed.isdisjoint(inputs):
        return
    if node.stats is not None:
        node.stats.host_ops += 1
    if isinstance(kept, Freed):
        raise used_up(op.name)
    if isinstance(kept, PackedList):
        kept = [None if packed is None else packed.unpack() for packed in kept]
    if kept:
        for at, tensor in enumerate(kept):
            if tensor is not None and tensor._storage is not None:
                if tensor._former is not None:
                    tensor = kept[at] = tensor._as_of(node.seq)
                values = kept_values(array_in(tensor), tensor._storage, node.seq, node.era, op.name)
                if values is not tensor._data:
                    kept[at] = wrap(values)
        if create_graph:
            edges = (*inputs, *_result_edges(node))
            kept = [None if t is None else reconnected(t, edge) for t, edge in zip(kept, edges)]
        if not retain:
            node.kept, node.era = FREED, None
    if op is window and (edge := inputs[0]) is not None and edge in sums:
        assert not isinstance(grad, tuple)
        return sums.add_to_window(edge, grad, **node.attrs)
    attrs = node.attrs if op.rule_attrs is None else op.rule_attrs(node.shapes, **node.attrs)
    for index in range(len(inputs) - 1, -1, -1):
        edge = inputs[index]
        if edge in needed:
            assert edge is not None
            part = _in_one_loop(node, index, grad, kept) if fuses and op.emit is not None else None
            if part is None:
                part = pull_back(op, index, grad, kept, node.shapes, node.dtypes, attrs, create_graph)
            if create_graph and op.bilinear and None not in inputs:
                part = apply(connect, part, kept[index])
            earlier = sums.get(edge)
            sums[edge] = part if earlier is None else apply(add, earlier, part)


def _in_one_loop(node: OpNode, index: int, grad: Any, kept: Sequence[Any]) -> Tensor | None:
    """The gradient of an elementwise op's operand, if its rule has a loop of its own."""
    rule = node.op.rule(index)
    if rule is None or not rule.reads:
        return None
    arrays = [grad._data]
    for at in rule.reads:
        arrays.append(kept[at]._data)
    run = fused_rule(node.op, index, *[array.dtype for array in arrays], **node.attrs)
    if run is None:
        return None
    part = wrap(run(*arrays))
    return part if part._dims == node.shapes[index] else sum_to(part, node.shapes[index])


def _with_zeros(arrived: dict[int, Tensor], results: list[TensorType]) -> tuple[Tensor, ...]:
    """A gradient for each result of an op, from those that have arrived."""
    model = next(iter(arrived.values()))
    return tuple(
        arrived[at] if at in arrived else full.like(model, shape=kind.shape, value=0, dtype=kind.dtype)
        for at, kind in enumerate(results)
    )


def _result_edges(node: OpNode) -> Sequence[Edge | None]:
    if type(node) is not MultiOpNode:
        return (node,)
    return [node.port(at) if kind.dtype.differentiable else None for at, kind in enumerate(node.result_types)]


def reconnected(tensor: Tensor, edge: Edge | None) -> Tensor:
    """The kept values, at the place on the tape that they had when the op ran."""
    twin = wrap(tensor._data)
    twin._edge = edge
    twin._storage = tensor._storage = tensor._storage or Storage()
    return twin
