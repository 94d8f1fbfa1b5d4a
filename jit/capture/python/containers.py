"""Dicts, lists, sets and cells, whether they come from outside or were made during the capture."""

from __future__ import annotations

import collections
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.base import ShapeList
from oarlock.runtime.ir.symbolic import Bool, negate

from ..control.context import current
from ..core import journal
from ..core.values import DEAD, DICT_VIEWS, KEEP, UNDEFINED, Choice, Poison, is_constant, refuse
from ..outside.input_keys import InputKey
from ..outside.source import is_move

BUILT_IN = (dict, list, set, collections.deque)
_BASES = (collections.OrderedDict, collections.defaultdict, tuple, *BUILT_IN)


def base_of(container: object) -> Any:
    """The built-in class that holds a container's items."""
    return next(kind for kind in _BASES if isinstance(container, kind))


def change(obj: object) -> Any:
    """Announces a change to an object of the capture's own."""
    current().journal.touch(obj)
    return obj


def lookup(holder: object, key: object) -> Any:
    """The value in a keyed slot. It may be `UNDEFINED`, or a `Choice` with that among its options."""
    capture = current()
    source = capture.outside.find(holder)
    if source is None and isinstance(holder, type):
        return vars(holder).get(key, UNDEFINED)  # type: ignore[call-overload]
    if source is None:
        return dict.get(holder if isinstance(holder, dict) else journal.read(holder), key, UNDEFINED)
    if capture.outside.looked_up is not None:
        capture.outside.looked_up.append((source, key))
    value = source.writes.get(key, KEEP)
    if type(value) is Choice and any(option is KEEP for option in value.options):
        original = capture.outside.original(source, key)
        return capture.paths.split(value, lambda option: original if option is KEEP else option)
    return capture.outside.original(source, key) if value is KEEP else value


def store(holder: object, key: object, value: object) -> None:
    """Writes a keyed slot; `UNDEFINED` deletes it."""
    outside = current().outside
    source = outside.find(holder)
    if source is None and isinstance(holder, type):
        if current().journal.marks:
            refuse(
                "a class that the function defines is changed in a branch or a loop on a tensor",
                "Use an instance",
            )
        journal.put(holder, key, value)
    elif source is None:
        journal.put(change(holder), key, value)
    else:
        outside.set(source, key, value)


def is_present(value: object) -> Bool:
    if type(value) is not Choice:
        return value is not UNDEFINED
    missing = [at for at, option in enumerate(value.options) if option is UNDEFINED]
    return negate(value.is_at(missing[0])) if missing else True


def _if_present(value: Any) -> object:
    """The value of a slot, for use only where it is present."""
    options = value.options if type(value) is Choice else ()
    missing = next((at for at, option in enumerate(options) if option is UNDEFINED), None)
    if missing is None:
        return value
    rest = options[:missing] + options[missing + 1 :]
    return rest[0] if len(rest) == 1 else Choice(value.tag - (value.tag > missing), rest)


def or_else(value: object, otherwise: Callable[[], object]) -> object:
    """`value` where it is present, else what `otherwise` gives or raises."""
    if type(value) is Poison:
        value._misused()
    if type(value) is not Choice or is_present(value) is True:
        return otherwise() if value is UNDEFINED or value is DEAD else value
    return current().paths.split(value, lambda option: or_else(option, otherwise))


def keys(mapping: dict[object, object]) -> list[Any]:
    """The keys that a dict has on any path, in order."""
    outside = current().outside
    source = outside.find(mapping)
    if source is None:
        return list(journal.read(mapping))
    found = dict.fromkeys(outside.keys(source))
    for key, value in source.writes.items():
        if type(key) is InputKey:
            raise key.needs_value()
        if is_move(key) or value is UNDEFINED:
            found.pop(key[1] if is_move(key) else key, None)
        else:
            found.setdefault(key)
    return list(found)


def entries(mapping: dict[object, object]) -> Iterator[tuple[Any, Any, Any]]:
    """Whether each key is present, the key, and its value if so. Each is read when its turn comes."""
    for key in keys(mapping):
        value = lookup(mapping, key)
        yield is_present(value), key, _if_present(value)


