"""Makes a call's results share memory as they do in eager mode. A graph gives each result memory of its own.

Where only a run can tell, the graph also gives a result's *identity*, a number that is equal for two names of one
tensor, and its *lineage*, the views that lead to it. A lineage is a flat tensor of integers that holds, for each
view, the place of its `Link`, the identity of its base, and the values of the link's `atoms`.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core import views
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.gaps import Gaps, gaps_after
from oarlock.eager.core.mode import state
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.origin import user_location
from oarlock.eager.core.tape import Leaf, Storage, current
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Shape, Size, require, substitute
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from .hidden_bases import blank_base, edge_of_base, give_hidden_base, protect_overlaps
from .interpreter import twin


class Link(NamedTuple):
    """From a base of this `shape` to a view. Gradients pass it if it is `linked`."""

    shape: Shape
    steps: views.Steps
    linked: bool
    atoms: tuple[Value, ...] = ()  # the numbers in `shape` and `steps` that only a run has
    trusted: bool = True  # or else it comes from a file, whose lineages are checked before they are followed
    stale: bool = False  # the view takes a new place on the tape when it is next used


class _Route(NamedTuple):
    """The `links` from the owner of some memory to a view of it, each with the identity of its base."""

    view: Tensor
    links: list[tuple[int, Link]]
    gaps: Gaps


def _follow(shape: Shape, steps: views.Steps, gaps: Gaps) -> Gaps | None:
    """The gaps of the view that these steps lead to; None if they make a copy."""
    kind = TensorType(shape, views.base_dtype(float32, steps))
    for op, attrs in steps:
        if (after := gaps_after(op, kind.shape, attrs, gaps)) is None:
            return None
        kind, gaps = op.infer(kind, **attrs), after
    return gaps


def stands_for(copy: Tensor, x: Tensor) -> None:
    """A gradient that needs `copy` would need `x` in eager mode, so a later write to `x` must spoil it."""
    if copy._storage is not None:
        x._storage = x._storage or Storage()
        x._storage.add_copy(copy._storage)


def write_on_tape(target: Tensor, new: Tensor, writer: str) -> None:
    """Gives a tensor from outside the numbers of `new`, and its very place on the tape, on which results depend."""
    old, edge = (x._edge and current(x._edge) for x in (target, new))
    if target._view is not None or not state.grad_enabled or (type(old) is Leaf and edge is not old):
        views.write(target, new, writer)
    else:
        views.overwrite(target, new, writer, user_location())
        if edge is not old:
            target._edge, target._parked, target._rebased = edge, None, target._rebased + 1
    stands_for(new, target)


def handle(x: Tensor) -> Tensor:
    """Another object for a result that is about to be attached. The tape may keep `x`, and needs it as it is."""
    made = twin(x, x._edge)
    if x._edge is not None and (edge := current(x._edge)).holder is not None and edge.holder() is x:
        edge.holder = weakref.ref(made)
    return made


def catch_up(view: Tensor, x: Tensor) -> None:
    """Gives a view from outside the place on the tape that it has taken during the call, which is that of `x`."""
    assert view._view is not None
    view._edge, view._view.stamp = x._edge, view._view.root._rebased


def attach(view: Tensor, base: Tensor, steps: views.Steps, linked: bool, stale: bool = False) -> None:
    """Makes a result a view of `base`. A `stale` one takes a new place on the tape when it is next used."""
    view._data = views.replay(wrap(views.shareable(base)._data), steps)._data
    stands_for(view, base)
    view._storage, view._gaps = base._storage, _follow(base._dims, steps, base._gaps) or 0
    if linked:
        root, earlier = (base, ()) if base._view is None else (base._view.root, base._view.steps)
        view._view = views.ViewInfo(root, (*earlier, *steps), root._rebased - 1 if stale else root._rebased)


def _decoded(lineage: Tensor, links: Sequence[Link]) -> Iterator[tuple[int, Link]]:
    """Each link of a lineage with its numbers put in, after the identity of its base."""
    numbers = iter(lineage.tolist())
    for place in numbers:
        link, base = links[place], next(numbers)
        values = dict(zip(link.atoms, numbers))
        steps = tuple(
            (op, {key: substitute(a, values) for key, a in attrs.items()}) for op, attrs in link.steps
        )
        yield base, Link(substitute(link.shape, values), steps, link.linked, stale=link.stale)


def _route(view: Tensor, lineage: Tensor, links: Sequence[Link], known: dict[int, Tensor]) -> _Route:
    found, gaps = list[tuple[int, Link]](), 0
    for base, link in _decoded(lineage, links):
        if not found:
            gaps = known[base]._gaps if base in known else 0
        after = _follow(link.shape, link.steps, gaps)
        found, gaps = ([], 0) if after is None else ([*found, (base, link)], after)
    return _Route(view, found, gaps)


def _assembled(routes: list[_Route]) -> Tensor:
    """A base for views whose own has not left the graph. It holds what they show of it."""
    ways = [_steps([link for _, link in route.links]) for route in routes]
    with modes(None, False):
        owner = movement.copy(blank_base(routes[0].view, routes[0].links[0][1].shape, ways[0]))
        for route, steps in zip(routes, ways):
            views.fill_part(owner, steps, route.view)
        return owner


def _steps(links: Sequence[Link]) -> views.Steps:
    return tuple(itertools.chain.from_iterable(link.steps for link in links))


def _leave_alone(route: _Route) -> None:
    """For a view that shares memory with nothing that the caller can see."""
    route.view._gaps = route.gaps
    protect_overlaps(route.view, _steps([link for _, link in route.links]))
    last_first = (link for _, link in reversed(route.links))
    if linked := list(itertools.takewhile(lambda link: link.linked, last_first))[::-1]:
        give_hidden_base(route.view, linked[0].shape, _steps(linked), linked[-1].stale)


def is_inside(entry: movement.Span | Size, room: Size) -> Bool:
    """Whether a window's slice stays within an axis of this size. The shape rule checks a single position."""
    if not isinstance(entry, movement.Span):
        return True
    start, size, step = entry
    last = start + (size - 1) * step
    inside = (size == 0) | ((start >= 0) & (start < room) & (last >= 0) & (last < room))
    return (size >= 0) & (step != 0) & inside


