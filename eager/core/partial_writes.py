"""Writes that change a part of a tensor's memory, and cost only that part."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oarlock.runtime.cpu.direct import put_in_place
from oarlock.runtime.ops import indexed, movement
from oarlock.runtime.ops.op import Op

from .arrays import array_in, type_of
from .dispatch import apply, record_result
from .tape import Storage

if TYPE_CHECKING:
    from ..tensor import Tensor

Steps = tuple[tuple[Op, dict[str, Any]], ...]  # view ops, each with its attributes


class PartialWrite(NamedTuple):
    """An `update` or a `put` of the view that `steps` lead to. It has been checked, so it cannot fail.

    `operands` are those of the op after the first, and share no memory with that.
    """

    steps: Steps
    op: Op
    operands: Sequence[np.ndarray]
    attrs: dict[str, Any]

    def write_into(self, memory: np.ndarray, done: int = 0) -> None:
        """`memory` is the view that the first `done` steps lead to."""
        if done < len(self.steps):
            op, attrs = self.steps[done]
            assert op.kernel is not None
            self.write_into(view := op.kernel(np, memory, **attrs), done + 1)
            if op is movement.reshape and not np.may_share_memory(view, memory):
                memory[...] = view.reshape(memory.shape)
        elif self.op is movement.update:
            memory[movement.numpy_index(self.attrs["window"])] = self.operands[0]
        else:
            put_in_place(memory, *self.operands, **self.attrs)


class Draft(Storage):
    """Marks the stand-in for a dense tensor that is about to be written, and its views. It collects their `put`s."""

    def __init__(self) -> None:
        self.parts: list[PartialWrite] = []


def put(table: Tensor, index: Tensor, rows: Tensor, axis: int, add: bool) -> Tensor:
    """`indexed.put`, for a result that is only rearranged, put into, or returned.

    That of a draft is not computed: it has the old values until the draft's parts are written.
    """
    draft, attrs = table._storage, {"axis": axis, "add": add}
    if type(draft) is not Draft or not _can_wait(array_in(table), index._data, rows._data, axis):
        return apply(indexed.put, table, index, rows, **attrs)
    memory, operands = array_in(table), [array_in(index), array_in(rows)]
    indexed.put.infer(*map(type_of, (memory, *operands)), **attrs)
    operands = [array.copy() if np.may_share_memory(array, memory) else array for array in operands]
    draft.parts.append(
        PartialWrite(((movement.reshape, {"shape": memory.shape}),), indexed.put, operands, attrs)
    )
    result = record_result(memory, indexed.put, table, index, rows, **attrs)
    result._storage = draft
    return result


def _can_wait(table: np.ndarray, index: object, rows: object, axis: int) -> bool:
    """Whether `table` has the draft's own order, and the op is sure not to raise."""
    if type(index) is not np.ndarray or type(rows) is not np.ndarray or not table.flags.c_contiguous:
        return False
    size = table.shape[axis]
    return not index.size or (
        index.dtype.kind in "iu" and -size <= int(index.min()) and int(index.max()) < size
    )