def _empty_like(container: object) -> Any:
    base, outside = ShapeList if type(container) is ShapeList else base_of(container), current().outside
    if base is collections.defaultdict:
        return base(outside.kept(container, "default_factory"))
    return base((), outside.kept(container, "maxlen")) if base is collections.deque else base()


def _guard_hashes(container: Any) -> None:
    """The keys of an outside dict or set go into a real one, which compares values that no guard has read yet."""
    for key in keys(container) if isinstance(container, dict) else container:
        if type(key).__hash__ is not object.__hash__ and not (is_constant(key) or isinstance(key, Tensor)):
            current().language.call(set, (key,))


def contents(obj: Any, writable: bool = False) -> Any:
    """A container that built-in code may read in the place of `obj`, and with `writable` change."""
    capture = current()
    source = capture.outside.find(obj)
    if not isinstance(obj, dict):
        is_first_read = source is not None and source.shadow is None
        own = obj if source is None else capture.outside.shadow(source)
        if is_first_read and isinstance(own, set):
            _guard_hashes(own)
        if type(own) is list and len(own) == 1 and type(own[0]) is Poison:
            own[0]._misused()
        return change(own) if writable else own
    if source is None and all(is_present(value) is True for value in dict.values(obj)):
        return change(obj) if writable else obj
    if writable:
        refuse(
            "this way of changing a dict from outside the function is not supported",
            "Assign to its keys one by one",
        )
    copy = _empty_like(obj)
    if source is not None:
        _guard_hashes(obj)
    for present, key, value in entries(obj):
        if capture.paths.decisions is None and capture.fact(present) is None:
            refuse("the keys of a dict depend on the path taken", "Add the keys before the branch")
        if present:
            copy[key] = value
    return copy


def shallow_copy(container: object) -> object:
    """A new container, of the built-in class, with the same items."""
    if isinstance(container, set):
        return current().set_order.copy_of(container)
    copy = _empty_like(container)
    if isinstance(container, dict):
        if current().outside.find(container) is not None:
            _guard_hashes(container)
        journal.write(copy, {key: lookup(container, key) for key in keys(container)})
    else:
        journal.write(copy, journal.read(contents(container)))
    return copy


def has_parts(value: object) -> bool:
    """Whether built-in code reads other values through this one."""
    kind = type(value)
    return issubclass(kind, _BASES) or kind in (
        slice,
        types.SimpleNamespace,
        types.MappingProxyType,
        *DICT_VIEWS,
    )


def mapped(function: Callable[[object], object], value: Any) -> Any:
    """A copy of a value that `has_parts`, with `function` applied to each part."""
    kind = type(value)
    if kind is slice:
        return slice(*map(function, (value.start, value.stop, value.step)))
    if kind is types.SimpleNamespace:
        return kind(**mapped(function, instance_dict(value)))
    if kind is types.MappingProxyType:
        return kind(function(current().outside.behind(value)))
    if kind in DICT_VIEWS:
        return getattr(mapped(function, current().outside.behind(value)), DICT_VIEWS[kind])()
    if issubclass(kind, tuple):
        parts = [function(part) for part in tuple.__iter__(value)]
        return value if journal.unchanged(value, parts) else tuple.__new__(kind, parts)
    if issubclass(kind, set):
        members = current().set_order.in_order(value)
        parts = [function(member) for member in set.__iter__(members)]
        is_same = type(members) is set and journal.unchanged(tuple(members), parts)
        return members if is_same else set(parts)
    copy, content = _empty_like(value), journal.read(contents(value))
    if isinstance(content, dict):
        journal.write(copy, {key: function(item) for key, item in content.items()})
    else:
        journal.write(copy, [function(item) for item in content])
    return copy


def instance_dict(obj: Any) -> dict[str, Any] | None:
    outside = current().outside
    if isinstance(obj, types.ModuleType):
        return outside.namespace(vars(obj), obj.__name__).obj
    return (
        outside.kept(obj, "__dict__")
        if type(obj).__dictoffset__ or isinstance(obj, threading.local)
        else None
    )
