"""Sorting, and what follows from an order. Ties keep their order, and NaN is the greatest value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from oarlock.runtime.dtypes import bool_, float32, float64, int32, int64
from oarlock.runtime.ir.symbolic import Number, Shape, Size, convert, least, require
from oarlock.runtime.ops import arithmetic, movement, reductions, searching
from oarlock.runtime.ops.movement import Span
from oarlock.runtime.ops.sources import iota

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ...core.fusing import fused
from ..operands import converted
from .arguments import Integers, axis_of, dims_of, distinct_axes, flexible, integer, into, tensor, type_of
from .gathering import pick_along
from .joining import stack
from .shapes import permuted, replaced, reshaped, result_shaped
from .windows import along

if TYPE_CHECKING:
    from ...tensor import Tensor

Shares: TypeAlias = "float | Sequence[float] | Tensor"
_MOST_SELECTIONS = 4  # for more quantiles, one sort is quicker


class TopK(NamedTuple):
    """The values that `topk` picked, and their positions."""

    values: Tensor
    indices: Tensor


def _with_axis(x: Tensor, axis: Any, name: str) -> tuple[Tensor, int]:
    """`x` with at least one axis, and the axis counted from the front."""
    x = reshaped(x, dims_of(x, name) or (1,))
    return x, axis_of(-1 if axis is None else axis, x.ndim, name)


def _order(x: Tensor, axis: Any, descending: bool, name: str) -> tuple[Tensor, Tensor, int]:
    """What `_with_axis` gives, and between the two the positions that sort `x`."""
    x, axis = _with_axis(x, axis, name)
    return x, apply(searching.argsort, x, axis=axis, descending=bool(descending)), axis


def _selected(x: Tensor, axis: int, first: Size, count: Size, descending: bool = False) -> Tensor:
    """The positions of `count` ranks from `first`."""
    return apply(searching.argsort_part, x, axis=axis, descending=bool(descending), first=first, count=count)


def _with_positions(
    x: Tensor, positions: Tensor, axis: int, shape: Shape, name: str
) -> tuple[Tensor, Tensor]:
    values = pick_along(x, positions, axis, False, name)
    return result_shaped(values, shape), result_shaped(apply(movement.copy, positions), shape)


@flexible
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The positions that sort `x` along `axis`. The order is stable even if that is not asked for."""
    return result_shaped(_order(x, axis, descending, "argsort")[1], x._dims)


@flexible
@fused
def sort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: str | None = None
) -> Tensor:
    """The values of `x` in order along `axis`. The order is stable even if that is not asked for."""
    return result_shaped(pick_along(*_order(x, axis, descending, "sort"), False, "sort"), x._dims)


