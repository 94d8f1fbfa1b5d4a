"""Runs one function eagerly, while something else decides how each of its calls is made."""

from __future__ import annotations

import abc
import types
import weakref
from collections.abc import Callable

from oarlock.eager.layers import Layer

from ..capture.core.purity import is_traced
from ..convert.conversion import converted, for_fallback, with_code, with_runtime
from ..convert.expressions import Unconvertible
from ..convert.source import NoSource
from ..marks import is_marked_as_is
from .arguments import Args, Function


def function_of(target: object) -> tuple[types.FunctionType | None, Args]:
    """The function that a call of `target` runs and its first arguments, or None if capture would not convert it."""
    function = target
    bound: Args = ()
    if type(target) is types.MethodType:
        function, bound = target.__func__, (target.__self__,)
    elif isinstance(target, Layer):
        function, bound = type(target).__call__, (target,)
    if type(function) is not types.FunctionType or is_traced(function) or is_marked_as_is(function):
        return None, ()
    return function, bound


class _WeakRuntime:
    """Stands in converted code for a `Runtime`. The garbage collector cannot see a cycle through a code object."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = weakref.ref(runtime)

    @property
    def callee(self) -> Callable[[Function], Function]:
        runtime = self._runtime()
        return runtime.callee if runtime else lambda target: target


class Runtime(abc.ABC):
    """The `rt` of functions converted for fallback."""

    def __init__(self) -> None:
        self._codes: dict[tuple[types.CodeType, str], types.CodeType] = {}

    @abc.abstractmethod
    def callee(self, target: Function) -> Function:
        """What to call in the place of `target`."""

    def run(self, function: Function, /, *args: object, **kwargs: object) -> object:
        """Runs `function` eagerly, with each of its calls made through `callee`."""
        if type(function) is types.FunctionType:
            function = with_code(function, self._code(function), {})
        return function(*args, **kwargs)

    def _code(self, function: types.FunctionType) -> types.CodeType:
        key = function.__code__, function.__code__.co_filename
        if key not in self._codes:
            try:
                self._codes[key] = with_runtime(converted(function, for_fallback).code, _WeakRuntime(self))
            except (NoSource, Unconvertible):
                self._codes[key] = function.__code__
        return self._codes[key]
