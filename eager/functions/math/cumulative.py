"""Running results and integrals along one axis. Where the axis may be None, that flattens the tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DTypeLike, as_dtype, int64
from oarlock.runtime.ir.symbolic import greatest, least
from oarlock.runtime.ops import arithmetic, movement, scans
from oarlock.runtime.ops.op import Op

from ...core.autocast import autocasts
from ...core.dispatch import apply, scalar
from ..operands import checked, converted, inexact
from .axes import count, either, one_axis, total
from .reduction import index_dtype, positions
from .results import deliver, named

if TYPE_CHECKING:
    from ...tensor import Tensor


def _along(name: str, x: Tensor, axis: Any) -> tuple[Tensor, int]:
    """`x`, with at least one axis, and the axis to go along."""
    at = 0 if axis is None else one_axis(name, x, axis)
    if axis is None or not x.ndim:
        x = apply(movement.reshape, x, shape=(count(x, range(x.ndim)),))
    return x, at


def _shaped(result: Tensor, x: Tensor, axis: Any) -> Tensor:
    """Takes away the axis that `_along` gave to a 0-d tensor."""
    if x.ndim or axis is None:
        return result
    return apply(movement.copy, apply(movement.reshape, result, shape=()))


def _scanned(op: Op, x: Tensor, axis: Any) -> Tensor:
    rows, at = _along(op.name, x, axis)
    return _shaped(apply(op, rows, axis=at, reverse=False), x, axis)


@autocasts("cumsum")
def cumsum(
    x: Tensor,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    dim: int | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The running sum, after converting to `dtype`. By default, integers and bools are summed as int64."""
    held = checked("cumsum", x).dtype
    target = as_dtype(dtype) if dtype is not None else held if held.differentiable else int64
    return deliver("cumsum", _scanned(scans.cumsum, converted(x, target), either("cumsum", axis, dim)), out)


@autocasts("cumprod")
def cumprod(
    x: Tensor,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The running product, after converting to `dtype`."""
    x = converted(checked("cumprod", x), x.dtype if dtype is None else as_dtype(dtype))
    return deliver("cumprod", _scanned(scans.cumprod, x, dim), out)


def logcumsumexp(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    x = x if dtype is None else converted(checked("logcumsumexp", x), as_dtype(dtype))
    return _scanned(scans.logcumsumexp, inexact("logcumsumexp", x), axis)


def _running_extremum(op: Op, doc: str) -> Callable[..., tuple[Tensor, Tensor]]:
    def function(
        x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
    ) -> tuple[Tensor, Tensor]:
        target = index_dtype(op.name, dtype)
        rows, at = _along(op.name, checked(op.name, x), axis)
        leads = (rows == apply(op, rows, axis=at, reverse=False)) | (rows != rows)
        marked = apply(arithmetic.where, leads, positions(rows, [at]), scalar(0, int64))
        index = apply(scans.cummax, marked, axis=at, reverse=False)
        return _shaped(rows.take_along_axis(index, at), x, axis), _shaped(converted(index, target), x, axis)

    return named(function, op.name, doc)


cummax: Callable[..., tuple[Tensor, Tensor]] = _running_extremum(
    scans.cummax, "The running maximum, and the latest position that holds it."
)
cummin: Callable[..., tuple[Tensor, Tensor]] = _running_extremum(
    scans.cummin, "The running minimum, and the latest position that holds it."
)


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """`x` without its last slice along `axis`, and without its first."""
    entries, size = movement.whole(x._dims), x._dims[axis]
    parts = []
    for start in (0, least(size, 1)):
        entries[axis] = movement.Span(start, greatest(size - 1, 0))
        parts.append(apply(movement.window, x, window=tuple(entries)))
    return parts[0], parts[1]


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Any, axis: int) -> tuple[Tensor, int]:
    if x is not None and dx is not None:
        raise ValueError(f"{name}: give either x or dx, not both")
    if not checked(name, y).ndim:
        raise ValueError(f"{name} needs a tensor with at least one axis")
    at = one_axis(name, y, axis)
    if x is None:
        width = 1.0 if dx is None else dx
    elif checked(name, x).ndim == 1:
        gaps = inexact(name, x).diff()
        width = apply(movement.reshape, gaps, shape=(*gaps._dims, *[1] * (y.ndim - at - 1)))
    else:
        width = inexact(name, x).diff(axis=axis)
    left, right = _neighbours(inexact(name, y), at)
    return (left + right) * width * 0.5, at


def trapezoid(
    y: Tensor, x: Tensor | None = None, dx: float | None = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The integral of `y` by the trapezoidal rule, over the points `x` or at a spacing of `dx` (or 1)."""
    areas, at = _trapezoids("trapezoid", y, x, dx, axis)
    return total(areas, [at], False)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: float | None = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The running integral that `trapezoid` ends with."""
    return cumsum(*_trapezoids("cumulative_trapezoid", y, x, dx, axis))
