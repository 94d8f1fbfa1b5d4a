"""Attributes and items that a function uses as scratch space, as a model does that keeps its batch on `self`.

If it assigns to one before it reads it, no later call can tell whether the assignment lasted, so a model file need
not keep it. That holds only if none of the functions that are saved together reads the slot first.
"""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.eager.layers import Layer

from ..capture.core.values import Refusal
from ..capture.outside.source import Source

_Place = tuple[int, object]  # the identity of a dict or an object, and a key


class Scratch:
    def __init__(self) -> None:
        self._dropped: dict[_Place, Refusal] = {}
        self._read: set[_Place] = set()
        self._owners: list[object] = []  # so that no identity is given out again

    def admit(self, sources: Iterable[Source], dropped: dict[tuple[Source, object], Refusal]) -> None:
        """Adds one function's reads and the writes that it has dropped, or raises the refusal of one of those."""
        sources = list(sources)
        read = self._read | {(id(source.obj), key) for source in sources for key in source.consulted}
        written = self._dropped | {(id(source.obj), key): why for (source, key), why in dropped.items()}
        for place, refusal in written.items():
            if place in read:
                raise refusal
        self._read, self._dropped = read, written
        self._owners += [source.obj for source in sources]


def is_scratch(source: Source, key: object) -> bool:
    """Whether the function has looked neither at the slot's old value, nor at whether it had one."""
    if key in source.consulted:
        return False
    return not source.has_keys or (isinstance(source.obj, dict) and key in source.obj)


def buffer_flags(sources: Iterable[Source]) -> set[int]:
    """The identities of the sets in which layers note the names of the tensors that were assigned to them."""
    layers = [source.obj for source in sources if issubclass(type(source.obj), Layer)]
    return {id(layer._non_persistable_buffer_names_set) for layer in layers}
