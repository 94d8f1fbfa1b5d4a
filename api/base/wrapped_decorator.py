"""Decorators that keep the name and signature of what they decorate."""

import functools
from collections.abc import Callable
from contextlib import contextmanager
from typing import Any

__all__ = ["signature_safe_contextmanager", "wrap_decorator"]

Function = Callable[..., Any]


def wrap_decorator(decorator_func: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Turns a plain decorator into one whose results look like the functions that they wrap."""

    @functools.wraps(decorator_func)
    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            return decorator_func(function)(*args, **kwargs)

        return decorated

    return decorate


signature_safe_contextmanager = contextmanager
