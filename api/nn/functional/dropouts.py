"""Dropout. A call that drops takes one draw from the generator, so a seed gives the same mask in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.core.generator import draw_bits
from oarlock.eager.core.mode import has_effects, in_training
from oarlock.eager.core.views import in_place
from oarlock.eager.functions.creation.arguments import as_number, as_tensor_argument
from oarlock.eager.functions.creation.random import unit_interval
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.runtime.dtypes import float32
from oarlock.runtime.ir.symbolic import Shape, convert, select
from oarlock.runtime.ops.arithmetic import keep_where, less_equal, where
from oarlock.runtime.ops.movement import copy

from .layouts import FORMATS, channels_last, in_dtype, require_rank, widened

_MODES = ("upscale_in_train", "downscale_in_infer")
_SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772


def _probability(name: str, p: Any) -> float:
    p = convert(as_number(name, p), float)
    if not (p >= 0) & (p <= 1):
        raise ValueError(f"{name}: p must lie between 0 and 1, not {p}")
    return p


def _survivors(shape: Shape, p: float) -> Tensor:
    return less_equal(scalar(p, float32), unit_interval(draw_bits(shape), float32))


def _mask_shape(x: Tensor, axis: Any) -> Shape:
    if axis is None:
        return x._dims
    axes = list(axis) if isinstance(axis, list | tuple) else [axis]
    if not all(isinstance(at, int) for at in axes):
        raise TypeError(f"dropout: axis must be an int or a list of ints, not {axis!r}")
    if not all(0 <= at < x.ndim for at in axes):
        raise ValueError(f"dropout: axis must lie in [0, {x.ndim}) for the shape {x.shape}, not {axis}")
    return tuple(size if at in axes else 1 for at, size in enumerate(x._dims))


@has_effects
@flexible
@fused
def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """Zeroes each element with probability `p`. With `axis`, the mask varies along those axes only.

    "upscale_in_train" divides the survivors by `1 - p`; "downscale_in_infer" multiplies by it in inference.
    """
    if mode not in _MODES:
        raise ValueError(f"dropout: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    shape, rate = _mask_shape(as_tensor_argument("dropout", x), axis), _probability("dropout", p)
    if rate == 0:
        return x
    if inplace:
        return in_place(dropout, "dropout", x, rate, axis, training, False, mode)
    if training:
        return in_training(lambda training: _dropped(x, rate, shape, training, mode))
    return _dropped(x, rate, shape, training, mode)


def _dropped(x: Tensor, rate: float, shape: Shape, training: bool, mode: str) -> Tensor:
    data, upscale = widened("dropout", x), mode == "upscale_in_train"
    if not training:
        return copy(x) if upscale else in_dtype(data * (1 - rate), x.dtype)
    if upscale:
        data = data * (1 / select(rate < 1, 1 - rate, 1.0))
    return in_dtype(keep_where(_survivors(shape, rate), data), x.dtype)


def _drop_channels(name: str, rank: int, x: Tensor, p: float, training: bool, data_format: str) -> Tensor:
    require_rank(name, x, rank, rank)
    axis = rank - 1 if channels_last(name, data_format, FORMATS[rank]) else 1
    return dropout(x, p, [0, axis], training)


@has_effects
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels of sequences: [batch, channels, length], or [channels, length]."""
    require_rank("dropout1d", input, 2, 3)
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


@has_effects
def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Drops whole channels of a batch of images."""
    return _drop_channels("dropout2d", 4, x, p, training, data_format)


@has_effects
def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Drops whole channels of a batch of volumes."""
    return _drop_channels("dropout3d", 5, x, p, training, data_format)


@has_effects
def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None) -> Tensor:
    """Dropout for SELU networks: it keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout("alpha_dropout", x, p, as_tensor_argument("alpha_dropout", x)._dims, training)


@has_effects
def feature_alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """`alpha_dropout` of whole channels, which lie on the second axis."""
    require_rank("feature_alpha_dropout", x, 2)
    return _alpha_dropout("feature_alpha_dropout", x, p, _mask_shape(x, [0, 1]), training)


def _alpha_dropout(name: str, x: Tensor, p: float, shape: Shape, training: bool) -> Tensor:
    data, rate = widened(name, x), _probability(name, p)

    def dropped() -> Tensor:
        scale = select(rate < 1, (1 - rate) * (1 + rate * _SELU_FLOOR**2), 1.0) ** -0.5
        floored = where(_survivors(shape, rate), data, scalar(_SELU_FLOOR, data.dtype))
        return in_dtype((floored - rate * _SELU_FLOOR) * scale, x.dtype)

    return in_training(lambda training: dropped() if training else copy(x)) if training else x
