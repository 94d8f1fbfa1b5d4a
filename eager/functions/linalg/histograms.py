"""Counts of values in bins. A bin holds its lower edge, and the last one its upper edge too. NaN is in none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import bool_, float32, float64, int64
from oarlock.runtime.ir.symbolic import Number, Size, convert, require, select
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import indexed, reductions
from oarlock.runtime.ops.sources import full

from ...core.dispatch import apply, scalar
from .. import math as maths
from ..creation.arguments import as_number
from ..creation.from_data import to_tensor
from ..creation.ranges import linspace
from ..math.reduction import widened
from ..operands import converted, ensure, ensure_shape
from ..structure.arguments import dims_of, integer, tensor, type_of
from ..structure.ordering import searchsorted
from ..structure.patterns import diff
from ..structure.shapes import reshaped

if TYPE_CHECKING:
    from ...tensor import Tensor


def _values(x: Tensor, name: str) -> Tensor:
    if tensor(x, name).dtype.is_complex:
        raise TypeError(f"{name} takes real tensors, not {type_of(x)}")
    return widened(x.detach()) if x.dtype.is_floating_point else converted(x, float64)


def _bin_count(bins: object, name: str) -> Size:
    count = integer(bins, name)
    require(count > 0, lambda: ValueError(f"{name}: the number of bins must be positive"), standalone=True)
    return count


def _extent(values: Tensor, name: str) -> tuple[Number, Number]:
    """The least and the greatest value that is not NaN, or two zeros if there is none."""
    lowest, highest = (
        apply(
            reductions.supremum,
            maths.masked_fill(side, values != values, -math.inf),
            axes=(0, values.ndim),
            keep=False,
        )._number(name)
        for side in (-values, values)
    )
    has_any = -lowest <= highest
    return select(has_any, -lowest, 0.0), select(has_any, highest, 0.0)


def _require_range(low: Number, high: Number, name: str) -> None:
    error = lambda: ValueError(f"{name}: the range must be finite and ascending, not from {low} to {high}")
    require((low <= high) & (high - low < math.inf), error, standalone=True)


def _range(
    values: Tensor, low: float, high: float, margin: float, name: str, only_zeros: bool
) -> tuple[Number, Number]:
    """Equal bounds stand for those of the values; with `only_zeros`, only if both are 0.

    A range of no width grows by `margin` at each end.
    """
    first, last = (convert(as_number(name, bound), float) for bound in (low, high))
    if (first == last) & ((first == 0) | (not only_zeros)):
        first, last = _extent(values, name)
    _require_range(first, last, name)
    extra = select(first == last, margin, 0.0)
    return first - extra, last + extra


def _totals(places: Tensor, is_inside: Tensor, count: Size, weights: Tensor | None, name: str) -> Tensor:
    """How many of `places` name each bin, as int64; or the sum of their weights, as float64."""
    shape = places._dims
    given = apply(full, shape=shape, value=1, dtype=int64) if weights is None else weights
    error = lambda: ValueError(
        f"{name}: the weights {type_of(given)} must have the shape {shape_text(shape)}"
    )
    ensure_shape(dims_of(given, name), shape, error)
    weights = given if weights is None else converted(given, float64)
    bins = apply(full, shape=(count + 1,), value=0, dtype=weights.dtype)  # the last takes what lies outside
    totals = apply(indexed.put, bins, maths.where(is_inside, places, count), weights, axis=0, add=True)
    return totals[:count].clone()


def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """How many elements lie in each of `bins` equal bins from `min` to `max`, which by default span the elements.

    The counts are int64. With a `weight` for each element, or as a `density` whose integral is 1, they are float32.
    """
    values, count = _values(input, "histogram"), _bin_count(bins, "histogram")
    low, high = (scalar(bound, values.dtype) for bound in _range(values, min, max, 1.0, "histogram", False))
    # Rounded as in Paddle, so that a value at an edge goes into the same bin. A power of two prevents overflow.
    shrink = maths.where(high - low < 2.0**64, scalar(1, values.dtype), 2.0**-64)
    width = high * shrink - low * shrink
    places = maths.clip(converted((values * shrink - low * shrink) * count / width, int64), 0, count - 1)
    totals = _totals(places, (values >= low) & (values <= high), count, weight, "histogram")
    if density:
        totals = converted(totals, float64)
        totals = totals / maths.sum(totals) * count / (converted(high, float64) - converted(low, float64))
    return converted(totals, float32) if density or weight is not None else totals


def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """The `bins + 1` edges of equal bins from `min` to `max`, which by default span the elements."""
    label = "histogram_bin_edges"
    return linspace(*_range(_values(input, label), min, max, 0.5, label, True), _bin_count(bins, label) + 1)


def _edges(values: Tensor, bins: int | Tensor, is_listed: bool, bounds: Sequence[float]) -> Tensor:
    if is_listed:
        edges = to_tensor(bins, values.dtype)
        require(
            edges.ndim == 1, lambda: ValueError(f"histogramdd: edges must be a vector, not {type_of(edges)}")
        )
        _bin_count(edges._dims[0] - 1, "histogramdd")
        ensure(diff(edges) >= 0, "histogramdd: the edges must be in ascending order")
        return edges
    low, high = bounds or _extent(values, "histogramdd")
    _require_range(low, high, "histogramdd")
    return linspace(low, high, _bin_count(bins, "histogramdd") + 1, values.dtype)


def histogramdd(
    x: Tensor,
    bins: int | list[int] | tuple[Tensor, ...] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """A histogram of the points along the last axis of `x`, and the edges on each of its axes.

    `bins` is a number, a list of numbers, or a tuple of edges. `ranges` has the two bounds of each axis in turn.
    """
    dims = dims_of(x, "histogramdd")
    if len(dims) < 2 or not x.dtype.is_floating_point:
        raise ValueError(f"histogramdd takes floating-point points in at least two axes, not {type_of(x)}")
    columns = _values(x, "histogramdd").unbind(-1)
    each = bins if isinstance(bins, list | tuple) else [bins] * len(columns)
    if not columns or len(each) != len(columns) or (ranges is not None and len(ranges) != 2 * len(columns)):
        raise ValueError(f"histogramdd: the bins or the ranges do not fit the last axis of {type_of(x)}")
    bounds = [as_number("histogramdd", bound) for bound in (() if ranges is None else ranges)]
    edges = [
        _edges(column, each[at], isinstance(bins, tuple), bounds[2 * at : 2 * at + 2])
        for at, column in enumerate(columns)
    ]
    shape = tuple(marks._dims[0] - 1 for marks in edges)
    places, is_inside = scalar(0, int64), scalar(True, bool_)
    for column, marks, count in zip(columns, edges, shape):
        places = places * count + maths.clip(searchsorted(marks, column, right=True) - 1, 0, count - 1)
        is_inside = is_inside & (column >= marks[0]) & (column <= marks[-1])
    totals = reshaped(
        converted(_totals(places, is_inside, math.prod(shape), weights, "histogramdd"), float64), shape
    )
    if density:
        totals = totals / maths.sum(totals)
        for at, marks in enumerate(edges):
            totals = totals / reshaped(diff(marks), (shape[at], *[1] * (len(shape) - at - 1)))
    return maths.cast(totals, x.dtype), [converted(marks, x.dtype) for marks in edges]
