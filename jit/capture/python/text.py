"""Values as text. The user's `__str__` and `__repr__` are converted; the rest waits for the values if it must."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..control.context import current
from ..core.numpy_scalars import type_of
from ..core.values import Choice
from . import attributes, calls, containers, tracing


class _Shown(tuple[Any, ...]):
    """Takes an object's place in what is turned into text. It holds its `repr`, and perhaps then its `str`."""

    def __repr__(self) -> str:
        return self[0]

    def __str__(self) -> str:
        return self[-1]


def shown_either_way(value: object) -> object:
    return _Shown([as_repr(value), as_str(value)])


def _with_parts_shown(value: object) -> object:
    def shown(part: object) -> object:
        if type(part) is Choice:
            return Choice(part.tag, tuple(map(shown, part.options)))
        if tracing.is_followed(part) or attributes.special(part, "__repr__"):
            return _Shown([as_repr(part)])
        return _with_parts_shown(part)

    if not containers.has_parts(value):
        return tracing.detached(value) if type(value) is np.ndarray else value
    for key in containers.keys(value) if isinstance(value, dict) else ():
        shown(key)  # which guards what its `repr` reads
    return current().paths.forking(lambda: containers.mapped(shown, value))


def _by_built_in(how: Callable[..., object], value: object) -> object:
    if tracing.is_followed(value):  # all that it shows is its address
        current().outside.pin(value)
        return how(value)
    return tracing.traced(how, _with_parts_shown(value))


def as_repr(value: object) -> Any:
    if type(value) is Choice:
        return current().paths.split(value, as_repr)
    method = attributes.special(value, "__repr__")
    return _by_built_in(repr, value) if method is None else calls.call(method)


def as_str(value: object) -> Any:
    if type(value) is Choice:
        return current().paths.split(value, as_str)
    if (method := attributes.special(value, "__str__")) is not None:
        return calls.call(method)
    return as_repr(value) if type_of(value).__str__ is object.__str__ else _by_built_in(str, value)


def formatted(value: object, spec: object = "") -> Any:
    if type(value) is Choice:
        return current().paths.split(value, lambda option: formatted(option, spec))
    if (method := attributes.special(value, "__format__")) is not None:
        return calls.call(method, spec)
    if type_of(value).__format__ is object.__format__ and type(spec) is str and not spec:
        return as_str(value)
    return tracing.traced(format, value, spec)


def printable(value: object) -> object:
    """Something that prints, when the graph runs, as `value` would now."""
    if type(value) is Choice or tracing.is_followed(value):
        return as_str(value)
    if attributes.special(value, "__str__") or attributes.special(value, "__repr__"):
        return as_str(value)
    return _with_parts_shown(value)
