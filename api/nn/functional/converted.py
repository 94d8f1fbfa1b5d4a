"""The functions that loop in Python or call the user's code, which capture therefore has to convert."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import arange
from oarlock.eager.functions.math import minimum
from oarlock.eager.functions.structure import stack, take_along_axis
from oarlock.runtime.roles import Role

from .activation import relu
from .loss import reduced
from .vectors import at_most, pairwise_distance

__role__ = Role.CONVERTED


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own, which must not be negative."""
    what = "triplet_margin_with_distance_loss"
    if margin < 0:
        raise ValueError(f"{what}: margin cannot be negative, but is {margin}")
    if not input.shape == positive.shape == negative.shape:
        raise ValueError(f"{what}: the shapes {input.shape}, {positive.shape} and {negative.shape} differ")
    measure = pairwise_distance if distance_function is None else distance_function
    near, far = measure(input, positive), measure(input, negative)
    if swap:
        far = minimum(far, measure(positive, negative))
    near, far = [at_most(f"{what}: distances", distance, math.inf) for distance in (near, far)]
    return reduced(what, relu(near - far + margin), reduction)


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequences of a beam search, from each step's tokens and the beams that they continue.

    All three have the shape [time, batch, beam].
    """
    if ids.ndim != 3 or ids.shape != parents.shape:
        raise ValueError(f"gather_tree takes two of [time, batch, beam], not {ids.shape} and {parents.shape}")
    count, _, width = ids.shape
    if count == 0:
        return ids.clone()
    beams, steps = arange(width, dtype=parents.dtype).expand_as(parents[0]), []
    for back in range(count):
        beams = at_most("gather_tree: parents", beams, width - 1)
        steps.append(take_along_axis(ids[count - 1 - back], beams, 1, broadcast=False))
        beams = take_along_axis(parents[count - 1 - back], beams, 1, broadcast=False)
    return stack(steps).flip(0)
