"""`obj[key]`: reading, assigning and deleting."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager.core.base import ShapeList
from oarlock.runtime.ir.symbolic import Int, Sym, select

from ..control import lists
from ..control.context import current
from ..core import numpy_scalars
from ..core.values import NUMBERS, UNDEFINED, Choice, Indexed, Opaque, SymbolicArray, is_constant
from ..outside.input_keys import InputKey, parts_of
from ..tensors.dynamic_list import dynamic_in
from . import arrays, attributes, calls, containers, iteration, operators, prelude, tracing
from .containers import contents, lookup, or_else, store

_NUMBER_KEYS = (*NUMBERS, np.integer, np.floating, np.bool_)


def with_key(key: object, use: Callable[[object], object]) -> Any:
    """`use(key)` for a key of a dict or a member of a set, which may be one of a few."""
    if type(key) is Sym and key.kind is bool:
        kind = numpy_scalars.type_of(key)
        return current().paths.cond(key, lambda: use(kind(True)), lambda: use(kind(False)))
    if type(key) is Choice:
        return current().paths.split(key, lambda option: with_key(option, use))
    return use(operators.as_key(key))


def _input_key(mapping: object, key: object) -> InputKey | None:
    """For an outside dict, a key whose symbolic parts are integers that the graph is given."""
    if type(key) not in (Sym, tuple):
        return None
    outside, parts = current().outside, parts_of(key)
    numbers = [part for part in parts if type(part) is Sym]
    if not (numbers and current().hints.may_break and outside.find(mapping)):
        return None
    if any(number.kind is not int or number.atom not in outside.numbers for number in numbers):
        return None
    others = [operators.as_key(part) for part in parts if type(part) is not Sym]
    is_reachable = all(is_constant(part) or id(part) in outside.objects for part in others)
    return InputKey(key, outside.numbers) if is_reachable else None


def _is_fixed_table(mapping: dict[object, object], key: InputKey) -> bool:
    """If so, one graph serves all its entries by a branch, though they may be of different kinds."""
    outside = current().outside
    source = outside.objects[id(mapping)]
    is_there = type(key.symbolic) is Sym and dict.__contains__(mapping, key.now)
    return is_there and not source.writes and not outside.has_grown(source)


def entry_of(mapping: dict[object, object], key: object) -> object:
    """As `lookup`. A symbolic number is compared with each key, unless the guard looks it up."""
    if (given := _input_key(mapping, key)) is not None and not _is_fixed_table(mapping, given):
        return lookup(mapping, given)
    if type(key) is not Sym:
        return with_key(key, lambda key: lookup(mapping, key))
    keys = [known for known in containers.keys(mapping) if isinstance(known, _NUMBER_KEYS)]
    tag: Int = len(keys)
    for at, known in enumerate(keys):
        tag = select(key == numpy_scalars.item(known), at, tag)
    get = lambda known: UNDEFINED if known is UNDEFINED else lookup(mapping, known)
    return current().paths.split(Choice(tag, (*keys, UNDEFINED)), get)


def _at_position(index: Any, own: object, use: Callable[[int], object], what: str = "") -> Any:
    """Uses an index into a Python sequence; a symbolic one, by branching on it."""
    if type(index) is not Sym:
        return use(index)
    base = containers.base_of(own)
    if index.kind is float:
        raise TypeError(f"{base.__name__} indices must be integers or slices, not float")
    length, error = base.__len__(own), IndexError(f"{base.__name__} {what}index out of range")
    operators.check(length > 0 and (index < length) & (index >= -length), error)
    return current().paths.split(Choice(index % length, tuple(range(length))), use)


def item(obj: Any, key: Any) -> Any:
    if Choice in (type(obj), type(key)):
        return calls.over_choices(item)(obj, key)
    if type(obj) is SymbolicArray:
        return arrays.item(obj, key)
    if type(obj) is ShapeList and type(key) is slice:
        return lists.as_shape(built_in_item(obj, key))
    if (method := attributes.special(obj, "__getitem__")) is not None:
        return calls.call(method, key)
    if isinstance(obj, type) and type(attributes.on_class(obj, "__class_getitem__")) is classmethod:
        return calls.call_method(obj, "__class_getitem__", key)
    return built_in_item(obj, key)


def built_in_item(obj: object, key: object) -> Any:
    if isinstance(obj, dict):
        return or_else(entry_of(obj, key), lambda: _missing_key(obj, key))
    if type(obj) is Indexed and type(key) is not slice:
        key = iteration.number_in(key)
        operators.check(
            (key < obj.length) & (key >= -obj.length), IndexError("range object index out of range")
        )
        return obj.get(key % obj.length)
    if not isinstance(obj, tuple | list | collections.deque):
        return tracing.traced(operator.getitem, obj, key)
    own = obj if isinstance(obj, tuple) else contents(obj)
    base, dynamic = containers.base_of(own), dynamic_in(own)
    if type(key) is slice:
        start, stop, step = map(iteration.number_in, (key.start, key.stop, key.step))
        if dynamic is None and Sym not in (type(start), type(stop)):
            return base.__getitem__(own, slice(start, stop, step))
        return base(calls.call(prelude.sliced, own, start, stop, 1 if step is None else step))
    if type(key) is Opaque:
        key = current().host.number(int, operator.index, (key,))
    key = iteration.number_in(key)
    if dynamic is None:
        return _at_position(key, own, lambda at: base.__getitem__(own, at))
    operators.check(
        (key < dynamic.length) & (key >= -dynamic.length), IndexError(f"{base.__name__} index out of range")
    )
    return lists.item_at(dynamic, key)


def _missing_key(obj: object, key: object) -> object:
    if isinstance(obj, collections.defaultdict) and (factory := attributes.attribute(obj, "default_factory")):
        built_in_set_item(obj, key, value := calls.call(factory))
        return value
    if (method := attributes.special(obj, "__missing__")) is not None:
        return calls.call(method, key)
    raise KeyError(key)


def set_item(obj: object, key: object, value: object = UNDEFINED) -> None:
    """`obj[key] = value`, or `del obj[key]` without a value."""
    if Choice in (type(obj), type(key)):
        return calls.over_choices(lambda obj, key: set_item(obj, key, value))(obj, key)
    given = () if value is UNDEFINED else (value,)
    if (method := attributes.special(obj, "__setitem__" if given else "__delitem__")) is not None:
        return calls.call(method, key, *given)
    built_in_set_item(obj, key, value)


def _set_entry(mapping: dict[object, object], key: object, value: object) -> None:
    def missing() -> None:
        raise KeyError(key.symbolic if type(key) is InputKey else key)

    if value is UNDEFINED:
        or_else(lookup(mapping, key), missing)
    store(mapping, key, value)


def built_in_set_item(obj: object, key: object, value: object = UNDEFINED) -> None:
    given = () if value is UNDEFINED else (value,)
    if isinstance(obj, dict):
        if (given_key := _input_key(obj, key)) is not None:
            return _set_entry(obj, given_key, value)
        return with_key(key, lambda key: _set_entry(obj, key, value))
    if not isinstance(obj, list | collections.deque):
        return tracing.traced(operator.setitem if given else operator.delitem, obj, key, *given)
    key, own = iteration.number_in(key), contents(obj)
    if dynamic_in(own):
        return calls.call(
            prelude.replace_slice if type(key) is slice else prelude.replace_at, own, key, *given
        )
    if given and type(key) is slice:
        given = (list(iteration.iterate(value)),)
    change = getattr(containers.base_of(own), "__setitem__" if given else "__delitem__")
    _at_position(key, own, lambda at: change(contents(obj, True), at, *given), "assignment ")
