"""The order of a set follows from all that has been done to it, so a copy may have another.

Each set of a capture therefore has a history, from which an equal one is made: after the journal has undone a
branch, and when the graph runs. A step is a function with its arguments. The first gives a set, and each later one is
a method that changes it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from .values import Container, fingerprint, is_plain


class SetHistory(Container):
    """An argument that was a set is a `SetHistory` too."""

    def __init__(self, *steps: tuple[object, ...]) -> None:
        self.steps = steps

    def then(self, method: Callable[..., object], *args: object) -> SetHistory:
        return SetHistory(*self.steps, (method, *args))

    @property
    def origin(self) -> Any:
        """The outside set that it begins with, if any."""
        function, *args = self.steps[0]
        return args[0] if function is from_outside else None

    def parts(self) -> Iterator[Any]:
        """The outside sets and the members that it names."""
        pending = [arg for _, *args in self.steps for arg in args]
        while pending:
            part = pending.pop()
            if type(part) is SetHistory:
                yield from part.parts()
            elif type(part) is tuple:
                pending += part
            else:
                yield part

    def replayed(self) -> Any:
        steps = [
            tuple(arg.replayed() if type(arg) is SetHistory else arg for arg in step) for step in self.steps
        ]
        return replay(*steps)


EMPTY = SetHistory((set,))


def from_outside(members: set[object]) -> set[object]:
    return members


def replay(first: tuple[Any, ...], *changes: tuple[Any, ...]) -> object:
    made = first[0](*first[1:])
    if changes and first[0] is from_outside:
        made = set.copy(made)
    for method, *args in changes:
        method(made, *args)
    return made


def has_exact_copy(members: set[object]) -> bool:
    """Whether a copy has the same hash table. It does if it is as large, and no member has been removed."""
    fill, used, _, _, _, finger = (ctypes.c_ssize_t * 6).from_address(id(members) + object.__basicsize__)
    size = set.__sizeof__(members) - type(members).__basicsize__
    return fill == used and not finger and size == set.copy(members).__sizeof__() - set.__basicsize__


def are_same(a: Any, b: Any) -> bool:
    """For two histories, or parts of them."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is SetHistory:
        return are_same(a.steps, b.steps)
    if type(a) is tuple:
        return len(a) == len(b) and all(map(are_same, a, b))
    return is_plain(a) and fingerprint(a) == fingerprint(b)


class Members(frozenset[Any]):
    """The content of a set, for the journal. Without a history, its order cannot be told."""

    history: SetHistory | None

    @staticmethod
    def of(members: Any, history: SetHistory | None) -> Members:
        made = Members(members)
        made.history = history
        return made


class SetHistories:
    def __init__(self) -> None:
        self._known: dict[int, tuple[set[object], SetHistory | None]] = {}
        self.stand_ins: set[int] = set()  # the sets that have the right members, but maybe not in order

    def of(self, own: set[Any]) -> SetHistory | None:
        if id(own) not in self._known:  # Python itself has made it, as for a literal
            is_known = has_exact_copy(own)
            history = EMPTY.then(set.update, frozenset(own)) if own else EMPTY
            self.note(own, history if is_known else None)
        return self._known[id(own)][1]

    def note(self, own: set[object], history: SetHistory | None, is_stand_in: bool = False) -> None:
        self._known[id(own)] = own, history
        if is_stand_in:
            self.stand_ins.add(id(own))
