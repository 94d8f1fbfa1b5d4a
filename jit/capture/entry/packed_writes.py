"""The new values of many small outside tensors leave a graph as one block, and are written back in one pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import settings
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.tape import tick
from oarlock.runtime.cpu import objects
from oarlock.runtime.ir.packing import bytes_of, pack_layout
from oarlock.runtime.ir.symbolic import fixed_shape
from oarlock.runtime.ir.types import TensorType

from ..tensors.state import TensorState
from .written_parts import WrittenParts

_FEWEST = 10  # tensors
_MOST_BYTES = 1 << 18  # of one, since no other thread runs while they are copied


def to_pack(states: Sequence[TensorState], written_parts: WrittenParts) -> list[TensorState]:
    """Those of a graph's inputs that every call overwrites whole, with values that no gradient needs."""
    written = [
        state for state in states if state.dirty is True and state.base is None and not state.held.epoch
    ]
    if len(written) < _FEWEST or settings.device is not None:
        return []
    chosen = [
        state
        for state in written
        if not state.memory.by_set_value
        and not any((value := state.held.value).sizes())
        and bytes_of(value.tensor_type) <= _MOST_BYTES
        and not written_parts.may_be_kept(value)
        and not written_parts.of(state.first.value, value)
    ]
    return chosen if len(chosen) >= _FEWEST else []


class PackedWrite:
    """Does what `views.overwrite` does, for tensors of these types. `writer` is what errors call the function."""

    def __init__(self, kinds: Sequence[TensorType], writer: str) -> None:
        self._kinds, self._writer, self._words = kinds, writer, objects.Words()
        self._offsets, _ = pack_layout(kinds)
        parts = [
            word
            for kind, offset in zip(kinds, self._offsets)
            for word in (self._words.form(fixed_shape(kind.shape), kind.dtype.numpy), offset, bytes_of(kind))
        ]
        self._parts, self._scatter = objects.packed([*parts, 0]), objects.load("scatter")

    def __call__(self, targets: Sequence[Tensor], packed: Tensor) -> None:
        block, writer, location = array_in(packed), self._writer, user_location()
        storages = [x._storage for x in targets]
        # None stands for a tensor whose storage is not yet made, or that something on the tape follows.
        arrays = [
            None if storage is None or storage.readers is not None or storage.copies is not None else x._data
            for x, storage in zip(targets, storages)
        ]
        at = -1
        while (at := self._scatter(self._parts, arrays, at + 1, block)) < len(arrays):
            kind, storages[at] = self._kinds[at], None
            new = np.ndarray(fixed_shape(kind.shape), kind.dtype.numpy, block, self._offsets[at])
            views.overwrite(targets[at], wrap(new), writer, location)
        now = tick()
        for storage in storages:
            if storage is not None:
                storage.written, storage.writer, storage.location = now, writer, location
                storage.writes += 1
