"""Walks trees: values nested in lists, tuples and dicts. Whatever is not such a container is a leaf.

`into` names the classes that count as containers, for callers that enter fewer or more.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from oarlock.runtime.roles import Role

from .base import TensorBase

if TYPE_CHECKING:
    from ..tensor import Tensor

# Layers walk lists that only a graph knows, with functions that capture has to convert.
__role__ = Role.CONVERTED


class _DataclassCheck(type):
    def __instancecheck__(cls, value: object) -> bool:
        return dataclasses.is_dataclass(value) and not isinstance(value, type)


class Dataclass(metaclass=_DataclassCheck):
    """Stands for every dataclass in `into`."""


SEQUENCES = (list, tuple)
CONTAINERS = (list, tuple, dict)
CONTAINERS_AND_RECORDS = (list, tuple, dict, deque, SimpleNamespace, Dataclass)


class TreeMismatch(ValueError):
    """Two trees that should be nested alike are not. `first` and `other` are the parts that differ."""

    def __init__(self, first: object, other: object) -> None:
        super().__init__(first, other)
        self.first, self.other = first, other

    def __str__(self) -> str:
        return f"two values differ in structure: {self.first!r} and {self.other!r}"


def children(container: object) -> list[tuple[Any, Any]]:
    """Each child with its key, its position or the name of its field."""
    if isinstance(container, dict):
        return list(container.items())
    if isinstance(container, list | tuple | deque):
        return list(enumerate(container))
    if dataclasses.is_dataclass(container):
        return [(field.name, getattr(container, field.name)) for field in dataclasses.fields(container)]
    return list(vars(container).items())


def leaves(tree: object, into: tuple[type, ...] = CONTAINERS, sort_keys: bool = False) -> list[Any]:
    """From left to right. With `sort_keys`, a dict is read in the order of its sorted keys, as Paddle does."""
    if not isinstance(tree, into):
        return [tree]
    parts: Sequence[object]
    if sort_keys and isinstance(tree, dict):
        parts = [tree[key] for key in sorted(tree, key=_sort_key)]
    elif isinstance(tree, list | tuple):
        parts = tree
    else:
        parts = [child for _, child in children(tree)]
    return [leaf for part in parts for leaf in leaves(part, into, sort_keys)]


def _sort_key(key: object) -> tuple[str, object]:
    return type(key).__name__, key if type(key) in (int, str) else repr(key)


def leaves_with_paths(tree: object, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf and each empty container, after the expression that leads to it from `path`. It enters records too."""
    parts = children(tree) if isinstance(tree, CONTAINERS_AND_RECORDS) else []
    if not parts:
        yield path, tree
    for key, child in parts:
        step = f"[{key!r}]" if isinstance(tree, dict | list | tuple | deque) else f".{key}"
        yield from leaves_with_paths(child, path + step)


def map_leaves(function: Callable[..., object], tree: object, *others: Any, sort_keys: bool = False) -> Any:
    """A tree like `tree`, with `function` of each leaf and of the leaves in the same place in `others`.

    A sequence keeps its class, and any dict becomes a plain one. `sort_keys` changes only the order of the calls.
    """
    for other in others:
        if not _match(tree, other):
            raise TreeMismatch(tree, other)
    if isinstance(tree, dict):
        found = {
            key: map_leaves(function, tree[key], *[other[key] for other in others], sort_keys=sort_keys)
            for key in (sorted(tree, key=_sort_key) if sort_keys else tree)
        }
        return {key: found[key] for key in tree}
    if isinstance(tree, list | tuple):
        parts = [map_leaves(function, *group, sort_keys=sort_keys) for group in zip(tree, *others)]
        return sequence_like(tree, parts)
    return function(tree, *others)


def _match(first: object, other: object) -> bool:
    """Whether the two are alike at the top. A list matches a tuple."""
    if isinstance(first, dict):
        return isinstance(other, dict) and len(first) == len(other) and all(key in other for key in first)
    if isinstance(first, list | tuple):
        return isinstance(other, list | tuple) and len(first) == len(other)
    return not isinstance(other, CONTAINERS)


def sequence_like(model: Sequence[object], parts: Sequence[object]) -> Sequence[object]:
    """`parts` in a sequence of the class of `model`, which may be a named tuple."""
    kind: Callable[..., Sequence[object]] = type(model)
    return kind(*parts) if hasattr(model, "_fields") else kind(parts)


def tensors_in(tree: object, into: tuple[type, ...] = SEQUENCES) -> list[Tensor]:
    """By default this does not look into dicts, as `PyLayer` does not."""
    found: list[Any] = [leaf for leaf in leaves(tree, into) if isinstance(leaf, TensorBase)]
    return found


def map_tensors(function: Callable[[Tensor], object], tree: Any, into: tuple[type, ...] = SEQUENCES) -> Any:
    """`tree` with `function` of each tensor in its place.

    Only the containers that hold a tensor are copied, and each keeps its class.
    """
    if not tensors_in(tree, into):
        return tree
    if not isinstance(tree, into):
        return function(tree)
    parts = [(key, map_tensors(function, child, into)) for key, child in children(tree)]
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [part for _, part in parts])
    made = copy.copy(tree)
    for key, part in parts:
        if isinstance(made, dict | list | deque):
            made[key] = part
        else:
            object.__setattr__(made, key, part)  # a dataclass may be frozen
    return made
