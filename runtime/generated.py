"""Python functions written for one graph, on paths where a loop over its values would cost more than the work."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def listed(names: Iterable[str]) -> str:
    """The text of a tuple, to make or to unpack."""
    return f"({''.join(name + ', ' for name in names)})"


def function(signature: str, lines: Iterable[str], names: dict[str, object]) -> Callable[..., Any]:
    """A function with this body and these globals. It is not one of them, so no cycle keeps them alive."""
    made: dict[str, Callable[..., object]] = {}
    exec(compile("\n    ".join([f"def {signature}:", *lines]), "<oarlock>", "exec"), names, made)
    return made.popitem()[1]
