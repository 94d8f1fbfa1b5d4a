"""Lets eager mode run a composite that it keeps calling as one cached graph.

The graph is a capture of the composite's own definition, so no bit changes and it may begin at any call.
`jit/calling/composites.py` makes it, and decides when.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any, cast

from .mode import Function, state

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]

FIRST_CALLS = 2  # that run op by op, before the compiler is even loaded
_SET_UP_CALLS = 100


class _Compiler:
    """`take(function, name)` gives what runs the composite from then on. With None, all stay as they are written."""

    take: Callable[[Callable[..., Any], str], Run] | None = None
    not_before = 0.0  # the `time.monotonic()` until which no new graph is made

    def is_available(self) -> bool:
        """Nothing can be imported once Python is shutting down, where a `__del__` may still call a composite."""
        return time.monotonic() >= self.not_before and not sys.is_finalizing()


compiler = _Compiler()


class Fused:
    """A composite, which errors call `name`. Capture converts it or not, as it would the function itself."""

    def __init__(self, function: Callable[..., Any], name: str, first_calls: int = FIRST_CALLS) -> None:
        self.function, self.name, self._calls_left = function, name, first_calls

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if state.tracer is None and compiler.take is not None:
            return self.run(args, kwargs)
        return self.function(*args, **kwargs)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Counts the first calls, and then gives way to the compiler's."""
        if not state.in_composite:
            self._calls_left -= 1
        if self._calls_left >= 0 or compiler.take is None or not compiler.is_available():
            return op_by_op(self.function, args, kwargs)
        vars(self)["run"] = compiler.take(self.function, self.name)
        return self.run(args, kwargs)


def op_by_op(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The composites that it calls get no graph on its account, since it is about to get its own."""
    outer, state.in_composite = state.in_composite, True
    try:
        return function(*args, **kwargs)
    finally:
        state.in_composite = outer


def fused(function: Function, first_calls: int = FIRST_CALLS) -> Function:
    """`Fused`, for a tensor function. It has to be the innermost decorator."""
    composite = Fused(function, function.__name__.lstrip("_"), first_calls)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.tracer is None and compiler.take is not None:
            return composite.run(args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)


def fused_after_set_up(function: Function) -> Function:
    """`fused`, for a function that a script also calls to set itself up, as for each of a model's initial weights."""
    return fused(function, _SET_UP_CALLS)
