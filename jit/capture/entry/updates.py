"""The outside state that a capture reads and then writes. Another thread may change it while the graph runs."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.generator import generator
from oarlock.eager.core.tape import tick
from oarlock.runtime.generated import listed
from oarlock.runtime.ir.symbolic import Sym

from ..control.capture import Capture
from ..core import journal
from ..core.values import KEEP, UNDEFINED
from ..outside.access import Access
from ..outside.source import Source
from ..outside.state import items_of

_MOST_SPELLED_OUT = 64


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
        self._add_each(written, "{0}._storage and {0}._storage.written > now")
        regraded = [source for state, source in states if state.has_new_grad and "_grad" in source.parts]
        for source in regraded:
            if isinstance(source.parts["_grad"], Tensor):
                self._add_replaced(source, source.access.attribute("_grad"))
        without = [source for source in regraded if not isinstance(source.parts["_grad"], Tensor)]
        self._add_each(without, f"isinstance({{0}}._grad, {outside.constant(Tensor)})")
        if type(capture.registers.draws) is Sym:
            self.objects[outside.constant(generator)] = None

    def _add(self, source: Source, changed: str) -> None:
        self.objects[source.code] = None
        self.changed.append(changed)

    def _add_each(self, sources: list[Source], changed: str) -> None:
        """In `changed`, `{0}` stands for one of them. Many are tested in a loop, which takes less time to compile."""
        codes = [source.code for source in sources]
        self.objects |= dict.fromkeys(codes)
        if len(codes) <= _MOST_SPELLED_OUT:
            self.changed += map(changed.format, codes)
        else:
            self.changed.append(f"[x for x in {listed(codes)} if {changed.format('x')}]")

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
