"""A list whose length depends on the data. The Python list stays, with one `DynamicList` as its whole content."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock.eager.core.gaps import Gaps
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Int

from ..core.values import StandIn
from .state import Group

MUTABLE = (list, dict)  # the containers in an item that have an identity


class TensorSummary(NamedTuple):
    """What the tensors in one position of all items have in common. A size that they do not share is None."""

    dims: tuple[Any, ...]
    may: int
    must: int
    group: Group
    gaps: Gaps  # of any of them


class DynamicList(StandIn):
    """Items of one `form`, held in `columns`, which are lists of the graph.

    A number in an item has one column. A tensor has one for each of its sizes, one for its identity, perhaps two for
    its lineage (the length, then the lineage), and one for itself. A list or a dict has one for its
    identity, after those of its parts. `leaves` has a summary for each tensor.
    """

    def __init__(
        self, form: Any, leaves: tuple[TensorSummary, ...], columns: tuple[Value, ...], length: Int
    ) -> None:
        self.form, self.leaves, self.columns, self.length = form, leaves, columns, length

    def __bool__(self) -> bool:  # type: ignore[override]
        return True


def dynamic_in(obj: Any) -> DynamicList | None:
    return obj[0] if type(obj) in (list, tuple) and len(obj) == 1 and type(obj[0]) is DynamicList else None


def has_container(form: object) -> bool:
    """Whether the items of this form have a part that can be changed."""
    return form is list or form is dict or (type(form) is tuple and any(map(has_container, form)))


def assembled(form: Any, parts: list[object]) -> object:
    kind = form[0]
    return (
        dict(zip(form[2:], parts)) if kind is dict else parts if kind is list else tuple.__new__(kind, parts)
    )
