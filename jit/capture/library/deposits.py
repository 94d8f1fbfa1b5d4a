"""`backward()` inside a hook or a PyLayer's `backward`, as in recomputation, while a graph runs the outer pass.

The inner pass runs in Python, but the graph holds the `.grad` of the leaves that it reaches. So what it would add to
them is diverted (`runtime/once.py`), and the graph adds that, in order, when the outer pass has ended.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import summed
from oarlock.eager.core.tape import Edge, current
from oarlock.runtime import once


def _log() -> once.Log:
    assert once.thread.log is not None, "a graph with a backward pass is logged"
    return once.thread.log


def _edge(leaf: Tensor) -> Edge:
    assert leaf._edge is not None
    return current(leaf._edge)


def expect(leaves: Sequence[Tensor]) -> list[object]:
    _log().diverted = {_edge(leaf): [] for leaf in leaves}
    return []


def collect(leaves: Sequence[Tensor], grads: Sequence[object]) -> list[object]:
    """Each leaf's new gradient, and then whether anything was added to each. `grads` are those from before."""
    diverted, _log().diverted = _log().diverted, {}
    added = [diverted[_edge(leaf)] for leaf in leaves]
    totals = [
        functools.reduce(summed, [grad, *parts] if isinstance(grad, Tensor) else parts)
        if parts
        else leaf.detach()
        for leaf, grad, parts in zip(leaves, grads, added)
    ]
    return [*totals, *map(bool, added)]
