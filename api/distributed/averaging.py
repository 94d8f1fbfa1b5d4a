"""Averages a model's gradients over the ranks, at the end of each `backward()` that reaches the model.

Capture converts this code like the user's. Where a gradient is known to exist, no branch is left of it.
"""

from __future__ import annotations

import math
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_autocast, no_grad
from oarlock.eager.core.tape import Finisher
from oarlock.eager.functions.creation import to_tensor
from oarlock.runtime.ops import collectives, movement

Bucket = list[tuple[str, Tensor]]


def in_buckets(named: Bucket, first_limit: float, limit: float) -> list[Bucket]:
    """Groups tensors of one dtype. A bucket is closed once it has its limit in bytes."""
    buckets: list[Bucket] = []
    filling: dict[Any, tuple[Bucket, float]] = {}
    for name, tensor in named:
        bucket, room = filling.get(tensor.dtype, ([], first_limit))
        if not bucket:
            buckets.append(bucket)
        bucket.append((name, tensor))
        room -= math.prod(tensor.shape) * tensor.element_size()
        filling[tensor.dtype] = (bucket, room) if room > 0 else ([], limit)
    return buckets


def _packed(bucket: Bucket) -> Tensor:
    """The gradients end to end, with zeros for an absent one, and then a 1 for each that is present."""
    parts, flags = [], []
    for _, parameter in bucket:
        grad, size = parameter.grad, math.prod(parameter.shape)
        if grad is None:
            part, flag = parameter.new_zeros([size]), 0.0
        else:
            part, flag = movement.reshape(grad, shape=(size,)), 1.0
        parts.append(part)
        flags.append(flag)
    return movement.concat(*parts, to_tensor(flags, parts[0].dtype, parts[0].place), axis=0)


def _unpack(bucket: Bucket, mean: Tensor, allows_unused: bool) -> None:
    """A gradient that no rank has stays absent, as it would in one process."""
    start = 0
    for at, (name, parameter) in enumerate(bucket):
        size = math.prod(parameter.shape)
        part = movement.window(mean, window=(movement.Span(start, size),))
        part = movement.reshape(part, shape=tuple(parameter.shape))
        start += size
        if parameter.grad is not None:
            parameter.grad = part
        elif mean[at - len(bucket)] != 0:
            if not allows_unused:
                raise RuntimeError(
                    f"The parameter {name!r} has a gradient on another rank, but none on this one. "
                    "If ranks may use different parameters, give DataParallel find_unused_parameters=True."
                )
            parameter.grad = part


def average_gradients(parameters: Bucket, limits: tuple[float, float], allows_unused: bool) -> None:
    """`limits` are the bytes in the first bucket and in each other."""
    trained = [(name, parameter) for name, parameter in parameters if not parameter.stop_gradient]
    buckets = in_buckets(trained, *limits)
    # Three loops, so that a graph has all collectives between two native stretches.
    with no_grad(), no_autocast():
        packs = [_packed(bucket) for bucket in buckets]
        means = [collectives.all_sum(pack, average=True) for pack in packs]
        for bucket, mean in zip(buckets, means):
            _unpack(bucket, mean, allows_unused)


class Averaging(Finisher):
    """It averages `.grad` itself, so what earlier passes have gathered on each rank is included."""

    def __init__(self, parameters: Bucket, limits: tuple[float, float], allows_unused: bool) -> None:
        super().__init__([parameter for _, parameter in parameters])
        self.parameters, self.limits, self.allows_unused = parameters, limits, allows_unused
        self.is_paused = False  # inside `no_sync`
        self.was_paused = False  # during the latest forward pass

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copies of the parameters are averaged only if they came with a copy of the `DataParallel`."""
        vars(self).update(state)
        super().__init__([parameter for _, parameter in self.parameters])

    def finish(self) -> None:
        if not (self.is_paused or self.was_paused):
            average_gradients(self.parameters, self.limits, self.allows_unused)
