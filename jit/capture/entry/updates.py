"""The outside state that a capture reads and then writes. Another thread may change it while the graph runs."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.generator import generator
from oarlock.eager.core.tape import tick
from oarlock.runtime.ir.symbolic import Sym

from ..control.capture import Capture
from ..core import journal
from ..core.values import KEEP, UNDEFINED
from ..outside.access import Access
from ..outside.source import Source
from ..outside.state import items_of


class Updates:
    """Generated code for a call. `before` are lines that precede the run, and each of `changed` is a test."""

    def __init__(self, capture: Capture) -> None:
        self._outside = outside = capture.outside
        self.objects: dict[str, None] = {}  # an expression for each object that is updated
        self.before: list[str] = []
        self.changed: list[str] = []
        for source in outside.changed:
            self._add_slots(source)
            if source.is_rewritten():
                items = f"{outside.constant(items_of)}({source.code})"
                self.before.append(f"items_{source.code} = {items}")
                self._add(source, f"not {outside.constant(journal.unchanged)}(items_{source.code}, {items})")
        states = [(state, state.source) for state in capture.tensors.inputs if state.source is not None]
        if written := [source for state, source in states if state.dirty is not False]:
            self.before.append(f"now = {outside.constant(tick)}()")
        for source in written:
            self._add(source, f"{source.code}._storage and {source.code}._storage.written > now")
        for state, source in states:
            if state.has_new_grad and "_grad" in source.parts:
                self._add_gradient(source)
        if type(capture.registers.draws) is Sym:
            self.objects[outside.constant(generator)] = None

    def _add(self, source: Source, changed: str) -> None:
        self.objects[source.code] = None
        self.changed.append(changed)

    def _add_slots(self, source: Source) -> None:
        for key, value in source.writes.items():
            if value is not KEEP and key in source.reads:
                _, present, access = self._outside.slot(source, key)
                if source.reads[key] is UNDEFINED:
                    self._add(source, present)
                else:
                    self._add_replaced(source, access)

    def _add_replaced(self, source: Source, access: Access) -> None:
        self._add(source, f"{access.code} is not {self._outside.guards.bind(access).code}")

    def _add_gradient(self, source: Source) -> None:
        access = source.access.attribute("_grad")
        if isinstance(source.parts["_grad"], Tensor):
            self._add_replaced(source, access)
        else:
            self._add(source, f"isinstance({access.code}, {self._outside.constant(Tensor)})")
