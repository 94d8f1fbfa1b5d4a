"""What each node means, in terms of eager mode. Native code must agree with this file.

Values are tensors on the real tape, Python numbers and objects. A list is `(last item, rest)`, or None.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import run_grad
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.dispatch import apply, apply_all, note_sharing, wrap
from oarlock.eager.core.mode import settings, state
from oarlock.eager.core.placement import make, placed
from oarlock.eager.core.tape import BackwardRequest, Edge, OpNode, Port, Storage, tick
from oarlock.runtime.cpu.support import support
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Node, Region, Value
from oarlock.runtime.ir.packing import pack_layout
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ir.symbolic import FUNCTIONS, Number, Sym, substitute
from oarlock.runtime.ir.types import ScalarType, TensorType, Type
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import full

from ..transforms.gradient_flow import grad_operands
from .stats import Stats

Environment = dict[Value, Any]
LinkedList = tuple[Any, "LinkedList"] | None


def run_node(node: Node, env: Environment, stats: Stats) -> None:
    """Runs a node without regions, and binds its results."""
    args = [env[value] for value in node.inputs]
    state.grad_enabled = node.recorded
    if isinstance(node.op, Op):
        attrs = node.attrs_with(env)
        if args:
            results = apply_all(node.op, *args, **attrs)
        else:
            results = [make(node.op, attrs, node.result.tensor_type.device)]
        if node.op.shares:
            note_sharing(results[0], args[0])
        _counted(results[0], stats)
    elif node.op is ins.CALL:
        results = _call(node.attrs["routine"].graph, args, stats)
    else:
        if node.op is ins.LIST_STACK:
            stats.host_ops += 1
        results = _INSTRUCTIONS[node.op](node, env, *args)
    env.update(zip(node.results, results))
    for value, result in zip(node.results, results):  # a size that depends on the data is a result too
        if type(value.type) is TensorType and len(node.results) > len(results):
            shape = zip(value.type.shape, array_in(result).shape)
            env.update((size.atom, n) for size, n in shape if type(size) is Sym and size.atom in node.results)


def _call(graph: Region, args: list[object], stats: Stats) -> list[Tensor]:
    env: Environment = dict(zip(graph.params, args))
    for node in graph.nodes:
        run_node(node, env, stats)
    return [env[value] for value in graph.results]


def _counted(result: Tensor, stats: Stats) -> Tensor:
    stats.host_ops += 1
    if (recorded := op_node_of(result)) is not None:
        recorded.stats = stats
    return result


def op_node_of(result: Tensor) -> OpNode | None:
    """The tape's node for the op that has made this tensor."""
    edge = result._edge.node if type(result._edge) is Port else result._edge
    return edge if isinstance(edge, OpNode) else None


def twin(x: Tensor, edge: Edge | None) -> Tensor:
    """The memory of `x` at another place on the tape."""
    result = wrap(x._data)
    result._edge = edge
    note_sharing(result, x)
    return result


def placeholder(kind: Type, env: Environment) -> Tensor | Number | None:
    if type(kind) is TensorType:
        shape = tuple(max(size, 0) for size in substitute(kind.shape, env))
        return make(full, {"shape": shape, "value": 0, "dtype": kind.dtype}, kind.device)
    return kind.kind() if type(kind) is ScalarType else None


def _check(node: Node, env: Environment, test: bool) -> list[object]:
    if not test and node.attrs["error"] is not None:
        raise copy.copy(node.attrs["error"])
    return []


def _last_first(items: LinkedList) -> Iterator[object]:
    while items is not None:
        item, items = items
        yield item


def _get(node: Node, env: Environment, items: LinkedList, distance: int) -> list[object]:
    return [next(itertools.islice(_last_first(items), distance, None))]


def unlinked(items: LinkedList) -> list[Any]:
    return list(_last_first(items))[::-1]


