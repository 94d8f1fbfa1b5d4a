"""Checks against the release of Paddle whose API oarlock has."""

from __future__ import annotations

import functools
import inspect
import re
import warnings
from collections.abc import Callable
from typing import Any

from oarlock.version import full_version


def _numbers(version: str) -> list[int]:
    numbers = [int(part) for part in version.split(".") if part.isdigit()]
    return numbers + [0] * (4 - len(numbers))


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raises RuntimeError unless Paddle's version lies between the two, which are such as "2.6" or "3.0.0"."""
    bounds = [min_version] if max_version is None else [min_version, max_version]
    for bound in bounds:
        if not isinstance(bound, str):
            raise TypeError(f"require_version takes strings, not {bound!r}")
        if not re.fullmatch(r"\d+(\.\d+){0,3}", bound):
            raise ValueError(f"require_version: {bound!r} is not a version such as '2.6.0'")
    if not _numbers(min_version) <= _numbers(full_version) <= _numbers(max_version or full_version):
        wanted = f"{min_version} or later" if max_version is None else f"{min_version} to {max_version}"
        raise RuntimeError(f"Paddle {wanted} is required, but oarlock has the API of {full_version}")


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Any], Any]:
    """A decorator that adds a note to the docstring. At `level` 1 a call also warns, and at 2 it raises."""
    if level not in (0, 1, 2):
        raise ValueError(f"deprecated: level must be 0, 1 or 2, not {level!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        note = f"{function.__module__}.{function.__name__} is deprecated"
        note += f" since {since}." if since else "."
        if update_to:
            note += f" Use {update_to} instead."
        if reason:
            note += f" Reason: {reason}"
        if function.__doc__:
            function.__doc__ = f"{note}\n\n{inspect.cleandoc(function.__doc__)}"
        if level == 0 or (level == 1 and _numbers(since) > _numbers(full_version)):
            return function

        @functools.wraps(function)
        def noting(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(note)
            warnings.warn(note, stacklevel=2)
            return function(*args, **kwargs)

        return noting

    return decorate
