"""Lets the wrappers of one function's code share their captures, so that `to_static(lambda ...)` may stand in a loop.

The guards, which cover a function's code, cells and defaults, are what makes that right. The key only keeps apart
the functions that would gain nothing from each other.
"""

from __future__ import annotations

import collections
import functools
import types
import weakref
from collections.abc import Hashable
from typing import NamedTuple

from ..marks import Inlined
from ..options import InputSpec, Options
from .arguments import Function
from .cache import Cache
from .captures import Captures

_MOST_KNOWN = 4096
_MOST_DEPTH = 4  # of functions in closures; one may hold itself


class _Entry(NamedTuple):
    captures: weakref.ref[Captures]
    anchors: list[weakref.ref[object]]  # the objects whose ids are in the key


_known: dict[Hashable, _Entry] = {}
# The first captures go with their wrappers. Code that is wrapped anew after that has its next ones kept.
_kept: collections.deque[Captures] = collections.deque(maxlen=64)


def cache_for(function: Function, options: Options, instance: object = None) -> Cache:
    """The cache of a new wrapper. A method shares only with itself on the same `instance`."""
    parts = [] if instance is None else [instance]
    parts += parts_of(function)
    key = *map(id, parts), _hashable(options.input_spec), options.backend, options.full_graph
    entry = _known.get(key)
    is_known = entry is not None and all(anchor() is not None for anchor in entry.anchors)
    if entry is not None and is_known and (captures := entry.captures()) is not None:
        return Cache(captures, options)
    captures = Captures(options)
    try:
        entry = _Entry(weakref.ref(captures), [weakref.ref(part) for part in parts])
    except TypeError:  # nothing would tell when its id is used again
        return Cache(captures)
    if is_known:
        _kept.append(captures)
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    _known[key] = entry
    return Cache(captures)


def forget() -> None:
    """Later wrappers share nothing with those made so far."""
    _known.clear()
    _kept.clear()


def parts_of(function: object) -> list[object]:
    """The code and the classes that tell a function from others."""
    parts: list[object] = []
    _add_parts(function, parts, _MOST_DEPTH)
    return parts


def _add_parts(target: object, parts: list[object], depth: int) -> None:
    """Its code, and what its closure holds. So one decorator's wrappers of two functions are told apart."""
    kind = type(target)
    if type(target) is types.FunctionType:
        parts.append(target.__code__)
        for cell in (target.__closure__ or ()) if depth else ():
            try:
                _add_parts(cell.cell_contents, parts, depth - 1)
            except ValueError:  # the variable is unbound
                continue
    elif type(target) is types.MethodType:
        _add_parts(target.__func__, parts, depth)
    elif type(target) is functools.partial:
        _add_parts(target.func, parts, depth)
    elif issubclass(kind, Inlined):
        _add_parts(vars(target).get("dygraph_function"), parts, depth)
    else:
        parts.append(target if issubclass(kind, type) else kind)


def _hashable(spec: object) -> Hashable:
    """What capture uses of an `input_spec`."""
    if isinstance(spec, dict):
        return frozenset((key, _hashable(item)) for key, item in spec.items())
    if isinstance(spec, list | tuple):
        return tuple(map(_hashable, spec))
    return repr(spec) if isinstance(spec, InputSpec) else None
