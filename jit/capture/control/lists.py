"""Builds, reads and stacks the lists of the graph that stand behind a `DynamicList`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.base import ShapeList
from oarlock.eager.core.mode import state as mode
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Int, Sym, kind_of, require, same
from oarlock.runtime.ir.types import INT, OBJECT, SIZE, ListType, ScalarType, TensorType

from ..core import journal, numpy_scalars
from ..core.allocation import fields_of
from ..core.values import DICT_VIEWS, NUMBERS, Choice, Opaque, StandIn, is_constant, refuse
from ..tensors.dynamic_list import MUTABLE, DynamicList, TensorSummary, assembled, dynamic_in
from ..tensors.state import TensorState, TracedValue, has_own_attributes
from .context import current


def as_shape(items: list[object]) -> list[object]:
    """A part of a shape, or a sum with one, is a shape too, unless only a run can tell its length."""
    return items if dynamic_in(items) else ShapeList(items)


def form_of(item: Any) -> object:
    """Equal for items that can share a list of the graph; None for one that can be in no such list."""
    kind = type(item)
    if current().hints.object_lists:
        return (Opaque,)
    if issubclass(kind, Tensor):
        return Tensor, item.dtype, item.ndim, item.place
    if kind is Sym or kind in NUMBERS:
        return kind_of(item), numpy_scalars.type_of(item)
    if kind in (str, Opaque):
        return (Opaque,)
    if is_constant(item):
        return None, item
    if current().outside.find(item) is None and (kind in (list, dict) or issubclass(kind, tuple)):
        forms = tuple(map(form_of, item.values() if kind is dict else item))
        return None if None in forms else (kind, forms, *(item if kind is dict else ()))
    return None


def _held_by(item: Any) -> list[object]:
    """The objects of which a copy of `item` has copies."""
    outside, kind = current().outside, type(item)
    if kind in DICT_VIEWS or kind is types.MappingProxyType:
        return [outside.behind(item)]
    if kind is types.MethodType:
        return [item.__func__, item.__self__]
    content = item if isinstance(item, tuple) else journal.read(item)
    held = [
        getattr(item, "__dict__", None),
        *content,
        *(content.values() if isinstance(content, dict) else ()),
    ]
    if kind is types.FunctionType:
        # Converted code assigns its variables without telling the journal, so they cannot be frozen.
        if any(id(cell) not in outside.objects for cell in item.__closure__ or ()):
            refuse("a function that uses local variables is put in a list whose length depends on the data")
        held += item.__defaults__, item.__kwdefaults__
    elif kind is functools.partial:
        held += item.func, item.args, item.keywords
    elif isinstance(item, BaseException):
        held += item.args, item.__cause__, *fields_of(item).values()
    return held


def _freeze(item: object) -> None:
    """The graph's list holds a copy of `item`, which would miss a later change to it."""
    capture = current()
    if isinstance(item, Tensor):
        if capture.outside.find(item) is None and has_own_attributes(vars(item)):
            refuse("a tensor with attributes of its own is put in a list whose length depends on the data")
        capture.tensors.state(item).freeze("is also in a list whose length depends on the data")
        capture.tensors.state(item).is_listed = True
    elif type(item) is Choice:
        _freeze(item.options)
    elif not (isinstance(item, StandIn | Sym) or is_constant(item) or capture.outside.find(item)):
        if id(item) not in capture.host.identities.listed:
            held = _held_by(item)
            capture.host.identities.listed.add(id(item))
            capture.journal.frozen[id(item)] = item, "it is in a list whose length depends on the data"
            for part in held:
                _freeze(part)


class _Identity(NamedTuple):
    container: object


def _parts(item: object) -> Iterator[Any]:
    if current().hints.object_lists:
        yield item
    elif isinstance(item, tuple | list | dict):
        for part in item.values() if isinstance(item, dict) else item:
            yield from _parts(part)
        if type(item) in MUTABLE:
            yield _Identity(item)
    elif type(item) in (str, *NUMBERS) or not is_constant(item):
        yield item