def _stack(node: Node, env: Environment, items: LinkedList) -> list[Tensor]:
    rows = [movement.reshape(item, shape=(1, *item._dims)) for item in unlinked(items)]
    return [movement.concat(*rows, axis=0)]


def _pack(node: Node, env: Environment, *tensors: Tensor) -> list[Tensor]:
    offsets, whole = pack_layout(value.tensor_type for value in node.inputs)
    block = np.zeros(whole.shape, np.uint8)
    for offset, array in zip(offsets, map(array_in, tensors)):
        np.ndarray(array.shape, array.dtype, block, offset)[...] = array
    return [wrap(block)]


def _leaf(node: Node, env: Environment, x: Tensor) -> list[Tensor]:
    result = apply(movement.copy, x) if node.recorded else twin(x, None)
    result.stop_gradient = False
    return [result]


def _spoil(node: Node, env: Environment, x: Tensor) -> list[Tensor]:
    x._storage = x._storage or Storage()
    x._storage.spoil(node.attrs["writer"], node.location, tick())
    return []


def _host_call(node: Node, env: Environment, *args: object) -> list[Any]:
    """A program's function knows nothing of the device that the program runs on."""
    results = node.attrs["function"](*args)
    if settings.device is None:
        return results
    kinds = [value.type for value in node.results]
    return [placed(x, kind.device) if type(kind) is TensorType else x for x, kind in zip(results, kinds)]


def _grad(node: Node, env: Environment, *_: Tensor) -> list[object]:
    outputs, cotangents, inputs, blocked = ([env[value] for value in part] for part in grad_operands(node))
    options = node.attrs["retain"], node.attrs["create_graph"], True, node.attrs.get("accumulates", False)
    totals = run_grad(BackwardRequest(outputs, cotangents, inputs, blocked, *options))
    filled = [
        placeholder(value.type, env) if total is None else total for value, total in zip(node.results, totals)
    ]
    return [*filled, *(total is not None for total in totals)]


_INSTRUCTIONS: dict[Primitive, Callable[..., list[Any]]] = {
    ins.UNDEFINED: lambda node, env: [placeholder(node.result.type, env)],
    ins.LITERAL: lambda node, env: [node.attrs["value"]],
    ins.SCALAR: lambda node, env, *args: [FUNCTIONS[node.attrs["function"]](*args)],
    ins.ITEM: lambda node, env, x: [node.result.type.kind(x._data.item())],
    ins.CHECK: _check,
    ins.UNIQUE: lambda node, env: [support().unique()],
    ins.LIST_NEW: lambda node, env: [None],
    ins.LIST_PUSH: lambda node, env, rest, item: [(item, rest)],
    ins.LIST_POP: lambda node, env, items: [items[1]],
    ins.LIST_GET: _get,
    ins.LIST_STACK: _stack,
    ins.PACK: _pack,
    ins.HOST_CALL: _host_call,
    ins.TRACKED: lambda node, env, x: [x._current_edge() is not None],
    ins.LEAF: _leaf,
    ins.GATE: lambda node, env, x, test: [twin(x, x._current_edge() if test else None)],
    ins.OVERWRITE: lambda node, env, old, new: [twin(new, old._current_edge())],
    ins.SPOIL: _spoil,
    ins.CHECKPOINT: lambda node, env: [],
    ins.FENCE: lambda node, env, x: [twin(x, None)],
    ins.UPPER_BOUND: lambda node, env, count: [count],
    ins.GRAD: _grad,
}


def traceback_at(location: Location, inner: TracebackType | None = None) -> TracebackType:
    """A traceback entry for a line of the user's code that is not running."""
    code = compile("\n" * (location.line - 1) + "raise LookupError", location.file, "exec")
    try:
        exec(code.replace(co_name=location.function, co_qualname=location.function), {})
    except LookupError as error:
        assert error.__traceback__ is not None and error.__traceback__.tb_next is not None
        frame = error.__traceback__.tb_next.tb_frame
    return TracebackType(inner, frame, -1, location.line)
