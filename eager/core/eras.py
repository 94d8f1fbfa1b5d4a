"""Keeps the values that `set_value` replaces, for as long as a backward pass may still need them.

An *era* is the time between two calls of `set_value`. A tape node that keeps tensors refers to the era in which it was
made. `set_value` stores a copy of the old values in each era that is still referred to. So nothing is copied unless
such a node is alive, and the copies are freed with the nodes.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.roles import Role

from .arrays import Array

if TYPE_CHECKING:
    from .tape import Storage

__role__ = Role.RUNTIME  # its variables change, which capture must not take for a patch


class Replaced:
    """What `memory` held from the time `written` until it was replaced."""

    def __init__(self, memory: Array, written: int) -> None:
        self.memory, self.values, self.written = memory, memory.copy(), written

    def values_of(self, array: Array) -> Array | None:
        """The old values of `array`; None unless it is the memory, or a view of a part of it."""
        if not array.size:
            return array
        if array is self.memory:
            return self.values
        if machine.owner_of(array) is not machine.owner_of(self.memory):  # a graph's copy of it
            return array
        if not self.memory.flags.c_contiguous:
            return None
        on_host = type(array) is np.ndarray
        values = self.values if on_host else machine.current().download(self.values)
        buffer, offset = (
            values.reshape(-1).view(np.uint8),
            machine.address_of(array) - machine.address_of(self.memory),
        )
        try:
            found = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides).copy()
        except (TypeError, ValueError):  # it reaches beyond the buffer
            return None
        return found if on_host else machine.current().upload(found)


class Era:
    def __init__(self) -> None:
        self.replaced: weakref.WeakKeyDictionary[Storage, Replaced] = weakref.WeakKeyDictionary()


present = Era()
_past: list[weakref.ref[Era]] = []


def keep_values(storage: Storage, memory: Array) -> None:
    """Called before `set_value` overwrites `memory`."""
    global present, _past
    ended, present = weakref.ref(present), Era()
    alive = [era for ref in (*_past, ended) if (era := ref()) is not None]
    _past = [weakref.ref(era) for era in alive]
    if lacking := [era for era in alive if storage not in era.replaced]:
        replaced = Replaced(memory, storage.written)
        for era in lacking:
            era.replaced[storage] = replaced
