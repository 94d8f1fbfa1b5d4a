"""Spread, and reductions that skip NaN."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ir.symbolic import convert, greatest

from ...core.autocast import autocasts
from ...core.fusing import fused
from ..operands import checked, converted, inexact
from .axes import Axis, chosen_axes, count, either, total
from .binary import power_flat_at_zero
from .reduction import count_nonzero, sum, widened
from .results import deliver
from .selection import masked_fill
from .unary import square

if TYPE_CHECKING:
    from ...tensor import Tensor


def _variance(name: str, x: Tensor, axis: Axis, correction: float, keepdim: bool) -> Tensor:
    """In at least float32."""
    axes = chosen_axes(name, x, axis)
    if x.dtype.is_complex:
        raise TypeError(f"{name} takes real tensors, not {x.dtype.label}")
    x, size = widened(x), count(x, axes)
    squares = total(square(x - total(x, axes, True) / size), axes, keepdim)
    return squares / greatest(convert(size - correction, float), 0.0)


@autocasts("var")
@fused
def var(
    x: Tensor,
    axis: Axis = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dim: Axis = None,
    correction: float = 1,
    out: Tensor | None = None,
) -> Tensor:
    """The sum of squared deviations over `n - correction`. `unbiased=False` means a correction of 0."""
    if unbiased is not None:
        if correction != 1:
            raise ValueError("var: give either unbiased or correction, not both")
        correction = 1 if unbiased else 0
    x = inexact("var", x)
    return deliver(
        "var", converted(_variance("var", x, either("var", axis, dim), correction, keepdim), x.dtype), out
    )


@autocasts("std")
@fused
def std(
    x: Tensor,
    axis: Axis = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dim: Axis = None,
) -> Tensor:
    """The standard deviation: the square root of `var`. Where it is 0, so is its gradient."""
    x = inexact("std", x)
    variance = _variance("std", x, either("std", axis, dim), 1 if unbiased else 0, keepdim)
    return converted(power_flat_at_zero(variance, 0.5), x.dtype)


def nansum(
    x: Tensor,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(masked_fill(checked("nansum", x), x != x, 0), axis, dtype, keepdim)


def nanmean(x: Tensor, axis: Axis = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = inexact("nanmean", x)
    sums = nansum(widened(x), axis, keepdim=keepdim)
    return converted(sums / converted(count_nonzero(x == x, axis, keepdim), sums.dtype), x.dtype)
