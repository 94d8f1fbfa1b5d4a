"""`grad`, `backward`, and the gradients and hooks that tensors carry."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.once import divert, thread
from oarlock.runtime.ops import movement
from oarlock.runtime.ops.arithmetic import add
from oarlock.runtime.ops.sources import full
from oarlock.runtime.roles import Role

from ..core.arrays import array_in
from ..core.base import TensorBase
from ..core.dispatch import apply, wrap
from ..core.mode import has_effects, settings, state, static_tracer
from ..core.origin import warn_user
from ..core.placement import require_beside
from ..core.tape import CLEARED, BackwardRequest, Cleared, Edge, Finisher, Hook, Hooks, Leaf, current, tick
from .engine import run_backward
from .switches import set_grad_enabled

__role__ = Role.TENSOR_INTERNALS

if TYPE_CHECKING:
    from ..tensor import Tensor

__all__ = ["backward", "grad"]

_COLLECTIONS = (list, tuple, set)


def unused_input(position: int) -> ValueError:
    return ValueError(
        f"Input {position} of grad() does not lead to any output, or has stop_gradient=True. "
        "Set its stop_gradient to False before computing the outputs; if they are gradients themselves, "
        "take those with create_graph=True. Or pass allow_unused=True to get None for it."
    )


def duplicates(name: str) -> RuntimeError:
    return RuntimeError(f"{name} holds duplicate tensors")


def warn_of_constant_loss() -> None:
    warn_user(
        "backward() reaches no tensor, since its own has stop_gradient=True. If that was computed from a result of "
        "grad(), take the gradient with create_graph=True; otherwise look for no_grad(), detach() or frozen parameters."
    )


def _tensor_list(given: object, name: str, none_ok: bool = False) -> list[Any]:
    items = list(given) if isinstance(given, _COLLECTIONS) else [given]
    for item in items:
        if not (isinstance(item, TensorBase) or (none_ok and item is None)):
            raise AssertionError(
                f"{name} must be a Tensor or a list of Tensors, but holds a {type(item).__name__}"
            )
    return items


def _distinct(given: object, name: str) -> list[Tensor]:
    if isinstance(given, TensorBase):
        return [given]  # type: ignore[list-item]
    items = _tensor_list(given, name)
    if not items:
        raise AssertionError(f"{name} cannot be empty")
    if len(items) > 1 and len(set(map(id, items))) < len(items):
        raise duplicates(name)
    return items


def _refuse_drawing(path: object) -> None:
    if path is not None:
        raise NotImplementedError("dump_backward_graph_path is not supported: jit.explain draws graphs")


def _misfit(cotangent: Tensor, out: Tensor, name: str) -> ValueError:
    got, wanted = (f"{t.dtype.label}{t.shape}" for t in (cotangent, out))
    return ValueError(f"{name} holds {got} for an output of {wanted}")


def cotangents_for(outputs: list[Tensor], given: object, name: str, create_graph: bool) -> list[Tensor]:
    given = [] if given is None else _tensor_list(given, name, none_ok=True)
    if given and len(given) != len(outputs):
        raise AssertionError(f"{name} has {len(given)} entries for {len(outputs)} outputs")
    cotangents, is_on_cpu = [], state.tracer is None and settings.device is None
    for out, cotangent in zip(outputs, given or [None] * len(outputs)):
        if cotangent is not None and is_on_cpu:
            seed, y = cotangent._data, out._data
            if (
                type(seed) is np.ndarray
                and type(y) is np.ndarray
                and seed.dtype is y.dtype
                and seed.shape == y.shape
            ):
                cotangents.append(cotangent)
                continue
        if cotangent is None:
            cotangent = full.like(out, shape=out._dims, value=1, dtype=out.dtype)
        elif cotangent.dtype is out.dtype and cotangent.ndim == out.ndim and static_tracer() is not None:
            for size, due in zip(cotangent._dims, out._dims):  # either may be left open
                require(size == due, partial(_misfit, cotangent, out, name), standalone=True)
            if not cotangent._has_shape(out._dims):
                cotangent = movement.reshape(cotangent, shape=out._dims)
        elif cotangent.dtype is not out.dtype or cotangent._dims != out._dims:
            if cotangent.dtype is not out.dtype or any(size != 1 for size in (*out._dims, *cotangent._dims)):
                raise _misfit(cotangent, out, name)
            with set_grad_enabled(create_graph):
                cotangent = movement.reshape(cotangent, shape=out._dims)
        cotangents.append(require_beside(f"an entry of {name}", cotangent, out.place))
    return cotangents


@has_effects
def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | set[Tensor] | None = None,
    *,
    dump_backward_graph_path: None = None,
) -> list[Any]:
    """The gradient of `outputs`, weighted by `grad_outputs` (ones by default), with respect to each input.

    With `create_graph` the results can be differentiated again, and `retain_graph` defaults to True.
    Nothing flows through `no_grad_vars`. An input that no gradient reaches is an error, or None with
    `allow_unused`. No tensor's `.grad` changes.
    """
    _refuse_drawing(dump_backward_graph_path)
    sources, targets = _distinct(outputs, "outputs"), _distinct(inputs, "inputs")
    retain = create_graph if retain_graph is None else retain_graph
    if not (type(create_graph) is type(retain) is type(allow_unused) is bool):
        for name, flag in {
            "create_graph": create_graph,
            "retain_graph": retain,
            "allow_unused": allow_unused,
        }.items():
            if not isinstance(flag, bool):
                raise AssertionError(f"{name} must be True or False, not {flag!r}")
    if only_inputs is not True:
        raise AssertionError("only_inputs=False is not supported: use backward() to fill every .grad")
    blocked = [] if no_grad_vars is None else _tensor_list(no_grad_vars, "no_grad_vars")
    cotangents = cotangents_for(sources, grad_outputs, "grad_outputs", create_graph)
    request = BackwardRequest(sources, cotangents, targets, blocked, retain, create_graph, allow_unused)
    return run_grad(request) if state.tracer is None else state.tracer.autograd.grad(request)


@has_effects
def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: None = None,
) -> None:
    """Adds the gradient of `tensors`, weighted by `grad_tensors`, to the `.grad` of every leaf behind them."""
    _refuse_drawing(dump_backward_graph_path)
    outputs = _distinct(tensors, "tensors")
    cotangents = cotangents_for(outputs, grad_tensors, "grad_tensors", False)
    request = BackwardRequest(outputs, cotangents, retain=bool(retain_graph), accumulates=True)
    return run_accumulation(request) if state.tracer is None else state.tracer.autograd.backward(request)


def _run(request: BackwardRequest, targets: list[Edge] | None) -> dict[Edge, Tensor]:
    seeds = []
    for out, cotangent in zip(request.outputs, request.cotangents):
        if edge := out._current_edge():
            seeds.append((edge, cotangent))
    blocked = [edge for x in request.blocked if (edge := x._current_edge())] if request.blocked else ()
    return run_backward(seeds, targets, blocked, request.create_graph, request.retain, request.accumulates)


def memory_id(tensor: Tensor) -> int:
    """The same number for all tensors that share memory."""
    return id(machine.owner_of(tensor._data))  # type: ignore[arg-type]


def _own(grad: Tensor, taken: set[int]) -> Tensor:
    """`grad` in memory that no cotangent and no other result shares."""
    array = array_in(grad)
    owner = id(machine.owner_of(array))
    is_shared = owner in taken
    taken.add(owner)
    if not array.flags.c_contiguous:
        return apply(movement.copy, wrap(array))
    return wrap(array.copy() if is_shared else array)


def run_grad(request: BackwardRequest) -> list[Tensor | None]:
    edges = [tensor._current_edge() for tensor in request.inputs]
    found = _run(request, list(filter(None, edges)))
    taken = set(map(memory_id, request.cotangents))
    results: list[Tensor | None] = []
    for position, edge in enumerate(edges):
        result = None if edge is None else found.get(current(edge))
        if result is None:
            if not request.allow_unused:
                raise unused_input(position)
        elif request.create_graph:
            if result.stop_gradient:  # a constant is on the tape too, and is no leaf, as in a graph
                result = wrap(array_in(result))
                result.stop_gradient = False
            with set_grad_enabled(True):
                result = apply(movement.copy, result)
        else:
            result = _own(result, taken)
        results.append(result)
    return results


def _add_to_grad(holder: Tensor, total: Tensor, taken: set[int]) -> None:
    while True:
        held = holder._grad
        new = _own(total, taken) if held is None or isinstance(held, Cleared) else summed(held, total)
        if holder._grad is held:  # else another thread has added its own meanwhile
            holder._grad = new
            return


def summed(held: Tensor, total: Tensor) -> Tensor:
    """A `.grad` with more added, off the tape."""
    return apply(add, wrap(held._data), wrap(total._data))


def run_accumulation(request: BackwardRequest) -> None:
    taken = set(map(memory_id, request.cotangents))
    totals = _run(request, None)
    if not totals and not any(out._edge for out in request.outputs):
        warn_of_constant_loss()
    finishers = set()
    for edge, total in totals.items():
        holder = None if edge.holder is None else edge.holder()
        if holder is None:
            continue
        if Finisher.exists and holder._finisher is not None:
            finishers.add(holder._finisher)
        if thread.step is None:
            _add_to_grad(holder, total, taken)
        else:  # inside a hook or a PyLayer of a running graph, which may hold this gradient
            divert(edge, own := _own(total, taken), partial(_add_to_grad, holder, own, set()))
    for finisher in sorted(finishers, key=lambda finisher: finisher.seq):
        finisher.finish()


def get_grad(x: Tensor) -> Tensor | None:
    if state.tracer is not None:
        return state.tracer.autograd.get_grad(x)
    if isinstance(x._grad, Cleared):
        x._grad = movement.zeros(x, x._dims)
    return x._grad


def set_grad(x: Tensor, value: Tensor | Cleared | None) -> None:
    """`value` is None, a tensor of the type of `x`, or `CLEARED`, which leaves a missing gradient missing."""
    if isinstance(value, TensorBase):
        if value.dtype is not x.dtype or value._dims != x._dims:
            raise ValueError(
                f"a gradient of {value.dtype.label}{value.shape} does not fit {x.dtype.label}{x.shape}"
            )
        value = require_beside("a gradient", value, x.place)
    elif value is not None and value is not CLEARED:
        raise TypeError(f"a gradient must be a Tensor or None, not a {type(value).__name__}")
    if state.tracer is not None:
        state.tracer.autograd.set_grad(x, value)
    elif value is not CLEARED or x._grad is not None:
        x._grad = value


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: Hooks, key: int) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> bool:
        """Removes the hook; False if it was gone already."""
        if state.tracer is not None:
            state.tracer.refuse("removing a tensor's hook changes the tape outside the graph")
        return self._hooks.pop(self._key, None) is not None


@has_effects
def register_hook(x: Tensor, hook: Hook) -> HookHandle:
    """Calls `hook` with the total gradient of `x` in each backward pass. A tensor that it returns replaces it."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not a {type(hook).__name__}")
    if x.stop_gradient:
        raise RuntimeError("Cannot register a hook on a tensor that has stop_gradient=True")
    if state.tracer is not None:
        return state.tracer.autograd.register_hook(x, hook)
    assert x._edge is not None
    edge, key = current(x._edge), tick()
    hooks = {} if edge.hooks is None else edge.hooks
    hooks[key] = hook
    edge.set_hooks(hooks)
    return HookHandle(hooks, key)


@has_effects
def retain_grads(x: Tensor) -> None:
    """Makes `backward` fill the `.grad` of `x` although it is not a leaf. Later hooks do not change it."""
    if state.tracer is not None:
        state.tracer.autograd.retain_grads(x)
    elif (edge := x._current_edge()) is not None and type(edge) is not Leaf:
        edge = current(edge)
        edge.holder, edge.retained_at = weakref.ref(x), edge.retained_at or tick()
