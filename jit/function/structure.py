"""The nesting of a call's arguments and results: tuples, lists and dicts around constants and `Slot`s."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

CONSTANTS = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Slot:
    """Stands for an input, or for a result of the graph: a tensor, a number, or a list of either."""

    index: int


@dataclass(frozen=True)
class Either:
    """A result whose form depends on the path taken: `options[tag]`."""

    tag: Slot
    options: tuple[Any, ...]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function(leaf)` for each leaf. Like Paddle, it visits a dict in the order of its sorted keys."""
    if isinstance(tree, dict):
        found = {key: mapped(function, tree[key]) for key in sorted(tree, key=_sort_key)}
        return {key: found[key] for key in tree}
    if isinstance(tree, list | tuple):
        items = [mapped(function, item) for item in tree]
        if isinstance(tree, list):
            return items
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return function(tree)


def _sort_key(key: Any) -> tuple[str, Any]:
    return type(key).__name__, key if type(key) in (int, str) else repr(key)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def dicts(tree: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(tree, dict):
        yield tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list | tuple) else ():
        yield from dicts(item)


def filled(tree: Any, value_of: Callable[[int], Any]) -> Any:
    def fill(leaf: Any) -> Any:
        if type(leaf) is Either:
            return filled(leaf.options[value_of(leaf.tag.index)], value_of)
        return value_of(leaf.index) if type(leaf) is Slot else leaf

    return mapped(fill, tree)
