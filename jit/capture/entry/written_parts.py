"""Finds the parts of an outside tensor that a graph writes, so that a call can write just those once it has run."""

from __future__ import annotations

import functools
from typing import NamedTuple

from oarlock.eager.core.mode import settings
from oarlock.eager.core.partial_writes import Steps
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import freeze, same_shape
from oarlock.runtime.ops import indexed, movement
from oarlock.runtime.ops.op import op_of

from ...transforms.gradient_flow import Flow
from ...transforms.overwrites import kept_by, memories, owner_of_memory
from ...transforms.partial_writes import is_large

_MOST_PARTS = 128  # each takes Python a few microseconds


class WrittenPart(NamedTuple):
    """An `update` or a `put`, and the views that lead to its first operand."""

    steps: Steps
    node: Node


class WrittenParts:
    def __init__(self, graph: Region) -> None:
        self._graph = graph

    def of(self, old: Value, new: Value) -> list[WrittenPart] | None:
        """The writes that turn `old` into `new`, in order. None if all of `new` is to be written."""
        if not is_large(old) or settings.device is not None:
            return None
        origin, parts = _unwound(new)
        # The tape has to learn of later writes to the tensor, for which it needs `new` as a result.
        return parts if origin is old and parts and owner_of_memory(new) not in self._kept else None

    def may_be_kept(self, value: Value) -> bool:
        """Whether a gradient may need the memory of this value."""
        return not self._kept.isdisjoint(memories(self._flow, [value]))

    @functools.cached_property
    def _flow(self) -> Flow:
        return Flow(self._graph.nodes)

    @functools.cached_property
    def _kept(self) -> set[Value]:
        kept = [value for node in self._graph.walk() for value in kept_by(node)]
        return memories(self._flow, kept)


def _numbers(value: Value) -> Value:
    """The earliest value that is known to have the same numbers."""
    while (node := value.producer) is not None and node.op in (movement.copy, movement.detach, ins.OVERWRITE):
        value = node.inputs[-1]
    return value


def _unwound(value: Value) -> tuple[Value, list[WrittenPart]]:
    """An earlier value of the same shape, and the writes that lead from it to this one."""
    parts: list[WrittenPart] = []
    value = _numbers(value)
    while value.producer is not None and len(parts) < _MOST_PARTS and (last := _last_write(value.producer)):
        value, parts = _numbers(last[0]), last[1] + parts
    return value, parts


def _last_write(node: Node) -> tuple[Value, list[WrittenPart]] | None:
    """The value that `node` gives a changed copy of, and the changes.

    A write through a view takes the view, changes it and undoes the view, so this looks for such a pair.
    """
    if node.op is indexed.put:
        return node.inputs[0], [WrittenPart((), node)]
    if node.op not in (movement.update, movement.reshape, movement.transpose):
        return None
    inner, parts = _unwound(node.inputs[-1])
    view = inner.producer
    if parts and view is not None and _undoes(node, view):
        step = op_of(view), view.attrs
        return view.inputs[0], [WrittenPart((step, *part.steps), part.node) for part in parts]
    return (node.inputs[0], [WrittenPart((), node)]) if node.op is movement.update else None


def _undoes(node: Node, view: Node) -> bool:
    if node.op is movement.update:
        is_same_base = view.op is movement.window and _numbers(view.inputs[0]) is _numbers(node.inputs[0])
        return is_same_base and freeze(view.attrs["window"]) == freeze(node.attrs["window"])
    if view.op is not node.op:
        return False
    if node.op is movement.transpose:
        return movement.inverse_permutation(view.attrs["perm"]) == tuple(node.attrs["perm"])
    return same_shape(view.inputs[0].tensor_type.shape, node.result.tensor_type.shape)
