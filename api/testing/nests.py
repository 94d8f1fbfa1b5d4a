"""The tensors and other values inside the arguments and results of a function under test."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.eager import Tensor


def _fields(item: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    return vars(item) if type(item) is types.SimpleNamespace else {}


def leaves(title: str, item: Any) -> Iterator[tuple[str, Any]]:
    """Each value that has no parts, with the way to it from `title`."""
    if isinstance(item, dict | list | tuple | deque) and item:
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            yield from leaves(f"{title}[{key!r}]", part)
    elif fields := _fields(item):
        for name, part in fields.items():
            yield from leaves(f"{title}.{name}", part)
    else:
        yield title, item


def with_tensors(function: Callable[[Tensor], Tensor], item: Any) -> Any:
    """`item` with `function` of each tensor in its place. Only the parts that hold a tensor are copied."""
    if isinstance(item, Tensor):
        return function(item)
    if not any(isinstance(leaf, Tensor) for _, leaf in leaves("", item)):
        return item
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [with_tensors(function, part) for part in item])
    made = copy.copy(item)
    if isinstance(item, dict | list | deque):
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            made[key] = with_tensors(function, part)
    else:
        for name, part in _fields(item).items():
            object.__setattr__(made, name, with_tensors(function, part))
    return made
