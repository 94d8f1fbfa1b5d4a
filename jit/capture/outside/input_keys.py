"""Keys of outside dicts that hold an input of the graph, such as `(id(points), 0)` or a changing `int`.

The guard looks such a key up on each call. So one graph serves every entry of the same form, however the dict grows.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, atoms_in, substitute

from .guards import fact
from .source import Source, is_move

if TYPE_CHECKING:
    from .state import OutsideState


class InputKey:
    """`symbolic` is the key as the function has it, and `now` what that comes to in the call being captured."""

    def __init__(self, symbolic: object, numbers: Mapping[Value, object]) -> None:
        self.symbolic, self.now = symbolic, substitute(symbolic, numbers)
        self._form = _form(symbolic)

    def __eq__(self, other: object) -> bool:
        return type(other) is InputKey and self._form == other._form

    def __hash__(self) -> int:
        return hash(self._form)

    def needs_value(self) -> NeedsValue:
        return NeedsValue("using a number as a key", atoms_in(self.symbolic))


def _form(key: object) -> object:
    return tuple(map(_form, key)) if type(key) is tuple else key.atom if type(key) is Sym else key


def parts_of(key: object) -> list[object]:
    return [leaf for part in key for leaf in parts_of(part)] if type(key) is tuple else [key]


def guard_apart(outside: OutsideState, source: Source) -> None:
    """A key that the function writes must stay apart from the others that it uses, as capture has taken it to be."""
    used = [*source.reads.keys(), *source.writes.keys()]
    for key in dict.fromkeys(key for key in used if type(key) is InputKey):
        for other in dict.fromkeys(used if key in source.writes else source.writes):
            if other in {key}:
                continue
            if is_move(other) or key.now in {other.now if type(other) is InputKey else other}:
                raise key.needs_value()
            first, second = outside.key(key), outside.key(other)
            test = f"{first.code} not in {{{second.code}}}"
            outside.guards.add(fact(test, first.label, f"is not {second.label}"))
