"""Tensors that have no device of their own yet. None exists until a GPU is asked for.

An op runs where its operands are. Library code also makes tensors out of nothing (numbers, positions, random
bits) without saying where. Those, and what is computed from them alone, are *unplaced*: they are on the default
device, and are made again on another when an op needs them there. `Builder` does the same in a graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.devices import Place
from oarlock.runtime.ops.op import Op

if TYPE_CHECKING:
    from ..tensor import Tensor

MOST_DEPTH = 100  # a tensor with a longer chain of ops behind it counts as placed


class Recipe:
    """How to make an unplaced tensor again: an op, and the recipes of its operands."""

    __slots__ = ("op", "parts", "attrs", "depth", "numbers")

    def __init__(self, op: Op, parts: Sequence[Recipe], attrs: dict[str, Any]) -> None:
        self.op, self.parts, self.attrs = op, parts, attrs
        self.depth: int = 1 + max([part.depth for part in parts]) if parts else 1
        self.numbers: dict[Place, Tensor] = {}  # 0-d results are kept, since a number is used many times


def recipe_of(x: Tensor) -> Recipe | None:
    """None if `x` is placed. A tensor becomes placed once it is given other values or needs a gradient."""
    if x._recipe is None or x._edge is not None or (x._storage is not None and x._storage.written):
        return None
    recipe, data = x._recipe
    return recipe if data is x._data else None
