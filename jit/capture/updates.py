"""The outside state that a capture reads and then writes. Another thread may change it while the graph runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.eager import Tensor
from oarlock.eager.core.generator import generator
from oarlock.eager.core.tape import tick
from oarlock.runtime.ir.symbolic import Sym

from . import journal
from .values import KEEP, UNDEFINED
from .world import Outside, items_of

if TYPE_CHECKING:
    from .session import Capture


class Updates:
    """Generated code for a call. `before` are lines that precede the run, and each of `changed` is a test."""

    def __init__(self, capture: Capture) -> None:
        self._world = world = capture.world
        self.objects: dict[str, None] = {}  # an expression for each object that is updated
        self.before: list[str] = []
        self.changed: list[str] = []
        for outside in world.changed:
            self._add_slots(outside)
            if outside.is_rewritten():
                items = f"{world.constant(items_of)}({outside.name})"
                self.before.append(f"items_{outside.name} = {items}")
                self._add(outside, f"not {world.constant(journal.unchanged)}(items_{outside.name}, {items})")
        states = [(state, state.outside) for state in capture.tensors.outside if state.outside is not None]
        if written := [outside for state, outside in states if state.dirty is not False]:
            self.before.append(f"now = {world.constant(tick)}()")
        for outside in written:
            self._add(outside, f"{outside.name}._storage and {outside.name}._storage.written > now")
        for state, outside in states:
            if state.has_new_grad and "_grad" in outside.reads:
                self._add_gradient(outside)
        if type(capture.registers.draws) is Sym:
            self.objects[world.constant(generator)] = None

    def _add(self, outside: Outside, changed: str) -> None:
        self.objects[outside.name] = None
        self.changed.append(changed)

    def _add_slots(self, outside: Outside) -> None:
        for key, value in outside.writes.items():
            if value is not KEEP and key in outside.reads:
                _, present, expression = self._world.slot(outside, key)
                if outside.reads[key] is UNDEFINED:
                    self._add(outside, present)
                else:
                    self._add(outside, f"{expression} is not {self._world.bind(expression)}")

    def _add_gradient(self, outside: Outside) -> None:
        expression = f"{outside.name}._grad"
        if isinstance(outside.reads["_grad"], Tensor):
            self._add(outside, f"{expression} is not {self._world.bind(expression)}")
        else:
            self._add(outside, f"isinstance({expression}, {self._world.constant(Tensor)})")
