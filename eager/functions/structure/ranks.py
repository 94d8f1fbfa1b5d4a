"""Statistics that come from sorted lines: the commonest value, and medians and quantiles that skip NaN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import float32, float64, int64
from oarlock.runtime.ir.symbolic import Number
from oarlock.runtime.ops import scans, searching
from oarlock.runtime.ops.sources import iota

from ...core.dispatch import apply
from .. import math as maths
from ..operands import converted
from .arguments import Integers, flexible, integer, tensor
from .gathering import flat, pick_along
from .joining import stack
from .ordering import Shares, merged_lines, quantile_shares, searchsorted, sort
from .patterns import roll
from .shapes import result_shaped

if TYPE_CHECKING:
    from ...tensor import Tensor


def _at(lines: Tensor, positions: Tensor) -> Tensor:
    return pick_along(lines, positions, -1, False, "sort")


@flexible
def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None) -> tuple[Tensor, Tensor]:
    """The commonest value along `axis`, or the least of those, and the last position that holds it."""
    lines, shape = merged_lines(x, integer(axis, "mode"), keepdim, "mode")
    last = lines.ndim - 1
    order = apply(searching.argsort, lines, axis=last, descending=False)
    ordered, ranks = _at(lines.detach(), order), apply(iota, shape=lines._dims[-1:])
    starts = apply(
        scans.cummax, maths.where(ordered != roll(ordered, 1, -1), ranks, 0), axis=last, reverse=False
    )
    positions = _at(order, maths.argmax(ranks - starts, -1, keepdim=True))
    return result_shaped(_at(lines, positions), shape), result_shaped(positions.clone(), shape)


class _Numbers:
    """The lines of a tensor in ascending order. NaN comes last, and `top` is the highest rank before it."""

    def __init__(self, x: Tensor, axis: Integers | None, keepdim: bool, name: str) -> None:
        self.lines, self.shape = merged_lines(x, axis, keepdim, name)
        self.ordered = sort(self.lines)
        self.top = maths.clip(maths.count_nonzero(self.lines == self.lines, -1, True) - 1, 0)

    def quantile(self, share: Number, interpolation: str) -> Tensor:
        rank = converted(self.top, float64) * share
        low, high = maths.floor(rank), maths.ceil(rank)
        if interpolation in ("lower", "higher", "nearest"):
            low = high = {"lower": low, "higher": high, "nearest": maths.round(rank)}[interpolation]
        dtype = float64 if self.lines.dtype is float64 else float32
        a, b = (converted(_at(self.ordered, converted(end, int64)), dtype) for end in (low, high))
        weight = 0.5 if interpolation == "midpoint" else converted(rank - low, dtype)
        return result_shaped(maths.where(low == high, a, a * (1 - weight) + b * weight), self.shape)


@flexible
def nanmedian(
    x: Tensor, axis: Integers | None = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """`median` of the elements that are not NaN.

    With "min" and one integer as `axis`, the first position of that value is returned too, or -1 if there is none.
    """
    if mode not in ("avg", "min"):
        raise ValueError(f"nanmedian: mode must be 'avg' or 'min', not {mode!r}")
    if isinstance(axis, list | tuple) and not axis:
        raise ValueError("nanmedian: the list of axes is empty")
    numbers = _Numbers(x, axis, keepdim, "nanmedian")
    if mode == "avg":
        middle = numbers.quantile(0.5, "midpoint")
        return converted(middle, x.dtype) if x.dtype.is_half else middle
    value = _at(numbers.ordered.detach(), numbers.top // 2)
    positions = maths.argmax(numbers.lines == value, -1, keepdim=True)
    middle = result_shaped(_at(numbers.lines, positions), numbers.shape)
    if axis is None or isinstance(axis, list | tuple):
        return middle
    return middle, result_shaped(maths.where(value == value, positions, -1), numbers.shape)


@flexible
def nanquantile(
    x: Tensor, q: Shares, axis: Integers | None = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    shares = quantile_shares(q, interpolation, "nanquantile")
    numbers = _Numbers(x, axis, keepdim, "nanquantile")
    results = [numbers.quantile(share, interpolation) for share in shares]
    return results[0] if len(results) == 1 else stack(results)


def isin(
    x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False, name: str | None = None
) -> Tensor:
    """True where an element of `x` equals one of `test_x`, or with `invert` none."""
    known = sort(flat(tensor(test_x, "isin").detach()))
    found = (searchsorted(known, tensor(x, "isin"), right=True) > searchsorted(known, x)) & (x == x)
    return ~found if invert else found
