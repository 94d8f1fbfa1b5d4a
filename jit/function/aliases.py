"""Makes results share memory, with each other or with what the function was given. A graph's own results never do."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.gaps import Gaps
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.runtime.ir.symbolic import Bool

from ..execution.aliasing import Visible, require_shared_type
from .closed import ClosedFunction, Known, ParamAlias, ResultAlias, Selection, ViewAlias
from .structure import filled


class Ties(Protocol):
    """What `tied` does one way in eager mode, and another under capture."""

    def set_gaps(self, x: Tensor, gaps: Gaps) -> None: ...

    def put_on_tape(self, view: Tensor, x: Tensor, stale: Bool) -> None:
        """Gives a view the place of `x`. A stale one takes a new place when it is next used."""

    def select(
        self, selection: Selection, known: Mapping[Known, Tensor], results: list[Any]
    ) -> Mapping[int, Tensor]:
        """Puts in `results` the tensor that each selected one is. Gives those whose identities it has, by that."""


def tied(
    function: ClosedFunction, results: list[Any], params: Sequence[Any], cut: Collection[int], ties: Ties
) -> list[object]:
    """`results`, sharing what they share in eager mode. No gradient may reach the `params` at the places `cut`."""
    aliases, selection, shared = function.aliases, function.selection, list(results)
    made: dict[int, Tensor] = {}

    def view(alias: ViewAlias) -> Tensor:
        with modes(mode.tracer, mode.grad_enabled and alias.linked):
            return views.view(alias.op, made[alias.base], **filled(alias.attrs, results))

    # First come the tensors that do not depend on the selection.
    selected = {one.result for one in selection.selected} if selection else ()
    for at, alias in enumerate(aliases):
        if isinstance(alias, ParamAlias):
            made[at] = params[alias.param].detach() if alias.param in cut else params[alias.param]
        elif isinstance(alias, ResultAlias):
            if alias.gaps:
                ties.set_gaps(results[alias.result.index], alias.gaps)
            if alias.result not in selected:
                made[at] = results[alias.result.index]
        elif alias.base in made:
            made[at] = view(alias)

    if selection is not None:
        known = {one: made[one.alias] for one in selection.known if one.alias in made}
        identified = ties.select(selection, known, shared)
        for one in selection.known if identified else ():  # a selected result may be a view of another
            if one.alias not in made and (x := identified.get(filled(one.identity, results))) is not None:
                made[one.alias] = x
        for at, alias in enumerate(aliases):
            if at not in made:
                made[at] = view(alias) if isinstance(alias, ViewAlias) else filled(alias.result, shared)

    for at, alias in enumerate(aliases):  # only now, because making a view of a view uses it
        if alias.result is not None:
            if isinstance(alias, ViewAlias):
                ties.put_on_tape(made[at], results[alias.result.index], filled(alias.stale, results))
            shared[alias.result.index] = made[at]
    return shared


class EagerTies:
    def set_gaps(self, x: Tensor, gaps: Gaps) -> None:
        x._gaps = gaps

    def put_on_tape(self, view: Tensor, x: Tensor, stale: Bool) -> None:
        require_shared_type(_have_one_type(view, x))
        view._edge = x._current_edge()
        if stale and view._view is not None:
            view._view.stamp -= 1

    def select(
        self, selection: Selection, known: Mapping[Known, Tensor], results: list[Any]
    ) -> Mapping[int, Tensor]:
        tensors = {filled(one.identity, results): x for one, x in known.items()}
        visible = Visible(tensors)

        def identified(x: Tensor, identity: int, lineage: Tensor | None) -> Tensor:
            if not identity:  # it does not exist on this path
                return x
            require_shared_type(_have_one_type(tensors.get(identity, x), x))
            if lineage is None:
                return tensors.setdefault(identity, x)
            return visible.identified(identity, len(lineage), lineage, x)

        for one in selection.selected:
            own, identity, lineage = filled([one.result, one.identity, one.lineage], results)
            if type(own) is list:
                items = zip(own, identity, lineage or [None] * len(own), strict=True)
                results[one.result.index] = [identified(*item) for item in items]
            else:
                results[one.result.index] = identified(own, identity, lineage)
        visible.attach_pending(selection.links)
        return tensors


def _have_one_type(x: Tensor, y: Tensor) -> bool:
    return x._dims == y._dims and x.dtype is y.dtype
