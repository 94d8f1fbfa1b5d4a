"""The collectives. As in Paddle, they change the numbers in a tensor and no gradient passes between ranks.

Capture converts this code like the user's, and so follows the writes to tensors and lists.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation import to_tensor, zeros
from oarlock.eager.functions.structure import stack
from oarlock.runtime.ops import collectives, movement

from .environment import Group, check_group, get_rank, get_world_size


class ReduceOp:
    """How `all_reduce` and `reduce` combine the ranks' values."""

    SUM, MAX, MIN, PROD, AVG = range(5)


_FOLDS = {ReduceOp.MAX: "max", ReduceOp.MIN: "min", ReduceOp.PROD: "prod"}


class Task:
    """What a collective returns. It has always finished by then, which `sync_op=False` allows too."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _check(name: str, tensor: Any, group: Group | None) -> None:
    check_group(group)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} takes a Tensor, not a {type(tensor).__name__}")


def _check_list(name: str, role: str, given: Any) -> None:
    if not isinstance(given, list):
        raise TypeError(f"{name}: {role} must be a list, not a {type(given).__name__}")


def _root(name: str, role: str, rank: Any) -> int:
    if isinstance(rank, bool) or not isinstance(rank, (int, np.integer)):
        raise TypeError(f"{name}: {role} must be an int, not a {type(rank).__name__}")
    if not 0 <= rank < get_world_size():
        raise ValueError(f"{name}: {role} is {rank}, but the ranks are 0 to {get_world_size() - 1}")
    return int(rank)


def _reduced(name: str, tensor: Tensor, op: int) -> Tensor:
    if op in (ReduceOp.SUM, ReduceOp.AVG):
        return collectives.all_sum(tensor, average=op == ReduceOp.AVG)
    if op not in _FOLDS:
        raise ValueError(f"{name}: op must be one of ReduceOp's SUM, MAX, MIN, PROD and AVG, not {op!r}")
    return collectives.all_fold(tensor, how=_FOLDS[op])


def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Overwrites `tensor` on every rank with the elementwise combination of all ranks' tensors."""
    _check("all_reduce", tensor, group)
    with no_grad():
        write(tensor, _reduced("all_reduce", tensor, op), "all_reduce")
    return Task()


def reduce(
    tensor: Tensor, dst: int, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Like `all_reduce`, but only the tensor of rank `dst` changes."""
    _check("reduce", tensor, group)
    dst = _root("reduce", "dst", dst)
    with no_grad():
        total = _reduced("reduce", tensor, op)
        if get_rank() == dst:
            write(tensor, total, "reduce")
    return Task()


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Overwrites `tensor` on every rank with that of rank `src`."""
    _check("broadcast", tensor, group)
    src = _root("broadcast", "src", src)
    with no_grad():
        write(tensor, collectives.broadcast(tensor, root=src), "broadcast")
    return Task()


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Makes `tensor_list` hold a copy of each rank's `tensor`, in the order of the ranks."""
    _check("all_gather", tensor, group)
    _check_list("all_gather", "tensor_list", tensor_list)
    with no_grad():
        rows = collectives.all_gather(tensor)
        tensor_list[:] = [movement.copy(rows[rank]) for rank in range(get_world_size())]
    return Task()


def scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Overwrites `tensor` on rank `i` with `tensor_list[i]` of rank `src`. The other ranks need no list."""
    _check("scatter", tensor, group)
    src = _root("scatter", "src", src)
    parts = [tensor]
    if get_rank() == src:
        parts = [] if tensor_list is None else list(tensor_list)
        if len(parts) != get_world_size():
            raise ValueError(f"scatter: tensor_list has {len(parts)} tensors for {get_world_size()} ranks")
        for part in parts:
            _check("scatter", part, group)
            if part.dtype is not tensor.dtype or part.shape != tensor.shape:
                given, wanted = (f"{t.dtype.label}{t.shape}" for t in (part, tensor))
                raise ValueError(f"scatter: tensor_list holds {given}, but tensor is {wanted}")
    with no_grad():
        write(tensor, collectives.scatter(stack(parts), root=src), "scatter")
    return Task()


def barrier(group: Group | None = None) -> None:
    """Waits until every rank has called it."""
    check_group(group)
    collectives.barrier(zeros([0]))


def _pickled(obj: Any) -> Tensor:
    return to_tensor(np.frombuffer(pickle.dumps(obj), np.uint8))


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Appends to `object_list` a copy of each rank's `obj`, which travels as a pickle."""
    check_group(group)
    _check_list("all_gather_object", "object_list", object_list)
    data = _pickled(obj)
    padded = zeros([int(collectives.all_fold(data.numel(), how="max"))], "uint8")
    padded[: len(data)] = data
    object_list += [pickle.loads(row.tobytes()) for row in collectives.all_gather(padded).numpy()]


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Makes `object_list` hold copies of the items that it has on rank `src`, which travel as a pickle."""
    check_group(group)
    _check_list("broadcast_object_list", "object_list", object_list)
    src = _root("broadcast_object_list", "src", src)
    is_source = get_rank() == src
    data = _pickled(object_list if is_source else None)
    size = int(collectives.broadcast(data.numel(), root=src))
    data = collectives.broadcast(data if is_source else zeros([size], "uint8"), root=src)
    if not is_source:
        object_list[:] = pickle.loads(data.numpy().tobytes())
