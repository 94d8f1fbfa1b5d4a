"""Normalisation. The four kinds differ only in the axes that their statistics and their weights cover."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.core.mode import has_effects, in_training
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation import full
from oarlock.eager.functions.creation.arguments import as_size
from oarlock.eager.functions.math import where
from oarlock.eager.functions.structure import stack
from oarlock.eager.functions.structure.arguments import dims_of, flexible
from oarlock.runtime.ir.symbolic import Shape, convert, select
from oarlock.runtime.ops import collectives, movement
from oarlock.runtime.ops.arithmetic import sqrt
from oarlock.runtime.ops.moments import mean_to, spread, standardize

from .layouts import ANY_FORMAT, along, channels_last, in_dtype, require_rank, reshaped, widened

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "rms_norm"]


def _fitted(name: str, role: str, vector: Any, x: Tensor, shape: Shape) -> Any:
    """A weight, a bias or a stored statistic, checked and shaped to broadcast against `x`."""
    if vector is None:
        return None
    vector, size = widened(name, vector), math.prod(shape)
    if vector.ndim != 1 or vector._dims[0] != size:
        raise ValueError(f"{name}: {role} must have the shape [{size}], not {vector.shape}")
    if vector.dtype is not x.dtype:
        raise ValueError(f"{name}: {role} is {vector.dtype.label}, but the input is {x.dtype.label}")
    return vector if len(shape) == 1 else reshaped(vector, *shape)


def _moments(x: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    mean = mean_to(x, shape)
    return mean, spread(x, mean)


def _normalized(
    name: str,
    x: Tensor,
    moments: tuple[Tensor, Tensor],
    epsilon: float,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    channels: Shape = (),
) -> Tensor:
    """The weight joins the small scale, so that the data is swept once. `channels` is its shape."""
    weight, bias = _fitted(name, "weight", weight, x, channels), _fitted(name, "bias", bias, x, channels)
    scale = (scalar(1, x.dtype) if weight is None else weight) / sqrt(moments[1] + epsilon)
    return standardize(x, moments[0], scale, scalar(-0.0, x.dtype) if bias is None else bias)


def _stored(name: str, x: Tensor, mean: Any, variance: Any, shape: Shape) -> tuple[Tensor, Tensor]:
    """The running statistics as constants, which a later update leaves alone."""
    if mean is None or variance is None:
        raise ValueError(f"{name} needs running_mean and running_var when it uses stored statistics")
    with no_grad():
        mean = movement.copy(_fitted(name, "running_mean", mean, x, shape))
        return mean, movement.copy(_fitted(name, "running_var", variance, x, shape))


@autocasts("batch_norm", keeps=("running_mean", "running_var", "weight", "bias"))
@has_effects
@fused
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Normalises each channel over all other axes.

    With `use_global_stats`, which defaults to `not training`, the running statistics are used. Otherwise the
    batch's are, and the running ones move towards them in place; `momentum` is the share of the old value.
    """
    stored = not training if use_global_stats is None else use_global_stats
    given = x, running_mean, running_var, weight, bias, momentum, epsilon, data_format
    if training and use_global_stats is None and running_mean is not None:
        return in_training(lambda training: _batch_norm(*given, _own_moments if training else None))
    return _batch_norm(*given, None if stored else _own_moments)


@has_effects
def sync_batch_norm(x: Tensor, **settings: Any) -> Tensor:
    """`batch_norm` in training, over the batches of all ranks."""
    return in_training(
        lambda training: _batch_norm(x, **settings, measure=_pooled_moments if training else None)
    )


def _kept_share(data: Tensor, momentum: float) -> Any:
    """The share that the running statistics keep: all, if there is no data."""
    return select(math.prod(data._dims) > 0, convert(momentum, float), 1.0)


def _own_moments(data: Tensor, shape: Shape, momentum: float) -> tuple[tuple[Tensor, Tensor], Any]:
    return _moments(data, shape), _kept_share(data, momentum)


