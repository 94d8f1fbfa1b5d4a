"""Runs one function eagerly, while the functions and layers that it calls are still captured."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.origin import is_library
from oarlock.eager.layers import Layer

from .capture.purity import is_traced
from .convert.conversion import converted, for_fallback
from .convert.expressions import Unconvertible
from .convert.source import NoSource
from .marks import is_marked_as_is


def _holds_tensor(value: Any, depth: int = 2) -> bool:
    if type(value) not in (dict, list, tuple) or not depth:
        return isinstance(value, Tensor)
    return any(_holds_tensor(part, depth - 1) for part in (value.values() if type(value) is dict else value))


class Callees:
    """The `rt` of a function converted for fallback. Each call site has a cache of its own."""

    def __init__(self, make_cache: Callable[[], Any]) -> None:
        self._make_cache = make_cache
        self._caches: dict[Any, Any] = {}

    @property
    def caches(self) -> list[Any]:
        return list(self._caches.values())

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        if type(function) is types.FunctionType:
            try:
                function = converted(function, for_fallback).bind(function, self)
            except (NoSource, Unconvertible):
                pass
        return function(*args, **kwargs)

    def callee(self, target: Any) -> Any:
        function, bound = target, ()
        if isinstance(target, Layer):
            function, bound = type(target).__call__, (target,)  # type: ignore[assignment]
        elif type(target) is types.MethodType:
            function, bound = target.__func__, (target.__self__,)  # type: ignore[assignment]
        if type(function) is not types.FunctionType or is_traced(function) or is_marked_as_is(function):
            return target
        is_layers = bound and isinstance(bound[0], Layer) and function.__name__ in ("__call__", "forward")
        if is_library(function.__module__) and not is_layers:
            return target
        return functools.partial(self._call, (sys._getframe(1).f_lasti, function.__code__), function, *bound)

    def _call(self, site: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _holds_tensor((*args, *kwargs.values())):
            return function(*args, **kwargs)
        site = site, type(args[0]) if args else None
        if site not in self._caches:
            self._caches[site] = self._make_cache()
        return self._caches[site].call(function, args, kwargs)
