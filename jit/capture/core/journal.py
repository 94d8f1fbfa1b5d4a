"""Undoes what a branch did to the objects that the capture made, so that the other branch starts afresh.

Whatever is about to change an object calls `touch` first. Outside objects are never changed: see `outside`.
"""

from __future__ import annotations

import collections
import contextlib
import types
from collections.abc import Iterator
from typing import Any

from .set_histories import Members, SetHistories, are_same
from .tracebacks import Errors, errors
from .values import KEEP, UNDEFINED, refuse

# For each changed object, by its id: the object and its content.
Changes = dict[int, tuple[Any, Any]]
Content = Any
SEQUENCES = (list, collections.deque)


def slots_of(kind: type) -> dict[str, Any]:
    members = (item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return {name: member for name, member in members if type(member) is types.MemberDescriptorType}


def _base(obj: object) -> Any:
    """The built-in class that holds a container's items."""
    kinds = (collections.OrderedDict, dict, set, *SEQUENCES)
    return next((kind for kind in kinds if isinstance(obj, kind)), None)


def read(obj: Any) -> Any:
    """A copy of an object's content: a tuple, a frozenset or a dict. An instance's `__dict__` is another object."""
    if type(obj) is types.CellType:
        try:
            return {0: obj.cell_contents}
        except ValueError:
            return {}
    base = _base(obj)
    if base is None:
        content = {}
        for name, member in slots_of(type(obj)).items():
            with contextlib.suppress(AttributeError):
                content[name] = member.__get__(obj)
        return content
    if base in SEQUENCES:
        return tuple(base.__iter__(obj))
    return frozenset(set.__iter__(obj)) if base is set else dict(base.items(obj))


def write(obj: Any, content: Any) -> None:
    base = _base(obj)
    if type(obj) is types.CellType:
        obj.cell_contents = content.get(0)
        if content.get(0, UNDEFINED) is UNDEFINED:
            del obj.cell_contents
    elif base is None:
        for name, member in slots_of(type(obj)).items():
            member.__set__(obj, content.get(name))
            if name not in content:
                member.__delete__(obj)
    else:
        base.clear(obj)
        if isinstance(content, dict):
            for key, value in content.items():
                base.__setitem__(obj, key, value)
        else:
            (base.update if base is set else base.extend)(obj, content)


def unchanged(old: Any, new: Any) -> bool:
    if type(old) is Members:
        return old == new and are_same(old.history, new.history)
    if isinstance(old, frozenset):
        return old == new
    if isinstance(old, dict):
        old, new = (*old, *old.values()), (*new, *new.values())
    return len(old) == len(new) and all(a is b for a, b in zip(old, new))


@errors(Errors.ARE_BUGS)
class Journal:
    def __init__(self) -> None:
        self.marks: list[Changes] = []  # for each mark, the contents as they were when it was set
        # Objects of which a copy stands for them elsewhere, each with the reason. The copy would miss a change.
        self.frozen: dict[int, tuple[object, str]] = {}
        self.sets = SetHistories()

    def read(self, obj: object) -> Any:
        """For an object of the capture's own. The content of a set comes with its history."""
        return Members.of(read(obj), self.sets.of(obj)) if isinstance(obj, set) else read(obj)

    def write(self, obj: Any, content: object) -> None:
        write(obj, content)
        if type(content) is Members:
            self.sets.note(obj, content.history, is_stand_in=True)

    def touch(self, obj: object) -> None:
        if id(obj) in self.frozen:
            refuse(f"a {type(obj).__name__} is changed while {self.frozen[id(obj)][1]}")
        self._save(obj)

    def _save(self, obj: object) -> None:
        if self.marks and id(obj) not in self.marks[-1]:
            self.marks[-1][id(obj)] = obj, self.read(obj)

    def begin(self) -> None:
        self.marks.append({})

    def undo(self) -> Changes:
        """Goes back to the last mark, and gives what had changed since."""
        changes = {}
        for key, (obj, old) in self.marks.pop().items():
            new = self.read(obj)
            if not unchanged(old, new):
                changes[key] = obj, new
                self.write(obj, old)
        return changes

    def commit(self) -> None:
        """Drops the last mark, and keeps the changes."""
        saved = self.marks.pop()
        if self.marks and saved:
            self.marks[-1] = saved | self.marks[-1]

    def as_at(self, mark: int) -> Changes:
        """The changes that lead back to where a mark was set."""
        return {key: saved for changes in reversed(self.marks[mark:]) for key, saved in changes.items()}

    def apply(self, changes: Changes) -> None:
        for obj, content in changes.values():
            self._save(obj)
            self.write(obj, content)

    @contextlib.contextmanager
    def applied(self, changes: Changes) -> Iterator[None]:
        """The state at the end of a path, for the length of a `with` block."""
        self.begin()
        self.apply(changes)
        try:
            yield
        finally:
            self.undo()


def put(obj: object, key: Any, value: object) -> None:
    """Writes one slot as the capture saw it written: past any `__setattr__`, which has had its say."""
    if value is KEEP:
        return
    if isinstance(obj, dict):
        base = collections.OrderedDict if isinstance(obj, collections.OrderedDict) else dict
        if value is not UNDEFINED:
            base.__setitem__(obj, key, value)
        elif key in obj:
            base.__delitem__(obj, key)
    elif isinstance(obj, type):
        type.__setattr__(obj, key, value)
        if value is UNDEFINED:
            type.__delattr__(obj, key)
    else:
        content = read(obj) | {key: value}
        write(obj, {name: item for name, item in content.items() if item is not UNDEFINED})
