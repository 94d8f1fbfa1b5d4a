"""Makes results share memory, with each other or with what the function was given. A graph's own results never do."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.ir.symbolic import Bool

from ..transforms.op_tracing import modes
from .closed import ClosedFunction, ParamAlias, ViewAlias
from .structure import filled


class Ties(Protocol):
    """What `tied` does one way in eager mode, and another under capture."""

    def mark_strided(self, x: Tensor) -> None: ...

    def put_on_tape(self, view: Tensor, x: Tensor, stale: Bool) -> None:
        """Gives a view the place of `x`. A stale one takes a new place when it is next used."""


def tied(
    function: ClosedFunction, results: list[Any], params: Sequence[Any], cut: Collection[int], ties: Ties
) -> list[object]:
    """`results`, sharing what they share in eager mode. No gradient may reach the `params` at the places `cut`."""
    made: list[Tensor] = []
    for alias in function.aliases:
        if isinstance(alias, ViewAlias):
            with modes(mode.tracer, mode.grad_enabled and alias.linked):
                made.append(views.view(alias.op, made[alias.base], **filled(alias.attrs, results)))
        elif isinstance(alias, ParamAlias):
            made.append(params[alias.param].detach() if alias.param in cut else params[alias.param])
        else:
            made.append(results[alias.result.index])
            if alias.strided:
                ties.mark_strided(made[-1])
    shared = list(results)
    for alias, x in zip(function.aliases, made):  # only now, because making a view of a view uses it
        if alias.result is not None:
            if isinstance(alias, ViewAlias):
                ties.put_on_tape(x, results[alias.result.index], filled(alias.stale, results))
            shared[alias.result.index] = x
    return shared


class EagerTies:
    def mark_strided(self, x: Tensor) -> None:
        x._strided = True

    def put_on_tape(self, view: Tensor, x: Tensor, stale: Bool) -> None:
        view._edge = x._current_edge()
        if stale and view._view is not None:
            view._view.stamp -= 1