def _pooled_moments(data: Tensor, shape: Shape, momentum: float) -> tuple[tuple[Tensor, Tensor], Any]:
    """Pools each rank's mean and spread by its count, which cancels nothing and takes one collective."""
    count = full(shape, data._dims[0] * math.prod(data._dims[2:]), data.dtype, device=data.place)
    rows = collectives.all_gather(stack([*_moments(data, shape), count]))
    means, spreads, counts = rows[:, 0], rows[:, 1], rows[:, 2].detach()
    total = counts.sum(0)
    weights = counts / total.clip(min=1)
    mean = (weights * means).sum(0)
    variance = (weights * (spreads + (means - mean).square())).sum(0)
    keep = where(total.flatten() > 0, scalar(momentum, data.dtype), scalar(1, data.dtype))
    return (mean, variance), keep


def _batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    measure: Callable[..., tuple[tuple[Tensor, Tensor], Any]] | None,
) -> Tensor:
    require_rank("batch_norm", x, 2)
    last = channels_last("batch_norm", data_format, ANY_FORMAT)
    dims, data = x._dims, widened("batch_norm", x)
    if last:
        data = reshaped(data, math.prod(dims[:-1]), dims[-1])
    shape = along(1, data._dims[1], data.ndim)
    if measure is None:
        moments = _stored("batch_norm", data, running_mean, running_var, shape)
        out = _normalized("batch_norm", data, moments, epsilon, weight, bias, shape)
    else:
        moments, keep = measure(data, shape, convert(momentum, float))
        out = _normalized("batch_norm", data, moments, epsilon, weight, bias, shape)
        _track("batch_norm", running_mean, running_var, moments, keep)
    return in_dtype(reshaped(out, *dims) if last else out, x.dtype)


def _track(
    name: str,
    mean: Tensor | None,
    variance: Tensor | None,
    moments: tuple[Tensor, Tensor],
    keep: float | Tensor,
) -> None:
    flat = moments[0]._dims[1:2]
    with no_grad():
        updates = [
            (running, _fitted(name, role, running, seen, flat), movement.reshape(seen, shape=flat))
            for role, running, seen in zip(("running_mean", "running_var"), (mean, variance), moments)
            if running is not None
        ]
        for running, old, seen in updates:
            write(running, in_dtype(old * keep + seen * (1 - keep), running.dtype), name)


def _last_axes(name: str, x: Tensor, normalized_shape: int | Sequence[int]) -> int:
    """How many axes `normalized_shape` covers."""
    if isinstance(normalized_shape, int | np.integer):
        normalized_shape = [normalized_shape]
    if not isinstance(normalized_shape, list | tuple) or not normalized_shape:
        raise ValueError(f"{name}: normalized_shape must be an int or ints, not {normalized_shape!r}")
    count, dims = len(normalized_shape), dims_of(x, name)
    if count > len(dims) or any(a != b for a, b in zip(dims[-count:], normalized_shape)):
        raise ValueError(f"{name}: {x.shape} does not end in normalized_shape {list(normalized_shape)}")
    return count


@fused
def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-05,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Divides by the root mean square over the last axes. As in Paddle, it also gives each row's factor, flat."""
    data = widened("rms_norm", input)
    count = _last_axes("rms_norm", input, normalized_shape)
    factors = (data.square().mean(list(range(-count, 0)), keepdim=True) + eps).rsqrt()
    out = data * factors
    if weight is not None:
        if weight.shape != input.shape[-count:]:
            raise ValueError(
                f"rms_norm: weight must have the shape {input.shape[-count:]}, not {weight.shape}"
            )
        out = out * weight.astype(data.dtype)
    return in_dtype(out, input.dtype), movement.detach(factors).flatten()


