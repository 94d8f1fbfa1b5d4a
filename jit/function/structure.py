"""The nesting of a call's arguments and results: tuples, lists and dicts around constants and `Slot`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.eager.core import trees

CONSTANTS = (type(None), bool, int, float, str)


@dataclass(frozen=True)
class Slot:
    """Stands for an input, or for a result of the graph: a tensor, a number, or a list of either."""

    index: int


@dataclass(frozen=True)
class Either:
    """A result whose form depends on the path taken: `options[tag]`."""

    tag: Slot
    options: tuple[object, ...]


def leaves(tree: object) -> list[object]:
    """In Paddle's order, which reads a dict by its sorted keys."""
    return trees.leaves(tree, sort_keys=True)


def filled(tree: object, values: Sequence[Any]) -> Any:
    """`tree` with `values[slot.index]` for each `Slot`, and the option taken for each `Either`."""
    if type(tree) is Slot:
        return values[tree.index]
    if type(tree) is Either:
        return filled(tree.options[values[tree.tag.index]], values)
    if type(tree) is list:
        return [values[item.index] if type(item) is Slot else filled(item, values) for item in tree]
    if isinstance(tree, trees.CONTAINERS):
        return trees.map_leaves(lambda leaf: filled(leaf, values), tree)
    return tree
