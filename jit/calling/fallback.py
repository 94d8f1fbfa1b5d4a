"""Runs one function eagerly, while something else decides how each of its calls is made."""

from __future__ import annotations

import abc
import types
import weakref
from collections.abc import Callable

from oarlock.eager.layers import Layer

from ..capture.core.purity import is_traced
from ..convert.breaking import BreakAt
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

    def __getattr__(self, name: str) -> object:
        return getattr(self._runtime(), name)

    @property
    def callee(self) -> Callable[[Function], Function]:
        """A generator may go on after its runtime has gone."""
        runtime = self._runtime()
        return runtime.callee if runtime else lambda target: target


class Runtime(abc.ABC):
    """The `rt` of functions converted for fallback."""

    def __init__(self) -> None:
        self._forms: dict[tuple[types.CodeType, str, int | None], tuple[types.CodeType, bool]] = {}

    @abc.abstractmethod
    def callee(self, target: Function) -> Function:
        """What to call in the place of `target`."""

    def run(self, function: Function, /, *args: object, **kwargs: object) -> object:
        """Runs `function` eagerly, with each of its calls made through `callee`."""
        return self.converted(function)[0](*args, **kwargs)

    def converted(self, function: Function, break_line: int | None = None) -> tuple[Function, bool]:
        """The form of `function` that uses this runtime, and whether it has pieces."""
        if type(function) is not types.FunctionType:
            return function, False
        key = function.__code__, function.__code__.co_filename, break_line
        if (form := self._forms.get(key)) is None:
            try:
                made = converted(function, for_fallback if break_line is None else BreakAt(break_line))
                form = with_runtime(made.code, _WeakRuntime(self)), made.has_pieces
            except (NoSource, Unconvertible):
                form = function.__code__, False
            self._forms[key] = form
        return with_code(function, form[0], {}), form[1]
