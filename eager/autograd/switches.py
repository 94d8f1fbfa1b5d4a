"""Turning the tape on and off, and mixed precision off, for the calling thread."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, cast

from ..core.mode import Function, state

__all__ = ["enable_grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]


def is_grad_enabled() -> bool:
    """Whether ops are being recorded for gradients in this thread."""
    return state.grad_enabled


class _Switch:
    """A context manager that is also a decorator."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: tuple[bool, ...] = ()

    def __enter__(self) -> None:
        self._outer = (*self._outer, state.grad_enabled)
        state.grad_enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        state.grad_enabled, self._outer = self._outer[-1], self._outer[:-1]

    def __call__(self, function: Function) -> Function:
        enabled = self._enabled

        @functools.wraps(function)
        def switched(*args: object, **kwargs: object) -> object:
            with _Switch(enabled):
                return function(*args, **kwargs)

        @functools.wraps(function)
        def switched_generator(*args: object, **kwargs: object) -> Generator[object, object, object]:
            inner: Any = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    with _Switch(enabled):
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as error:  # `close()` too
                    resume, value = inner.throw, error

        return cast(Function, switched_generator if inspect.isgeneratorfunction(function) else switched)


def no_grad(func: Callable[..., Any] | None = None) -> Any:
    """Stops recording: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return _Switch(False) if func is None else _Switch(False)(func)


def enable_grad(func: Callable[..., Any] | None = None) -> Any:
    """Records again inside `no_grad`: `with enable_grad():`, `@enable_grad()` or `@enable_grad`."""
    return _Switch(True) if func is None else _Switch(True)(func)


class set_grad_enabled(_Switch):
    """Sets the mode at once. Used in a `with` statement, it restores the earlier mode afterwards."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        pass

    def __call__(self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)


class no_autocast:
    """For the library's own arithmetic, such as an optimiser's, which `amp.auto_cast` must not change."""

    def __enter__(self) -> None:
        self._outer, state.autocast = state.autocast, None

    def __exit__(self, *_: object) -> None:
        state.autocast = self._outer
