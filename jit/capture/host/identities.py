"""Numbers that tell, when the graph runs, which copies of a container stand for one object.

A list of the graph holds the parts of a container, and paths that meet rebuild it. Only an object that can no
longer change has an identity, so any of its copies may take the place of the others.
"""

from __future__ import annotations

from oarlock.runtime.ir.symbolic import Int

from ..core.builder import CaptureBuilder

_MOST_OBJECTS = 1 << 24  # in one capture


class Identities:
    def __init__(self, builder: CaptureBuilder) -> None:
        self.builder = builder
        self.given: dict[int, Int] = {}  # by the object's id, on the present path
        self._inherited: dict[int, Int] = {}  # of copies, on every path
        self.listed: set[int] = set()  # the ids of the objects that are frozen with all that they hold
        self._serials: dict[int, int] = {}

    def __contains__(self, obj: object) -> bool:
        return self.is_copy(obj) or id(obj) in self.given

    def is_copy(self, obj: object) -> bool:
        """Whether only a run can tell which object this one stands for."""
        return id(obj) in self._inherited

    def of(self, obj: object) -> Int:
        """An object is given its identity when that is first needed. The count of turns makes it unique in a loop."""
        if self.is_copy(obj):
            return self._inherited[id(obj)]
        if id(obj) not in self.given:
            self.builder.keep_alive.append(obj)
            self.builder.journal.touch(self.given)
            serial = self._serials.setdefault(id(obj), len(self._serials))
            self.given[id(obj)] = serial + self.builder.registers.turns * _MOST_OBJECTS
        return self.given[id(obj)]

    def inherit(self, copy: object, identity: Int) -> None:
        self.builder.keep_alive.append(copy)
        self._inherited[id(copy)] = identity