def require_shared_type(fits: Bool) -> None:
    error = lambda: ValueError("the graph says that two tensors share memory, but their types do not fit")
    require(fits, error, standalone=True)


def _check_lineages(
    pending: list[tuple[Tensor, Tensor]], links: Sequence[Link], known: dict[int, Tensor]
) -> None:
    """Each must lead from its base's type to its view's, since native code trusts the shapes on the tape."""
    types = {identity: (x._dims, x.dtype) for identity, x in known.items()}
    for view, lineage in pending:
        try:
            chain = list(_decoded(lineage, links))
        except (LookupError, RuntimeError):  # it names no link, or ends inside one
            chain = []
        require_shared_type(bool(chain))
        shape, dtype = chain[0][1].shape, views.base_dtype(view.dtype, _steps([link for _, link in chain]))
        for base, link in chain:
            require_shared_type(link.shape == shape and all(size >= 0 for size in shape))
            require_shared_type(types.setdefault(base, (shape, dtype)) == (shape, dtype))
            for op, attrs in link.steps:
                require_shared_type(all(map(is_inside, attrs.get("window", ()), shape)))
                kind = op.infer(TensorType(shape, dtype), **attrs)
                shape, dtype = kind.shape, kind.dtype
        require_shared_type(shape == view._dims and dtype is view.dtype)


class Visible:
    """The tensors that the caller of one call can see, by their identities."""

    def __init__(self, known: dict[int, Tensor]) -> None:
        self._known = known
        self._pending: list[tuple[Tensor, Tensor]] = []  # views, each with its lineage

    def identified(self, identity: int, length: int, lineage: Tensor, x: Tensor) -> Tensor:
        """The tensor with this identity, which is `x` if there is none yet. `length` is that of `lineage`."""
        if identity not in self._known and length:
            self._pending.append((x := handle(x), lineage))
        return self._known.setdefault(identity, x)

    def attach_pending(self, links: Sequence[Link]) -> None:
        if self._pending and not all(link.trusted for link in links):
            _check_lineages(self._pending, links, self._known)
        known, by_owner = self._known, dict[int, list[_Route]]()
        for view, lineage in self._pending:
            if (route := _route(view, lineage, links, known)).links:
                by_owner.setdefault(route.links[0][0], []).append(route)
        visible = set(map(id, known.values())) if by_owner else ()
        for identity, routes in by_owner.items():
            if identity not in known and len(routes) == 1:
                _leave_alone(routes[0])
                continue
            owner = known[identity] if identity in known else _assembled(routes)
            for route in routes:
                self._attach(route, owner)
            for route in routes:
                if (info := route.view._view) is not None:
                    if id(info.root) not in visible and info.root._edge is None:
                        info.root._edge = edge_of_base(route.view._edge, info.steps)
                    info.stamp -= route.links[-1][1].stale

    def _attach(self, route: _Route, base: Tensor) -> None:
        between = [self._known.setdefault(identity, wrap(base._data)) for identity, _ in route.links[1:]]
        for (_, link), view in zip(route.links, [*between, route.view]):
            attach(view, base, link.steps, link.linked)
            base = view
