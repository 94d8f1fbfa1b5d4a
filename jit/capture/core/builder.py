"""The graph that a capture is building, and what every part of capture needs to know of its progress."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from oarlock.eager.core import placement
from oarlock.eager.core.origin import user_location
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym

from .hints import CaptureHints
from .journal import Journal
from .values import LeaveToPython, refuse

tick = itertools.count(1).__next__  # the capture's clock, which tells what is older than a branch or a write


class Registers:
    """State that belongs to no variable of the function. Paths join it like any other."""

    __slots__ = ("draws", "payload", "turns")

    def __init__(self) -> None:
        self.draws: int | Sym = 0  # of random numbers so far
        self.payload: Any = None  # what a jump carries: a returned value, or an exception
        self.turns: int | Sym = 0  # of all the graph's loops so far


class CaptureBuilder(Builder):
    def __init__(self, hints: CaptureHints) -> None:
        super().__init__()
        self.graph, self.hints, self.device = self.region, hints, placement.default()
        self.journal, self.registers = Journal(), Registers()
        self.size = 0  # nodes so far
        self.loops = 0  # of the graph, round the code that is being traced
        self.entered_at = 0  # when the innermost region that may be traced again, or not run at all, began
        self.last_effect: Node | None = None
        self.keep_alive: list[object] = []  # objects whose ids are in use as keys
        self.tried: set[str] = set()  # what `try_in_graph` has given
        # The classes that the function defines, by id, each with its line.
        self.own_classes: dict[int, tuple[type, str]] = {}
        self.own_descriptors: dict[int, object] = {}  # likewise its properties, static methods and their kin
        # What `id` or `hash` has given for an object of the capture's own. Each call's object has its own.
        self.addresses: dict[int, tuple[Callable[[object], int], object]] = {}

    def try_in_graph(self) -> str | None:
        """The line that is making a symbolic array or a class, or None if it is known to need Python."""
        site = str(user_location())
        if site in self.hints.in_python:
            return None
        self.tried.add(site)
        return site

    def check_not_own_class(self, value: object) -> None:
        """For a value that is to outlive the capture."""
        if id(value) in self.own_descriptors:
            refuse(
                f"a {type(value).__name__} that is made inside the function cannot leave it",
                "Make it outside",
            )
        for kind in (value, type(value)):
            if id(kind) in self.own_classes:
                raise LeaveToPython(self.own_classes[id(kind)][1])

    def append(self, *args: Any, **kwargs: Any) -> Node:
        self.size += 1
        node = super().append(*args, **kwargs)
        if Effect.EXTERNAL in node.effects:
            self.last_effect = node
        elif node.regions:  # it is appended after its body, and belongs to the line of its test
            tests = [node.inputs[0], node.regions[0].results[0]] if node.op is ins.LOOP else node.inputs[:1]
            makers = (
                test.producer for test in tests if test.producer and test.producer.op is not ins.LITERAL
            )
            node.location = next(makers, node).location
        return node

    def check_repeatable(self, last_effect: Node | None) -> None:
        """Unconverted code is about to run again. The nodes of its first try stay, so none may be an effect."""
        if self.last_effect is not last_effect:
            refuse("code that is not converted runs a collective, and then needs a value from a tensor")
