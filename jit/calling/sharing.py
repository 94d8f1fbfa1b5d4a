"""Lets the wrappers of one function share their captures, so that `to_static(f)` may stand inside a loop."""

from __future__ import annotations

import collections
import contextlib
import weakref

from ..options import Options
from .arguments import Function
from .cache import Cache

_Key = tuple[int, Options]  # with the id of the instance, for a method
_caches: weakref.WeakKeyDictionary[Function, dict[_Key, weakref.ref[Cache]]] = weakref.WeakKeyDictionary()
# The first cache goes with its wrappers. A function that is wrapped anew after that has its next one kept.
_kept: collections.deque[Cache] = collections.deque(maxlen=16)


def cache_for(function: Function, options: Options, instance: object = None) -> Cache:
    """A wrapper with an `input_spec` or `full_graph=True` has a cache of its own."""
    if options.full_graph or options.input_spec is not None:
        return Cache(options)
    known, key = dict[_Key, weakref.ref[Cache]](), (id(instance), options)
    with contextlib.suppress(TypeError):  # it cannot be hashed, or referred to weakly
        if instance is not None:
            weakref.ref(instance)
        known = _caches.setdefault(function, known)
        if instance is not None and key not in known:
            weakref.finalize(instance, known.pop, key, None).atexit = False
    cache = known[key]() if key in known else None
    if cache is None or cache.is_rolled_back:
        cache = Cache(options)
        if key in known:
            _kept.append(cache)
        known[key] = weakref.ref(cache)
    return cache
