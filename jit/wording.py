"""Short text for the user's values and lines. It never runs the user's code, not even a `__repr__`."""

from __future__ import annotations

import enum
import linecache
import os
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.graph import Location

_MOST_CHARACTERS, _MOST_ITEMS = 60, 12
_LITERALS = (type(None), bool, int, float, complex, str, bytes, range, type(...))

CAPTURED = "a captured function"


def printable(text: str) -> str:
    """With escapes for whatever could steer a terminal, turn the text around or fail to be encoded."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def cut(text: str, most: int = _MOST_CHARACTERS) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s")


def instance_of(kind: type) -> str:
    return f"{'an' if kind.__name__[:1].lower() in tuple('aeiou') else 'a'} {kind.__name__}"


def quoted_name(function: object) -> str:
    return f"`{getattr(function, '__qualname__', type(function).__name__)}`"


def shown(value: Any, depth: int = 2) -> str:
    kind = type(value)
    if kind is int and value.bit_length() > 200:
        return f"an int of {value.bit_length()} bits"
    if kind in _LITERALS or (issubclass(kind, np.generic) and kind.__module__ == "numpy"):
        return cut(repr(value))
    if kind in (tuple, list) and depth and len(value) <= _MOST_ITEMS:
        return cut(f"[{', '.join(shown(item, depth - 1) for item in value)}]")
    if kind is frozenset and depth and len(value) <= _MOST_ITEMS:
        return cut(f"frozenset({{{', '.join(shown(item, depth - 1) for item in value)}}})")
    if kind is DType:
        return value.label
    if issubclass(kind, np.dtype | Place):
        return value.name
    if issubclass(kind, Tensor):
        return f"a {kind.__name__} of {value._data.dtype}{list(value._data.shape)}"
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if kind is types.CodeType:
        return f"{value.co_qualname} ({os.path.basename(value.co_filename)}:{value.co_firstlineno})"
    if issubclass(kind, type) or kind in (types.FunctionType, types.BuiltinFunctionType):
        return value.__qualname__
    return value.__name__ if kind in (types.ModuleType, np.ufunc) else instance_of(kind)


def place(location: Location | None) -> str:
    return "no line" if location is None else f"{os.path.basename(location.file)}:{location.line}"


def places(locations: Iterable[Location]) -> str:
    """Such as `model.py:12,14 loss.py:3`."""
    lines: dict[str, dict[int, None]] = {}
    for location in locations:
        lines.setdefault(os.path.basename(location.file), {})[location.line] = None
    return " ".join(f"{file}:{','.join(map(str, sorted(numbers)))}" for file, numbers in lines.items())


def source_line(location: Location | None) -> str:
    return "" if location is None else linecache.getline(location.file, location.line).strip()


def aligned(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """A table as lines of text. `right` are the columns of numbers."""
    rows, right = [[printable(cell) for cell in row] for row in rows], set(right)
    widths = [min(max(map(len, column)), _MOST_CHARACTERS) for column in zip(*rows)]
    return [
        "  ".join(
            cell.rjust(width) if at in right else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]
