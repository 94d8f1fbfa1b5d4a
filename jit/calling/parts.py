"""Captures the parts of a function that has no one graph: its pieces, and the functions that it calls from Python."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer
from oarlock.runtime.roles import is_library

from ..capture.core.tracebacks import innermost_entry
from ..errors import unbound_local
from ..marks import is_marked_as_is
from .arguments import Function
from .cache import Cache
from .fallback import Runtime, function_of


class Parts(Runtime):
    """Each piece and each call site has a cache of its own, which is entered in `known`."""

    def __init__(self, make_cache: Callable[[], Cache], known: dict[object, Cache]) -> None:
        super().__init__()
        self._make_cache, self._known = make_cache, known
        self.caches: list[Cache] = []  # those that were first needed here

    def _cache(self, key: object) -> Cache:
        if (cache := self._known.get(key)) is None:
            cache = self._known[key] = self._make_cache()
            self.caches.append(cache)
        return cache

    def piece(self, function: types.FunctionType, variables: tuple[str, ...]) -> object:
        """Runs a piece of a function. `variables` are local to that function, but free in the piece."""
        try:
            return self._cache(function.__code__).call(function, (), {})
        except NameError as error:
            entry = innermost_entry(error)
            is_own = entry is not None and entry.tb_frame.f_code.co_qualname == function.__code__.co_qualname
            if type(error) is not NameError or error.name not in variables or not is_own:
                raise
            unbound = unbound_local(error.name).with_traceback(error.__traceback__)
        raise unbound

    def callee(self, target: Function) -> Function:
        function, bound = function_of(target)
        if function is None:
            return functools.partial(self._with_callbacks, target) if _calls_back(target) else target
        is_layers = bound and isinstance(bound[0], Layer) and function.__name__ in ("__call__", "forward")
        if is_library(function.__module__) and not is_layers:
            return target
        return functools.partial(self._call, (sys._getframe(1).f_lasti, function.__code__), function, *bound)

    def _with_callbacks(self, method: Function, /, *args: object, **kwargs: object) -> object:
        def captured(value: object) -> object:
            if type(value) is not types.FunctionType:
                return value
            return lambda *args, **kwargs: self._cache(value.__code__).call(value, args, kwargs)

        return method(*map(captured, args), **{name: captured(value) for name, value in kwargs.items()})

    def _call(
        self, site: tuple[int, types.CodeType], function: Function, /, *args: object, **kwargs: object
    ) -> object:
        if not _holds_tensor((*args, *kwargs.values())):
            return function(*args, **kwargs)
        return self._cache((site, type(args[0]) if args else None)).call(function, args, kwargs)


def _calls_back(target: object) -> bool:
    """Whether it is a method of the library that runs in Python, as `LBFGS.step` does. Its closure need not."""
    function = target.__func__ if type(target) is types.MethodType else None
    return (
        type(function) is types.FunctionType and is_library(function.__module__) and is_marked_as_is(function)
    )


def _holds_tensor(value: object, depth: int = 2) -> bool:
    if depth and type(value) is dict:
        return any(_holds_tensor(part, depth - 1) for part in value.values())
    if depth and (type(value) is list or type(value) is tuple):
        return any(_holds_tensor(part, depth - 1) for part in value)
    return isinstance(value, Tensor | Layer)
