"""Keeps forward mode from losing a tangent in the user's code.

On the tape, a tangent is the gradient of a backward pass in its own cotangents. A hook or a `PyLayer` that computes
a gradient off the tape would look like a constant to that, and its share of the tangent would be zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from oarlock.runtime.ops.sources import full

from ..core.base import TensorBase
from ..core.tape import Edge, Time, current, tick
from .switches import no_grad

if TYPE_CHECKING:
    from ..tensor import Tensor


def to_be_transposed(grad: Tensor) -> None:
    """A hook that changes nothing. It marks the cotangents of a pass that forward mode will differentiate."""


def checked_callback(
    name: str,
    callback: Callable[[Mapping[int, Tensor]], Sequence[Tensor | None]],
    grads: Mapping[int, Tensor],
    wanted: Sequence[int],
) -> Sequence[Tensor | None]:
    """`callback(grads)`, under `create_graph`. Raises if forward mode cannot follow `grads` to a `wanted` result."""
    start, results = tick(), callback(grads)
    given = set(_behind(grads.values(), start))
    lost = [
        at
        for at, result in enumerate(results)
        if at in wanted and isinstance(result, TensorBase) and given.isdisjoint(_behind([result], start))
    ]
    if not lost or not any(
        to_be_transposed in (edge.hooks or {}).values() for edge in _behind(grads.values())
    ):
        return results
    # Plain zeros lose nothing, but forward mode's own cotangents are zeros too. Ones may cancel, and NaN be replaced.
    for value in (1, math.nan):
        with no_grad():
            probed = callback(
                {at: full.like(x, shape=x._dims, value=value, dtype=x.dtype) for at, x in grads.items()}
            )
        if any(at in lost and x is not None and (x != 0).any() for at, x in enumerate(probed)):
            raise RuntimeError(
                f"Forward mode has to differentiate {name}, which computes its gradient off the tape, as with "
                "NumPy, no_grad() or detach(). Write it in tensor ops, or use grad, vjp or jacrev."
            )
    return results


def _behind(tensors: Iterable[Tensor], start: Time | None = None) -> Iterator[Edge]:
    """The edges that their gradients reach, up to the first ones that are older than `start`."""
    seen: set[Edge] = set()
    pending = [x._current_edge() for x in tensors]
    while pending:
        if (edge := pending.pop()) is not None and (edge := current(edge)) not in seen:
            seen.add(edge)
            yield edge
            if start is None or edge.seq > start:
                pending += edge.inputs
