"""Distances between all pairs of points. No framework has a fused form, so the differences are stored."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import distances, reductions
from oarlock.runtime.ops.reductions import Axes
from oarlock.runtime.ops.sources import iota

from .elementwise import choose
from .table import converts
from .target import Target


@converts(distances.gap_sum)
def _gap_sum(
    g: Target, out: TensorType, weight: Tensor, x: Tensor, y: Tensor, *, axes: Axes, p: float, order: int
) -> Tensor:
    gap, (factor, exponent, at_zero) = x - y, distances.power_derivative(p, order)
    term = abs(gap) ** exponent * factor
    term = choose(gap == 0, at_zero, choose(gap < 0, -term, term) if order % 2 else term)
    return reductions.sum(weight * term, axes=axes, keep=True)


@converts(distances.widest_gap)
def _widest_gap(g: Target, out: TensorType, x: Tensor, y: Tensor) -> Tensor:
    gap, axes = abs(x - y), (x.ndim - 2, x.ndim - 1)
    is_widest = (gap == reductions.max(gap, axes=axes, keep=True)) | g.is_nan(gap)
    features = choose(is_widest, iota.like(x, shape=(x._dims[-2], 1)), x._dims[-2])
    return reductions.min(features, axes=axes, keep=False)
