"""Runs one function eagerly, while the functions and layers that it calls are still captured."""

from __future__ import annotations

import abc
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer
from oarlock.runtime.roles import is_library

from ..capture.core.purity import is_traced
from ..convert.conversion import converted, for_fallback, with_code, with_runtime
from ..convert.expressions import Unconvertible
from ..convert.source import NoSource
from ..marks import is_marked_as_is


def _holds_tensor(value: Any, depth: int = 2) -> bool:
    if type(value) not in (dict, list, tuple) or not depth:
        return isinstance(value, Tensor)
    return any(_holds_tensor(part, depth - 1) for part in (value.values() if type(value) is dict else value))


def function_of(target: Any) -> tuple[Any, tuple[Any, ...]]:
    """The function that a call of `target` runs and its first arguments, or None if capture would not convert it."""
    function, bound = target, ()
    if type(target) is types.MethodType:
        function, bound = target.__func__, (target.__self__,)  # type: ignore[assignment]
    elif isinstance(target, Layer):
        function, bound = type(target).__call__, (target,)  # type: ignore[assignment]
    if type(function) is not types.FunctionType or is_traced(function) or is_marked_as_is(function):
        return None, ()
    return function, bound


class _Link:
    """Stands in converted code for a `Runtime`. The garbage collector cannot see a cycle through a code object."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = weakref.ref(runtime)

    @property
    def callee(self) -> Callable[[Any], Any]:
        runtime = self._runtime()
        return runtime.callee if runtime else lambda target: target


class Runtime(abc.ABC):
    """The `rt` of functions converted for fallback."""

    def __init__(self) -> None:
        self._codes: dict[tuple[types.CodeType, str], types.CodeType] = {}

    @abc.abstractmethod
    def callee(self, target: Any) -> Any:
        """What to call in the place of `target`."""

    def run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Runs `function` eagerly, with each of its calls made through `callee`."""
        if type(function) is types.FunctionType:
            function = with_code(function, self._code(function), {})
        return function(*args, **kwargs)

    def _code(self, function: types.FunctionType) -> types.CodeType:
        key = function.__code__, function.__code__.co_filename
        if key not in self._codes:
            try:
                self._codes[key] = with_runtime(converted(function, for_fallback).code, _Link(self))
            except (NoSource, Unconvertible):
                self._codes[key] = function.__code__
        return self._codes[key]


class Callees(Runtime):
    """Captures the callees. Each call site has a cache of its own."""

    def __init__(self, make_cache: Callable[[], Any]) -> None:
        super().__init__()
        self._make_cache = make_cache
        self._caches: dict[Any, Any] = {}

    @property
    def caches(self) -> list[Any]:
        return list(self._caches.values())

    def callee(self, target: Any) -> Any:
        function, bound = function_of(target)
        if function is None:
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