def _is_boxed(part: object) -> bool:
    return form_of(part) == (Opaque,)


def column_types(form: Any) -> list[ListType]:
    kind = form[0]
    if kind is Tensor:
        capture = current()
        lineage = [SIZE, TensorType((None,), int64, capture.device)] if capture.hints.lineages else []
        kinds: list[Any] = [*[SIZE] * form[2], INT, *lineage, TensorType((None,) * form[2], form[1], form[3])]
        return [ListType(kind) for kind in kinds]
    if kind in NUMBERS or kind is Opaque:
        return [ListType(OBJECT if kind is Opaque else ScalarType(kind))]
    columns = [] if kind is None else [column for part in form[1] for column in column_types(part)]
    return [*columns, ListType(INT)] if kind in MUTABLE else columns


def _held_when_used(state: TensorState) -> TracedValue:
    """Its masks cover what a stale view will have once it has caught up with its base."""
    tensors = current().tensors
    if state.base is None or tensors.is_behind(state) is False:
        return state.held if state.awaits_use else tensors.held(state)
    return state.held._replace(may=state.held.may | tensors.held(state.base).may)


def leaves_of(
    item: object, held_by: Callable[[TensorState], TracedValue] | None = None
) -> tuple[TensorSummary, ...]:
    tensors = current().tensors
    _freeze(item)
    states = [
        tensors.state(part) for part in _parts(item) if isinstance(part, Tensor) and not _is_boxed(part)
    ]
    for state in states:
        state.group.has_views |= state.may_be_view
    return tuple(
        TensorSummary(held.value.tensor_type.shape, held.may, held.must, state.group, state.gaps)
        for state, held in zip(states, map(held_by or _held_when_used, states))
    )


def common_leaves(each: Sequence[tuple[TensorSummary, ...]]) -> tuple[TensorSummary, ...]:
    def common(first: TensorSummary, *rest: TensorSummary) -> TensorSummary:
        for leaf in rest:
            dims = tuple(
                a if a is not None and b is not None and same(a, b) else None
                for a, b in zip(first.dims, leaf.dims)
            )
            leaf.group.merge(first.group)
            masks = first.may | leaf.may, first.must & leaf.must
            first = TensorSummary(dims, *masks, first.group, first.gaps | leaf.gaps)
        return first

    return tuple(common(*leaves) for leaves in zip(*each))


def _cells(item: object) -> Iterator[Value]:
    """What an item puts in each column."""
    capture = current()
    for part in _parts(item):
        if type(part) is _Identity:
            yield capture.number(capture.host.identities.of(part.container))
        elif _is_boxed(part):
            yield capture.host.boxed(part)
        elif isinstance(part, Tensor):
            state = capture.tensors.state(part)
            value, is_stale = capture.tensors.list_item(state)
            yield from map(capture.number, (*value.tensor_type.shape, state.identity))
            if capture.hints.lineages:
                lineage = capture.tensors.lineage(state, is_stale)
                yield from (capture.number(lineage.tensor_type.shape[0]), lineage)
            yield value
        else:
            yield capture.number(part)


def columns_of(
    form: object, items: Sequence[object], columns: Sequence[Value] | None = None
) -> tuple[Value, ...]:
    """The columns of a list with these items, after those in `columns`."""
    capture = current()
    columns = (
        [capture.emit(ins.LIST_NEW, [], kind) for kind in column_types(form)] if columns is None else columns
    )
    for item in items:
        columns = [
            capture.emit(ins.LIST_PUSH, pair, pair[0].type)
            for pair in zip(columns, _cells(item), strict=True)
        ]
    return tuple(columns)


# The capture then starts again, and keeps the items of such lists as run-time objects.
UNLIKE = "a list whose length depends on the data holds items of different kinds"


