"""The methods of dicts, lists, sets and deques."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from oarlock.runtime.ir.symbolic import NeedsValue, atoms_in

from ..control import lists
from ..control.context import current
from ..core.values import DICT_VIEWS, Choice, Opaque, refuse
from ..tensors.dynamic_list import dynamic_in
from . import calls, containers, items, iteration, operators, prelude, sets, tracing
from .containers import contents

# They change a container without looking at its items.
_REARRANGING = {"append", "appendleft", "insert", "pop", "popleft", "popitem", "clear", "reverse", "rotate"}
_REARRANGING |= {"move_to_end"}
_SET_UPDATES = {
    "or": "update",
    "and": "intersection_update",
    "sub": "difference_update",
    "xor": "symmetric_difference_update",
}
_WITH_ITERABLES = {"__init__", "extendleft", *_SET_UPDATES.values()}
_IN_PLACE = {f"__i{name}__": name for name in ("add", "mul", "or", "and", "sub", "xor")}


def append(obj: list[Any], value: object) -> None:
    capture = current()
    source = capture.outside.find(obj)
    own = obj if source is None else capture.outside.appendable(source)
    dynamic = dynamic_in(own)
    if dynamic is None:
        list.append(containers.change(own), value)
    elif type(value) is Choice:
        capture.paths.split(value, lambda option: append(obj, option))
    else:
        containers.change(own)[0] = lists.appended(dynamic, value)


def call_on_container(method: Any, obj: object, /, *args: object, **kwargs: object) -> Any:
    if type(obj) is Choice:
        return current().paths.split(obj, lambda option: call_on_container(method, option, *args, **kwargs))
    name = method.__name__
    if name == "__getitem__":
        return items.built_in_item(obj, *args)
    if name in ("__setitem__", "__delitem__"):
        return items.built_in_set_item(obj, *args)
    if name == "__len__":
        return iteration.built_in_length(obj)
    if name == "__iter__":
        return iteration.indexed_iterator(obj) or iteration.built_in_iterator(obj)
    if name in _IN_PLACE:
        return in_place(_IN_PLACE[name], obj, *args)
    if name in ("copy", "__copy__"):
        if type(obj) is not containers.base_of(obj) and method.__objclass__.__module__ == "collections":
            return calls.call(prelude.copy_of_subclass, obj)
        if method is dict.copy and type(obj) is not dict:
            return calls.call(dict, obj)
        return containers.shallow_copy(obj)
    call = _on_dict if isinstance(obj, dict) else _on_set if isinstance(obj, set) else _on_sequence
    return call(method, obj, args, kwargs)


def _on_dict(method: Any, obj: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    name = method.__name__
    if name == "__contains__":
        return containers.is_present(items.entry_of(obj, *args))
    if name == "get" and 1 <= len(args) <= 2 and type(args[0]) is str and not kwargs:
        default = args[1] if len(args) == 2 else None
        return containers.or_else(items.entry_of(obj, args[0]), lambda: default)
    if name in DICT_VIEWS.values():
        return method(obj)
    if name == "__init__" and method.__objclass__ is collections.defaultdict:
        method(obj, *args[:1])
        args = args[1:]
    is_own = current().outside.find(obj) is None
    if name in prelude.DICT_METHODS and not (is_own and name in ("clear", "move_to_end")):
        return calls.call(prelude.DICT_METHODS[name], obj, *args, **kwargs)
    return _directly(method, obj, args, kwargs)


def _on_set(method: Callable[..., object], obj: Any, args: Any, kwargs: dict[str, object]) -> Any:
    name = method.__name__
    if name in ("add", "discard", "remove"):
        return items.with_key(*args, lambda key: sets.change_member(method, obj, key))  # type: ignore[call-arg]
    if name in _WITH_ITERABLES or name == "clear":
        return sets.update(method, obj, *args, **kwargs)
    if name == "pop":
        return sets.pop(obj, *args, **kwargs)
    if name in (*sets.COMBINING, *sets.COMPARING) and Opaque not in map(type, args):
        apply = calls.over_choices(sets.made if name in sets.COMBINING else sets.compared)
        return apply(method, obj, *args, **kwargs)
    return _directly(method, obj, args, kwargs)


def _on_sequence(
    method: Callable[..., object], obj: Any, args: tuple[object, ...], kwargs: dict[str, object]
) -> Any:
    name = method.__name__
    if method is list.append:
        return append(obj, *args)
    if name in prelude.SEQUENCE_METHODS:
        return calls.call(prelude.SEQUENCE_METHODS[name], obj, *args, **kwargs)
    if name == "__init__" and "iterable" in kwargs and not args:
        args = (kwargs.pop("iterable"),)
    if name == "__init__" and (limit := [*atoms_in((*args[1:], *kwargs.values()))]):
        raise NeedsValue("`maxlen`", limit)
    if name in _WITH_ITERABLES and args:
        return method(contents(obj, True), list(iteration.iterate(args[0])), *args[1:], **kwargs)
    dynamic = dynamic_in(contents(obj))
    if dynamic is not None and name == "pop" and (not args or type(args[0]) is int and args[0] == -1):
        operators.check(dynamic.length > 0, IndexError("pop from empty list"))
        last = lists.item_at(dynamic, -1)
        contents(obj, True)[0] = lists.without_last(dynamic)
        return last
    if name in ("pop", "insert") and args:
        args = iteration.number_in(args[0]), *args[1:]
    is_symbolic = dynamic is not None or (name in ("pop", "insert") and args and type(args[0]) is not int)
    if is_symbolic and name in prelude.SYMBOLIC_LIST_METHODS:
        return calls.call(prelude.SYMBOLIC_LIST_METHODS[name], obj, *args)
    return _directly(method, obj, args, kwargs)


def _directly(
    method: Callable[..., object], obj: object, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    if method.__name__ in _REARRANGING or method.__name__ == "__init__":
        return method(contents(obj, True), *args, **kwargs)
    return tracing.traced(method, obj, *args, **kwargs)


def in_place(name: str, obj: object, other: object) -> object:
    """`obj += other` and its kin."""
    if isinstance(obj, list | collections.deque) and name == "add":
        calls.call(prelude.SEQUENCE_METHODS["extend"], obj, other)
    elif isinstance(obj, dict) and name == "or":
        calls.call(prelude.DICT_METHODS["update"], obj, other)
    elif isinstance(obj, set) and isinstance(other, set | frozenset) and name in _SET_UPDATES:
        sets.update(getattr(set, _SET_UPDATES[name]), obj, other)
    else:
        replace_content(obj, operators.binary(name, containers.shallow_copy(obj), other))
    return obj


def replace_content(obj: object, content: object) -> None:
    """Gives a list, a set or a deque the items of another."""
    if type(content) is Choice:
        return current().paths.split(content, lambda option: replace_content(obj, option))
    if not isinstance(content, containers.BUILT_IN):
        content = iteration.listed(content)
    if isinstance(obj, set):
        return sets.update(set.__init__, obj, content)
    own, base = contents(obj, True), containers.base_of(obj)
    if base is not list and dynamic_in(content):
        refuse(f"the length of a {base.__name__} depends on the data", "Use a list or a tensor")
    base.clear(own)
    base.extend(own, content)
