"""Appends a closed function to the graph that is being built, be that a capture's or a static program's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.runtime.ir.symbolic import Bool, Int, Sym

from ..transforms.cloning import SizeFixingCloner
from .closed import ClosedFunction, Write
from .entrances import Bypassing
from .structure import Either, filled


class InliningCloner(Bypassing, SizeFixingCloner):
    """Copies a closed function's nodes into another graph."""


class Destination(Protocol):
    """A graph that is being built, with its own account of tensors. Numbers are plain or symbolic."""

    def random_state(self) -> tuple[Sym, Int]:
        """The generator's key, and the number of its next draw."""

    def count_draws(self, count: Int) -> None: ...

    def append(self, function: ClosedFunction, params: list[object]) -> list[object]:
        """Copies the nodes. `params` and the results are tensors and numbers."""

    def write(self, write: Write, target: Tensor, new: Tensor, happened: Bool) -> None: ...

    def tie(self, function: ClosedFunction, params: list[object], results: list[object]) -> list[object]:
        """`results`, sharing memory as the function's aliases say."""

    def choose(self, tag: Sym, options: tuple[object, ...]) -> object:
        """What stands for `options[tag]`."""


def inline(
    function: ClosedFunction, into: Destination, inputs: Sequence[Tensor], weights: Sequence[Tensor] = ()
) -> Any:
    """Gives the function's outputs for these tensors, which are known to have the right types."""
    params = function.params(inputs, weights, into.random_state() if function.is_random else (0, 0))
    results = into.append(function, params)
    if function.is_random:
        into.count_draws(filled(function.draws, results))
    for write in function.writes:
        into.write(write, params[write.param], filled(write.value, results), filled(write.happened, results))
    results = into.tie(function, params, results)

    def output(leaf: object) -> object:
        if type(leaf) is not Either:
            return filled(leaf, results)
        tag, options = filled(leaf.tag, results), trees.map_leaves(output, leaf.options)
        return options[tag] if type(tag) is int else into.choose(tag, options)

    return trees.map_leaves(output, function.outputs)