def appended(dynamic: DynamicList, item: object) -> DynamicList:
    if form_of(item) != dynamic.form:
        refuse(UNLIKE, "Give the items one dtype and rank")
    leaves = common_leaves([dynamic.leaves, leaves_of(item)])
    return DynamicList(
        dynamic.form, leaves, columns_of(dynamic.form, [item], dynamic.columns), dynamic.length + 1
    )


def item_at(dynamic: DynamicList, index: Any) -> Any:
    capture = current()
    require(
        (index < dynamic.length) & (index >= -dynamic.length),
        lambda: IndexError("list index out of range"),
        standalone=True,
    )
    distance = capture.number(
        -index - 1 if type(index) is int and index < 0 else (-index - 1) % dynamic.length
    )
    columns, leaves = iter(dynamic.columns), iter(dynamic.leaves)

    def get(kind: Any = None) -> Value:
        column = next(columns)
        return capture.emit(ins.LIST_GET, [column, distance], kind or column.list_type.item)

    def build(form: Any) -> Any:
        if form[0] is Tensor:
            leaf = next(leaves)
            dims = tuple(Sym.of(got) if size is None else size for size in leaf.dims for got in [get()])
            identity, lineage = Sym.of(get()), None
            if capture.hints.lineages:
                lineage = get(TensorType((Sym.of(get()),), int64, capture.device))
            tensor = capture.tensors.new(
                TracedValue(get(TensorType(dims, form[1], form[3])), leaf.may, leaf.must)
            )
            state = capture.tensors.state(tensor)
            state.is_leaf, state.chosen, state.lineage = None, identity, lineage
            state.gaps, state.has_open_gaps = leaf.gaps, bool(leaf.gaps)
            state.group.merge(leaf.group)
            return tensor
        if form[0] in NUMBERS:
            return Sym.of(get()) if form[1] is form[0] else numpy_scalars.of(Sym.of(get()), form[1])
        if form[0] is Opaque:
            return Opaque(get())
        if form[0] is None:
            return form[1]
        made = assembled(form, [build(part) for part in form[1]])
        if form[0] in MUTABLE:
            capture.host.identities.inherit(made, Sym.of(get()))
        return made

    _freeze(found := build(dynamic.form))
    return found


def without_last(dynamic: DynamicList) -> DynamicList:
    columns = tuple(current().emit(ins.LIST_POP, [column], column.type) for column in dynamic.columns)
    return DynamicList(dynamic.form, dynamic.leaves, columns, dynamic.length - 1)


def _common_size(sizes: Value, count: Int) -> Sym:
    capture = current()
    last = Sym.of(capture.emit(ins.LIST_GET, [sizes, capture.number(0)], SIZE))

    def check(_: object, size: Value) -> list[Value]:
        error = lambda: ValueError("stack: the tensors in the list differ in shape")
        require(Sym.of(size) == last, error, standalone=True)
        return []

    capture.for_each([sizes], count, check)
    return last


def stacked(dynamic: DynamicList, insist: bool = False) -> Tensor | None:
    """The items along a new first axis, if they are tensors known to be of one shape.

    With `insist`, sizes that are not known to agree are checked when the graph runs.
    """
    if dynamic.form[0] is not Tensor or not (
        insist or all(size is not None for size in dynamic.leaves[0].dims)
    ):
        return None
    capture, (leaf,) = current(), dynamic.leaves
    require(dynamic.length > 0, lambda: ValueError("a list of tensors to join is empty"), standalone=True)
    recorded = mode.grad_enabled and bool(leaf.may)
    dims = [
        _common_size(sizes, dynamic.length) if n is None else n
        for n, sizes in zip(leaf.dims, dynamic.columns)
    ]
    result = Value(TensorType((dynamic.length, *dims), dynamic.form[1], dynamic.form[3]))
    capture.append(ins.LIST_STACK, dynamic.columns[-1:], [result], recorded=recorded)
    return capture.tensors.new(TracedValue(result, leaf.may, leaf.must) if recorded else TracedValue(result))
