"""All of a model's parameters as one vector."""

from __future__ import annotations

import math
from collections.abc import Iterable

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.functions.structure import concat


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """A copy of the values, end to end. As in Paddle, it is a new leaf that needs a gradient."""
    with no_grad():
        vector = concat([parameter.flatten() for parameter in parameters])
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:
    """Copies the first elements of `vec` into the parameters, in order."""
    targets = list(parameters)
    sizes = [math.prod(target.shape) for target in targets]
    if vec.ndim != 1 or vec.shape[0] < sum(sizes):
        raise ValueError(f"vector_to_parameters needs a vector of {sum(sizes)} elements, not {vec.shape}")
    start = 0
    with no_grad():
        for target, size in zip(targets, sizes):
            target[...] = vec[start : start + size].reshape(target.shape)
            start += size
