"""Under capture, makes each selected result of an inlined function what a join in its source would have made.

The function's identities and lineages are in its own numbering. They are renumbered by nodes of the graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply
from oarlock.eager.core.gaps import EVERYWHERE
from oarlock.eager.functions import math, structure
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.symbolic import Bool, Int, Sym, compute
from oarlock.runtime.ir.types import INT, compatible
from oarlock.runtime.ops import movement, sources
from oarlock.runtime.ops.sources import random_bits

from ..capture.control.capture import Capture
from ..capture.core.values import refuse
from ..capture.tensors.state import TracedValue
from ..execution.aliasing import require_shared_type
from .closed import Known, Selection
from .structure import filled


class _Identified(NamedTuple):
    tensor: Tensor
    identity: Int  # the function's
    group: int


def _scalar(number: Int) -> Tensor:
    return apply(sources.full, shape=(), value=number, dtype=int64)


class SelectionJoiner:
    def __init__(
        self,
        capture: Capture,
        name: str,
        selection: Selection,
        known: Mapping[Known, Tensor],
        results: list[Any],
    ) -> None:
        self.capture, self.tensors, self.name = capture, capture.tensors, name
        self.selection, self.results = selection, results
        self.known = [_Identified(x, filled(one.identity, results), one.group) for one, x in known.items()]

    def join(self) -> None:
        """Puts the joined tensors in `results`."""
        earlier, selected = list(self.known), self.selection.selected
        with_views = {one.group for one in selected if one.lineage is not None}
        salt = self.tensors.state(filled(selected[0].result, self.results)).identity if selected else 0
        for one in selected:
            own, identity, lineage = filled([one.result, one.identity, one.lineage], self.results)
            if one.group in with_views:
                self._may_share(own, [other.tensor for other in earlier if other.group == one.group])
                if self.capture.hints.lineages:
                    self._renumber(own, identity, lineage, salt)
            joined = own
            for other in earlier:
                is_same = (identity == other.identity) & (identity != 0)
                if other.group == one.group and compatible(
                    self._value(other.tensor).type, self._value(own).type
                ):
                    joined = self._either(is_same, other.tensor, joined)
                elif self.capture.hints.lineages:
                    require_shared_type(compute("not_", is_same))
            self.results[one.result.index] = joined
            earlier.append(_Identified(joined, identity, one.group))

    def _value(self, x: Tensor) -> Value:
        return self.tensors.held(x).value

    def _either(self, test: Bool, x: Tensor, other: Tensor) -> Tensor:
        joined = self.capture.paths.cond(test, lambda: x, lambda: other)
        if not isinstance(joined, Tensor):
            refuse(f"a write in place depends on which tensor {self.name} returns, which only a run can tell")
        return joined

    def _may_share(self, x: Tensor, others: list[Tensor]) -> None:
        """Notes that `x` may have any layout, and may be a view or the base of any of `others`."""
        state = self.tensors.state(x)
        state.chosen, state.gaps, state.has_open_gaps = state.identity, EVERYWHERE, True
        for other in map(self.tensors.state, others):
            state.may_be_in += [other.memory, *other.root.may_be_in]
            state.group.merge(other.group)
            if other.root.chosen is not None:
                other.root.may_be_in.append(state.memory)
        state.group.has_views = True

    def _renumber(self, x: Tensor, identity: Int, lineage: Tensor | None, salt: Int) -> None:
        """A tensor that the function has made gets a hash of its identity and of `salt`, which names this call."""
        state = self.tensors.state(x)
        hashed = self.tensors.number(random_bits(_scalar(salt), _scalar(identity)))
        state.chosen = compute("select", identity != 0, hashed, state.identity)
        if lineage is None:
            return
        positions = apply(sources.iota, shape=lineage._dims)
        identities, parts = random_bits(_scalar(salt), lineage), []
        for other in self.known:
            base, is_this = self.tensors.state(other.tensor), lineage == _scalar(other.identity)
            identities = math.where(is_this, _scalar(base.identity), identities)
            if base.may_be_view:  # if the lineage starts there, that tensor's own comes first
                before = self.tensors.new(TracedValue(self.tensors.lineage(base)))
                count = self.tensors.number((is_this & (positions == 1)).astype(int64).sum())
                parts.append(before[: before._dims[0] * count])
        places = lineage + len(self.tensors.links)
        self.tensors.links += self.selection.links
        parts.append(self._merged(lineage, places, identities, positions))
        state.lineage = self._value(structure.concat(parts))

    def _merged(self, lineage: Tensor, places: Tensor, identities: Tensor, positions: Tensor) -> Tensor:
        """`lineage`, with the first number of each link from `places` and the second from `identities`."""
        capture, tensors, first = self.capture, self.tensors, self._value(lineage)
        (length,) = lineage._dims
        with capture.inside(Region([Value(INT), Value(first.type)])) as body:
            at, so_far = Sym.of(body.params[0]), tensors.new(TracedValue(body.params[1]))
            so_far = math.where(positions == _scalar(at), places, so_far)
            so_far = math.where(positions == _scalar(at + 1), identities, so_far)
            place, following = tensors.number(movement.window(lineage, window=(at,))), at + 2
            for index, link in enumerate(self.selection.links):
                following += compute("select", place == index, len(link.atoms), 0)
            body.results = [
                capture.number(following < length),
                capture.number(following),
                self._value(so_far),
            ]
        inputs = [capture.number(length > 0), capture.number(0), first]
        loop = capture.append(ins.LOOP, inputs, [Value(INT), Value(first.type)], regions=[body])
        return tensors.new(TracedValue(loop.results[1]))
