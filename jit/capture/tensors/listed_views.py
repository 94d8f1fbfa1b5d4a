"""Views that go into a list of the graph while they are *stale*: unused since their base was written on the tape.

Eager mode gives such a view its new place on the tape when it is next used, and a graph has to when it goes into
the list. That shows only in the order of the terms of the base's gradient, so only if the base has a later use. The
capture then starts again and marks the list's items as stale, which is right if it is the caller who uses them.
"""

from __future__ import annotations

from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value

from ...transforms.gradient_flow import Flow, closure, is_control
from ..core.hints import CaptureHints
from ..core.values import Restart, refuse
from .state import TensorState


class CatchUp(NamedTuple):
    """The stale `view` has been made again from the value `base`, which gave `value`."""

    view: TensorState
    base: Value
    value: Value
    since: int  # the values with a greater id may be computed later
    is_listed: bool


def _uses_operands(node: Node) -> bool:
    return node.op is ins.LIST_STACK or not (is_control(node) or node.op in (ins.OVERWRITE, ins.SPOIL))


def _last_uses(flow: Flow, users: list[Node]) -> dict[Value, int]:
    """For each value that they use under any name, the id of a result of the last that does."""
    found: dict[Value, int] = {}
    for node in sorted(users, key=lambda node: -node.results[0].id):
        names = closure(node.inputs, lambda value: () if value in found else flow.sources(value))
        found.update((value, node.results[0].id) for value in names if value not in found)
    return found


def check_listed_views(graph: Region, catch_ups: list[CatchUp], hints: CaptureHints) -> None:
    """For a complete graph."""
    listed = [one for one in catch_ups if one.is_listed]
    if not listed:
        return
    flow, users = Flow(graph.nodes), list(filter(_uses_operands, graph.walk()))
    returned = closure(graph.results, flow.sources)
    if not hints.stale_items:
        last = _last_uses(flow, [node for node in users if node.recorded and node.results])
        if any(last.get(one.base, 0) > one.since or {one.base, one.value} <= returned for one in listed):
            hints.stale_items = True
            raise Restart
        return
    used = closure([value for node in users for value in node.inputs], flow.sources)
    for item in listed:
        later = (
            one.value
            for one in catch_ups
            if one.view is item.view and (one.base is item.base or one.value.id > item.since)
        )
        if item.value in used or (item.value in returned and not used.isdisjoint(later)):
            refuse(
                "a view goes into a list whose length depends on the data, unused since its base was written, "
                "and both are used afterwards",
                "Put a clone() of it in the list",
            )