@autocasts("layer_norm", keeps=("weight", "bias"))
@flexible
@fused
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Normalises over the last axes, which have `normalized_shape`. `weight` and `bias` are flat."""
    count = _last_axes("layer_norm", x, normalized_shape)
    data, dims = widened("layer_norm", x), x._dims
    row = (math.prod(dims[-count:]),)
    if count > 1:
        data = reshaped(data, *dims[:-count], *row)
    out = _normalized("layer_norm", data, _moments(data, (*dims[:-count], 1)), epsilon)
    if weight is not None:
        out = out * _fitted("layer_norm", "weight", weight, data, row)
    if bias is not None:
        out = out + _fitted("layer_norm", "bias", bias, data, row)
    return in_dtype(reshaped(out, *dims) if count > 1 else out, x.dtype)


@autocasts("group_norm", keeps=("weight", "bias"))
@fused
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalises each sample over each of `num_groups` groups of neighbouring channels."""
    require_rank("group_norm", x, 2)
    last = channels_last("group_norm", data_format, ANY_FORMAT)
    dims, groups = x._dims, as_size("group_norm", num_groups)
    channels = dims[-1 if last else 1]
    if groups < 1 or channels % groups != 0:
        raise ValueError(f"group_norm: the {channels} channels of {x.shape} do not make {groups} groups")
    # Each channel is summed by itself first, which suits either layout of the data in memory.
    size, ones = channels // groups, (1,) * (x.ndim - 2)
    data = reshaped(widened("group_norm", x), *((dims[0], math.prod(dims[1:-1]), channels) if last else dims))
    each = (1, channels) if last else (channels, *ones)

    def by_group(statistic: Tensor) -> Tensor:
        means = mean_to(reshaped(statistic, dims[0], groups, size), (dims[0], groups, 1))
        return reshaped(movement.expand(means, shape=(dims[0], groups, size)), dims[0], *each)

    mean = by_group(mean_to(data, (dims[0], *each)))
    out = _normalized(
        "group_norm", data, (mean, by_group(spread(data, mean))), epsilon, weight, bias, (1, *each)
    )
    return in_dtype(reshaped(out, *dims), x.dtype)


@autocasts("instance_norm", keeps=("running_mean", "running_var", "weight", "bias"))
@has_effects
@fused
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalises each channel of each sample; without `use_input_stats`, by the running statistics.

    With it, running statistics that are given move towards the mean of the samples' own, as in `batch_norm`.
    """
    require_rank("instance_norm", x, 2)
    axis = x.ndim - 1 if channels_last("instance_norm", data_format, ANY_FORMAT) else 1
    data = widened("instance_norm", x)
    each = along(axis, x._dims[axis], x.ndim)
    if use_input_stats:
        moments = _moments(data, (x._dims[0], *each[1:]))
    else:
        moments = _stored("instance_norm", data, running_mean, running_var, each)
    out = _normalized("instance_norm", data, moments, eps, weight, bias, each)
    if use_input_stats and (running_mean is not None or running_var is not None):
        mean, variance = (reshaped(mean_to(part, each), 1, x._dims[axis]) for part in moments)
        _track("instance_norm", running_mean, running_var, (mean, variance), _kept_share(data, momentum))
    return in_dtype(out, x.dtype)


@fused
def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square over `size` neighbouring channels."""
    require_rank("local_response_norm", x, 3)
    axis = x.ndim - 1 if channels_last("local_response_norm", data_format, ANY_FORMAT) else 1
    if size < 1:
        raise ValueError(f"local_response_norm: size must be positive, not {size}")
    data, dims = widened("local_response_norm", x), x._dims

    def channels_from(start: int) -> movement.Window:
        return tuple(movement.Span(start if at == axis else 0, n) for at, n in enumerate(dims))

    padded = tuple(n + size - 1 if at == axis else n for at, n in enumerate(dims))
    squares = movement.embed(data * data, shape=padded, window=channels_from(size // 2))
    total = movement.window(squares, window=channels_from(0))
    for start in range(1, size):
        total = total + movement.window(squares, window=channels_from(start))
    return in_dtype(data / (total * (alpha / size) + k) ** beta, x.dtype)