def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sort` along the first axis."""
    return into(out, sort(input, 0), "msort")


def _checked_count(k: Any, x: Tensor, axis: int, name: str, lowest: int) -> Any:
    count = integer(k, name)
    error = lambda: ValueError(
        f"{name}: k={count} is not between {lowest} and the size of axis {axis} of {type_of(x)}"
    )
    require((count >= lowest) & (count <= x._dims[axis]), error, standalone=True)
    return count


@flexible
@fused
def topk(
    x: Tensor,
    k: Any,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> TopK:
    """The `k` greatest or least elements along `axis`, in order even if that is not asked for."""
    whole, axis = _with_axis(x, axis, "topk")
    positions = _selected(whole, axis, 0, _checked_count(k, whole, axis, "topk", 0), largest)
    shape = positions._dims if x.ndim or positions._dims[0] == 0 else ()
    return TopK(*_with_positions(whole, positions, axis, shape, "topk"))


def _reduced(x: Tensor, axis: int, keepdim: bool) -> Shape:
    if not x.ndim:
        return ()
    return replaced(x._dims, axis, 1) if keepdim else replaced(x._dims, axis)


@flexible
def kthvalue(
    x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The `k`-th least element along `axis`, counting from 1, and its position."""
    whole, axis = _with_axis(x, axis, "kthvalue")
    positions = _selected(whole, axis, _checked_count(k, whole, axis, "kthvalue", 1) - 1, 1)
    return _with_positions(whole, positions, axis, _reduced(x, axis, keepdim), "kthvalue")


def merged_lines(x: Tensor, axis: Integers | None, keepdim: bool, name: str) -> tuple[Tensor, Shape]:
    """`x` with the axes to reduce merged into a last one, which is not empty, and the shape of the reduction."""
    dims = dims_of(x, name)
    axes = range(len(dims)) if axis is None else distinct_axes(axis, len(dims) or 1, name)[: len(dims)]
    kept = [at for at in range(len(dims)) if at not in axes]
    count = math.prod(dims[at] for at in axes)
    require(count > 0, lambda: ValueError(f"{name}: {type_of(x)} has no elements"), standalone=True)
    shape = tuple(1 if at in axes else dims[at] for at in range(len(dims)) if keepdim or at in kept)
    return reshaped(permuted(x, (*kept, *axes)), (*[dims[at] for at in kept], count)), shape


class _Ranked:
    """The `merged_lines` of `x`, which can be read by rank."""

    def __init__(
        self, x: Tensor, axis: Integers | None, keepdim: bool, name: str, sorts: bool = False
    ) -> None:
        lines, self.shape = merged_lines(x, axis, keepdim, name)
        self.lines, self.axis, self.count = lines, lines.ndim - 1, lines._dims[-1]
        self.order = _order(lines, -1, False, name)[1] if sorts else None
        is_number, end = apply(arithmetic.equal, lines, lines), scalar(self.count, int64)
        nans = apply(arithmetic.where, is_number, end, apply(iota, shape=(self.count,)))
        self.first_nan = apply(reductions.min, nans, axes=(self.axis, self.axis + 1), keep=True)
        self.has_nan = apply(arithmetic.less, self.first_nan, end)

    def _positions(self, first: Size, count: Size) -> Tensor:
        if self.order is None:
            return _selected(self.lines, self.axis, first, count)
        return along(self.order, self.axis, Span(first, count))

    def _picked(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        positions = apply(arithmetic.where, self.has_nan, self.first_nan, positions)
        return _with_positions(self.lines, positions, self.axis, self.shape, "median")

    def at(self, rank: Size) -> tuple[Tensor, Tensor]:
        """The element of that rank in each line, or its first NaN if it has one, and the position."""
        return self._picked(self._positions(rank, 1))

    def between(self, low: Any, high: Any, weight: Any) -> Tensor:
        """The point that lies the share `weight` of the way between the elements of two ranks, at most 1 apart."""
        dtype, count = float64 if self.lines.dtype is float64 else float32, least(self.count, 2)
        first = least(low, self.count - count)
        pair = self._positions(first, count)
        ends = [along(pair, self.axis, Span(rank - first, 1)) for rank in (low, high)]
        a, b = (converted(self._picked(end)[0], dtype) for end in ends)
        mix = a * scalar(1.0 - weight, dtype) + b * scalar(weight, dtype)
        return apply(arithmetic.where, scalar(low == high, bool_), a, mix)


@flexible
@fused
def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any:
    """The middle value. Of two, `mode` takes the mean ("avg") or the lesser ("min").

    With "min" and an `axis`, the positions are returned too.
    """
    if mode not in ("avg", "min"):
        raise ValueError(f"median: mode must be 'avg' or 'min', not {mode!r}")
    ranked = _Ranked(x, None if axis is None else integer(axis, "median"), keepdim, "median")
    low = (ranked.count - 1) // 2
    if mode == "avg":
        return ranked.between(low, ranked.count // 2, 0.5)
    return ranked.at(low)[0] if axis is None else ranked.at(low)


_INTERPOLATIONS: dict[str, Any] = {
    "linear": lambda rank: (math.floor(rank), math.ceil(rank), rank - math.floor(rank)),
    "midpoint": lambda rank: (math.floor(rank), math.ceil(rank), 0.5),
    "lower": lambda rank: (math.floor(rank), math.floor(rank), 0.0),
    "higher": lambda rank: (math.ceil(rank), math.ceil(rank), 0.0),
    "nearest": lambda rank: (round(rank), round(rank), 0.0),
}


def quantile_shares(q: Any, interpolation: str, name: str) -> list[Number]:
    """Checks the arguments of a quantile, and gives `q` as a list."""
    if interpolation not in _INTERPOLATIONS:
        choices = ", ".join(_INTERPOLATIONS)
        raise ValueError(f"{name}: interpolation must be one of {choices}, not {interpolation!r}")
    given = list(q) if isinstance(q, list | tuple) or getattr(q, "ndim", 0) > 0 else [q]
    shares = [
        share._number(name) if isinstance(share, TensorBase) else convert(share, float) for share in given
    ]
    # Not `q` itself: a graph cannot turn a tensor into text.
    error = lambda: ValueError(f"{name}: q must lie between 0 and 1, not {', '.join(map(str, shares))}")
    for share in shares:
        require((share >= 0) & (share <= 1), error, standalone=True)
    return shares


@flexible
def quantile(
    x: Tensor,
    q: Shares,
    axis: Integers | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor:
    """The value below which the share `q` of the elements lies. Several shares add a first axis."""
    shares = quantile_shares(q, interpolation, "quantile")
    ranked = _Ranked(x, axis, keepdim, "quantile", sorts=len(shares) > _MOST_SELECTIONS)
    results = [
        ranked.between(*_INTERPOLATIONS[interpolation](share * (ranked.count - 1))) for share in shares
    ]
    return results[0] if len(results) == 1 else stack(results)


@flexible
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sorted last axis: before its equals, or with `right` after them.

    `sorter` holds the positions that sort the sequence, if it is not in order.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ValueError(f"searchsorted: side={side!r} with right={right} is not valid")
    rows, values = tensor(sorted_sequence, "searchsorted"), tensor(values, "searchsorted")
    if sorter is not None:
        rows = pick_along(rows, sorter, -1, False, "searchsorted")
    if rows.dtype is not values.dtype:
        wide = float64 if rows.dtype.differentiable or values.dtype.differentiable else int64
        rows, values = converted(rows, wide), converted(values, wide)
    found = apply(searching.searchsorted, rows, values, right=bool(right) or side == "right")
    return converted(found, int32) if out_int32 else found


@flexible
def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False, name: str | None = None
) -> Tensor:
    """For each element of `x`, the number of its bucket between the sorted boundaries."""
    if len(dims_of(sorted_sequence, "bucketize")) != 1:
        raise ValueError(f"bucketize: the boundaries must be a vector, not {type_of(sorted_sequence)}")
    return searchsorted(sorted_sequence, x, out_int32, right)
