"""The base of a returned view, when that base has not left the graph.

The caller cannot see it, but a write on the tape through the view goes to it, and so does the gradient of the old
values. Until there is such a write, the stand-ins here have neither memory nor a place on the tape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.arrays import Array, array_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.tape import Edge, MultiOutputNode, Port, current, used_up
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops import movement, sources, strides

from .tape_node import StretchNode


class _BaseOfView(MultiOutputNode):
    """Its port stands for the edge `depth` view ops before `view`, and moves there in a backward pass."""

    def __init__(self, view: Edge, depth: int) -> None:
        super().__init__((view,))
        self.depth = depth

    def refine(self, targets: Collection[Edge], create_graph: bool, needed: Collection[Edge] | None) -> bool:
        (edge,) = self.inputs
        for _ in range(self.depth):
            assert edge is not None
            edge = current(edge)
            while type(edge) is Port and isinstance(edge.node, StretchNode):
                if not edge.node.show_views(edge.index):
                    return False
                edge = current(edge)
            (edge,) = edge.inputs
        self.port(0).moved_to = edge
        return True

    def backward(
        self,
        grads: Mapping[int, Tensor],
        sums: dict[Edge, Tensor],
        wanted: Callable[[Edge], bool],
        create_graph: bool,
        retain: bool,
    ) -> None:
        raise used_up("a captured function")  # or `refine` would have replaced this node


def edge_of_base(view: Edge | None, steps: views.Steps) -> Edge | None:
    """The place on the tape of the tensor from which `steps` have led to the edge `view`."""
    return view and _BaseOfView(view, len(steps)).port(0)


def blank_base(view: Tensor, shape: Shape, steps: views.Steps) -> Tensor:
    """Zeros in the place of the tensor of this `shape` from which `steps` lead to `view`."""
    return sources.full.like(view, shape=shape, value=0, dtype=views.base_dtype(view.dtype, steps))


class HiddenBase(Tensor):
    """Its memory is its own, since the tape needs only its shape. A graph that writes it uses `filled_base`."""

    _origin: tuple[Array, Edge | None, Shape, views.Steps]  # the view's array and edge, and how it was made

    @functools.cached_property
    def _data(self) -> Array:  # type: ignore[override]
        array, _, shape, steps = self._origin
        with modes(None, False):
            return array_in(blank_base(wrap(array), shape, steps))

    @functools.cached_property
    def _edge(self) -> Edge | None:  # type: ignore[override]
        _, edge, _, steps = self._origin
        return edge_of_base(edge, steps)


def protect_overlaps(view: Tensor, steps: views.Steps) -> None:
    """A graph gives a copy of windows that overlap, which is to be read-only as they are."""
    for op, attrs in steps:
        if op is strides.strided_view and not strides.are_apart(attrs["shape"], attrs["strides"]):
            if type(view._data) is np.ndarray:
                view._data.flags.writeable = False


def give_hidden_base(view: Tensor, shape: Shape, steps: views.Steps, stale: bool = False) -> None:
    """Makes a result the view that `steps` lead to, from a base of this `shape`."""
    protect_overlaps(view, steps)
    base = object.__new__(HiddenBase)
    base._origin = array_in(view), view._edge, shape, steps
    view._view = views.ViewInfo(base, steps, -1 if stale else 0)


def has_hidden_base(view: Tensor) -> bool:
    return view._view is not None and type(view._view.root) is HiddenBase


def filled_base(view: Tensor) -> Tensor:
    """The base of a view, for a graph to read. A hidden one first takes the values that the view has now."""
    assert view._view is not None
    base = view._view.root
    if type(base) is HiddenBase:
        with modes(None, False):
            filled = views.scatter(wrap(base._data), view._view.steps, wrap(view._data))
            base._data, base._storage = array_in(movement.copy(filled)), views.shareable(view)._storage
    return base
