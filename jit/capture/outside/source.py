"""A capture's record of one outside object: how it is reached, what was read from it, and what is to be written."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from ..core import journal
from ..core.values import KEEP, Marker
from .access import Access


class Overlay(dict[Any, Any]):
    """The capture's writes to the keyed slots of an outside object. `UNDEFINED` is a deletion."""

    owner: Source


def is_move(key: object) -> bool:
    """Whether this key of an overlay only says that another goes to the end of its dict."""
    return type(key) is tuple and len(key) == 2 and key[0] is Marker.MOVED


class Source:
    def __init__(self, obj: Any, access: Access) -> None:
        self.obj, self.access = obj, access
        self.code, self.label, self.path = access.code, access.label, access.path
        self.reads: dict[object, object] = {}  # what each keyed slot held when the call began
        self.consulted: set[object] = set()  # the keys among those that were not read just to assign to them
        self.parts: dict[object, Any] = {}  # likewise what Python itself keeps, such as `__dict__`
        self.writes = Overlay()
        self.writes.owner = self
        self.has_keys = False  # its keys are guarded
        self.is_pinned = False  # it is the same object on every call
        self.shadow: Any = None  # stands in for a list, a deque or a set once its content has been read
        self.original: journal.Content = ()  # the shadow's first content
        self.read: Callable[[object], journal.Content] = journal.read  # gives the shadow's content
        self.tail: list[object] | None = None  # what was appended to a list whose content has not been read
        self.varying: Collection[object] = ()  # keys whose numbers are graph inputs from the start
        self.is_foreign = False  # a hook changes it while the graph runs

    def is_rewritten(self) -> bool:
        return self.shadow is not None and not journal.unchanged(self.original, self.read(self.shadow))

    def is_written(self) -> bool:
        has_writes = any(value is not KEEP for value in self.writes.values())
        return has_writes or bool(self.tail) or self.is_rewritten()
