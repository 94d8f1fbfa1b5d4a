"""Containers and argument lists that are written out, with `*` and `**` among their parts.

A part is a mark and a value. The mark is "*", "**", the name of a keyword argument, or "" for a plain item.
"""

from __future__ import annotations

import builtins
from typing import Any

from ..control.context import current
from ..core.values import Choice
from . import calls, containers, items, iteration, methods

Part = tuple[str, Any]


def collect(kind: str, values: object) -> object:
    """A list, a tuple, a set or a dict of these values."""
    return calls.call(getattr(builtins, kind), values)


def sequence_of(kind: str, *parts: Part) -> object:
    if any(mark and type(value) is Choice for mark, value in parts):
        return _over_starred(lambda *parts: sequence_of(kind, *parts), parts)
    made: list[Any] = []
    for mark, value in parts:
        if mark:
            iteration.drive(value, lambda item: methods.append(made, item))
        else:
            methods.append(made, value)
    return collect(kind, made)


def set_of(*parts: Part) -> set[object]:
    made: set[Any] = set()
    for mark, value in parts:
        calls.call_method(made, "update" if mark else "add", value)
    return made


def dict_of(*parts: tuple[object, ...]) -> dict[object, object]:
    """Here each part is a key and a value, or a mapping alone."""
    made: dict[Any, Any] = {}
    for part in parts:
        if len(part) == 2:
            items.set_item(made, *part)
        else:
            calls.call_method(made, "update", *part)
    return made


def _over_starred(function: Any, parts: tuple[Part, ...]) -> object:
    at = next(at for at, (mark, value) in enumerate(parts) if "*" in mark and type(value) is Choice)
    mark, choice = parts[at]
    return current().paths.split(
        choice, lambda option: function(*parts[:at], (mark, option), *parts[at + 1 :])
    )


def call_spread(function: object, *parts: Part) -> Any:
    if any("*" in mark and type(value) is Choice for mark, value in parts):
        return _over_starred(lambda *parts: call_spread(function, *parts), parts)
    args: list[Any] = []
    named: list[tuple[Any, str, Any]] = []
    for mark, value in parts:
        if mark == "**":
            named += containers.entries(value if type(value) is dict else calls.call(dict, value))
        elif mark in ("", "*"):
            args += iteration.iterate(value) if mark else [value]
        else:
            named.append((True, mark, value))
    return _with_keywords(function, args, {}, named)


def _with_keywords(
    function: object, args: list[object], kwargs: dict[str, object], named: list[tuple[object, str, object]]
) -> object:
    """Each of `named` says whether the argument is given, which may depend on the path, then its name and value."""
    for at, (present, name, value) in enumerate(named):
        if present is not True:
            rest = named[at + 1 :]
            return current().paths.cond(
                present,
                lambda: _with_keywords(function, args, kwargs, [(True, name, value), *rest]),  # noqa: B023
                lambda: _with_keywords(function, args, kwargs, rest),  # noqa: B023
            )
        if name in kwargs:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        kwargs = {**kwargs, name: value}
    return calls.call(function, *args, **kwargs)
