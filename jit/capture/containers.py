"""Dicts, lists, sets and cells, whether they come from outside or were made during the capture."""

from __future__ import annotations

import collections
import types
from collections.abc import Callable
from typing import Any

from oarlock.runtime.ir.symbolic import NeedsValue, Sym

from . import journal
from .values import DEAD, KEEP, UNDEFINED, Choice, Poison, StandIn, current, is_constant, refuse

BUILT_IN = (dict, list, set, collections.deque)


def change(obj: Any) -> Any:
    """Announces a change to an object of the capture's own."""
    capture = current()
    if id(obj) in capture.host.handed and capture.world.visited is None:
        refuse(f"a {type(obj).__name__} is changed after a hook has been given it")
    capture.journal.touch(obj)
    return obj


def as_key(key: Any) -> Any:
    """Checks that hashing `key` means the same on every call."""
    if type(key) is Sym:
        raise NeedsValue("using a number as a key", key.atoms())
    if isinstance(key, StandIn):
        refuse("a key of a dict or a member of a set is known only when the graph runs")
    if isinstance(key, tuple):
        for part in key:
            as_key(part)
    elif not is_constant(key):
        current().world.compares_identity = True
    return key


def lookup(holder: Any, key: Any) -> Any:
    """The value in a keyed slot. It may be `UNDEFINED`, or a `Choice` with that among its options."""
    capture = current()
    outside = capture.world.find(holder)
    if outside is None:
        return (
            dict.get(holder, key, UNDEFINED)
            if isinstance(holder, dict)
            else journal.read(holder).get(key, UNDEFINED)
        )
    value = outside.writes.get(key, KEEP)
    if type(value) is Choice and any(option is KEEP for option in value.options):
        original = capture.world.original(outside, key)
        return capture.paths.split(value, lambda option: original if option is KEEP else option)
    return capture.world.original(outside, key) if value is KEEP else value


def store(holder: Any, key: Any, value: Any) -> None:
    """Writes a keyed slot; `UNDEFINED` deletes it."""
    world = current().world
    outside = world.find(holder)
    if outside is None:
        journal.put(change(holder), key, value)
    elif value is not UNDEFINED and outside.writes.get(key) is UNDEFINED and outside.has_keys:
        refuse(f"a key of `{outside.path}` is deleted and set again, which changes the order of the keys")
    else:
        world.set(outside, key, value)


def is_present(value: Any) -> Any:
    if type(value) is not Choice:
        return value is not UNDEFINED
    missing = [at for at, option in enumerate(value.options) if option is UNDEFINED]
    return value.is_at(missing[0]) ^ True if missing else True


def or_else(value: Any, otherwise: Callable[[], Any]) -> Any:
    """`value` where it is present, else what `otherwise` gives or raises."""
    if type(value) is Poison:
        value._misused()
    if type(value) is not Choice or is_present(value) is True:
        return otherwise() if value is UNDEFINED or value is DEAD else value
    return current().paths.split(value, lambda option: or_else(option, otherwise))


def contents(obj: Any, writable: bool = False) -> Any:
    """A container that built-in code may read in the place of `obj`, and with `writable` change."""
    capture = current()
    outside = capture.world.find(obj)
    if not isinstance(obj, dict):
        own = obj if outside is None else capture.world.shadow(outside)
        if type(own) is list and len(own) == 1 and type(own[0]) is Poison:
            own[0]._misused()
        return change(own) if writable else own
    if outside is None and all(is_present(value) is True for value in dict.values(obj)):
        return change(obj) if writable else obj
    if writable:
        refuse("this way of changing a dict from outside the function is not supported")
    keys = dict.fromkeys(
        journal.read(obj) if outside is None else [*capture.world.keys(outside), *outside.writes]
    )
    copy = collections.OrderedDict() if isinstance(obj, collections.OrderedDict) else {}
    for key in keys:
        value = lookup(obj, key)
        present = is_present(value)
        if capture.paths.decisions is None and capture.fact(present) is None:
            refuse("the keys of a dict depend on the path taken")
        if present:
            copy[key] = value if present is True else value.pick()
    return copy


def instance_dict(obj: Any) -> dict[str, Any] | None:
    if isinstance(obj, types.ModuleType):
        return current().world.hold(vars(obj), f"{obj.__name__}.").obj
    if not type(obj).__dictoffset__:
        return None
    world = current().world
    outside = world.find(obj)
    return object.__getattribute__(obj, "__dict__") if outside is None else world.part(outside, "__dict__")
