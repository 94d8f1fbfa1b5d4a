"""Reductions over any axes. `axis`, also called `dim`, is an integer, a list of them, or None for all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype, bool_, float32, int32, int64
from oarlock.runtime.ir.symbolic import known, require
from oarlock.runtime.ops import arithmetic, elementary, movement, reductions, scans
from oarlock.runtime.ops import softmax as softmax_ops
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import iota

from ...core.autocast import autocasts
from ...core.dispatch import apply, scalar
from ...core.fusing import fused
from ..operands import checked, converted, inexact
from .axes import Axis, chosen_axes, count, either, one_axis, reduce_runs, reduce_together, total
from .binary import truncated_quotient
from .results import deliver, named
from .unary import cast

if TYPE_CHECKING:
    from ...tensor import Tensor


def widened(x: Tensor) -> Tensor:
    """`x`, as float32 if it is a half, so that a computation of several steps is rounded once."""
    return converted(x, float32) if x.dtype.is_half else x


@autocasts("sum")
def sum(
    x: Tensor,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dim: Axis = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum, after converting to `dtype`. By default, bool and int32 are summed as int64."""
    axes = chosen_axes("sum", x, axis if dim is None else either("sum", axis, dim))
    if dtype is None and out is None and x.dtype is float32:
        return reduce_runs(reductions.sum, x, axes, keepdim)
    if isinstance(dtype, bool):  # Paddle also takes `sum(x, axis, keepdim, dtype)`
        dtype, keepdim = keepdim or None, dtype
    target = as_dtype(dtype) if dtype is not None else int64 if x.dtype in (bool_, int32) else x.dtype
    terms = converted(x, target)
    terms = converted(terms, int64) if target is bool_ else widened(terms)
    return deliver("sum", converted(total(terms, axes, keepdim), target), out)


@autocasts("mean")
def mean(
    x: Tensor,
    axis: Axis = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dim: Axis = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean, after converting to `dtype`. The mean of integers is an integer, rounded towards zero."""
    axes = chosen_axes("mean", x, either("mean", axis, dim))
    x = x if dtype is None else converted(x, as_dtype(dtype))
    held = x.dtype
    if held.differentiable:
        result = total(widened(x), axes, keepdim) / count(x, axes)
    else:
        result = total(converted(x, int64), axes, keepdim)
        if held.is_integer:
            result = truncated_quotient(result, scalar(count(x, axes), int64))
    return deliver("mean", converted(result, held), out)


@autocasts("prod")
def prod(
    x: Tensor,
    axis: Axis = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
    *,
    dim: Axis = None,
) -> Tensor:
    """The product, after converting to `dtype`. Its gradient is right at zeros too."""
    axes = chosen_axes("prod", x, either("prod", axis, dim))
    x = x if dtype is None else converted(x, as_dtype(dtype))
    return deliver("prod", converted(reduce_runs(scans.prod, widened(x), axes, keepdim), x.dtype), out)


def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor:
    """`x` summed down to the shape of `target`, which has its dtype and broadcasts to its shape."""
    dims, shape = checked("reduce_as", x)._dims, checked("reduce_as", target)._dims
    if x.dtype is not target.dtype:
        raise TypeError(f"reduce_as takes tensors of one dtype, not {x.dtype.label} and {target.dtype.label}")
    error = lambda: ValueError(f"reduce_as: the shape {target.shape} does not broadcast to {x.shape}")
    require(len(shape) <= len(dims), error)
    for size, wanted in zip(dims[::-1], shape[::-1]):
        require((wanted == size) | (wanted == 1), error, standalone=True)
    dtype = int64 if x.dtype in (bool_, int32) else x.dtype
    return cast(reductions.sum_to(widened(converted(x, dtype)), shape), dtype)


@autocasts("softmax")
def softmax(
    input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`nn.functional.softmax` as PyTorch spells it. By default `dim` is 0 for up to one axis or for three, else 1."""
    x = converted(checked("softmax", input), input.dtype if dtype is None else as_dtype(dtype))
    axis = one_axis("softmax", x, int(x.ndim not in (0, 1, 3)) if dim is None else dim)
    if x.ndim:
        return deliver("softmax", apply(softmax_ops.softmax, x, axis=axis), out)
    return deliver("softmax", total(softmax(apply(movement.reshape, x, shape=(1,))), [0], False), out)


def _extremum(label: str, op: Op, doc: str) -> Callable[..., Tensor]:
    def function(x: Tensor, axis: Axis = None, keepdim: bool = False, name: str | None = None) -> Tensor:
        return reduce_together(op, x, chosen_axes(label, x, axis), keepdim)

    return fused(named(function, label, doc))


max: Callable[..., Tensor] = _extremum(
    "max", reductions.max, "The greatest element, or NaN if there is one. Ties share the gradient."
)
min: Callable[..., Tensor] = _extremum(
    "min", reductions.min, "The least element, or NaN if there is one. Ties share the gradient."
)


def _reduction(label: str, body: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        axis: Axis = None,
        keepdim: bool = False,
        name: str | None = None,
        *,
        dim: Axis = None,
        out: Tensor | None = None,
    ) -> Tensor:
        return deliver(label, body(x, chosen_axes(label, x, either(label, axis, dim)), keepdim), out)

    return named(function, label, doc)


def _count_nonzero(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    return total(converted(converted(x, bool_), int64), axes, keep)


def _any(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    if known(count(x, axes) > 0):
        return reduce_runs(reductions.max, converted(x, bool_), axes, keep)
    return _count_nonzero(x, axes, keep) > 0


@fused
def _logsumexp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    x = inexact("logsumexp", x)
    terms = widened(x)
    if count(x, axes) == 0:
        return converted(apply(elementary.log, total(terms, axes, keep)), x.dtype)
    peak = reduce_runs(reductions.max, terms.detach(), axes, True)
    shift = apply(arithmetic.where, abs(peak) < math.inf, peak, scalar(0, peak.dtype))
    sums = total(apply(elementary.exp, terms - shift), axes, keep)
    # Where all terms are -inf the peak is the result, and the gradient of `log(0)` would be NaN.
    sums = apply(arithmetic.where, sums == 0, scalar(1, sums.dtype), sums)
    return converted(apply(elementary.log, sums) + apply(movement.reshape, peak, shape=sums._dims), x.dtype)


amax: Callable[..., Tensor] = _reduction(
    "amax", partial(reduce_together, reductions.max), "The same as `max`."
)
amin: Callable[..., Tensor] = _reduction(
    "amin", partial(reduce_together, reductions.min), "The same as `min`."
)
any: Callable[..., Tensor] = _reduction("any", _any, "Whether any element is non-zero.")
all: Callable[..., Tensor] = _reduction(
    "all", lambda x, axes, keep: ~_any(~converted(x, bool_), axes, keep), "Whether every element is non-zero."
)
count_nonzero: Callable[..., Tensor] = _reduction(
    "count_nonzero", _count_nonzero, "The number of non-zero elements, as int64."
)
logsumexp: Callable[..., Tensor] = _reduction(
    "logsumexp", _logsumexp, "`log(sum(exp(x)))`, without overflow. A term of -inf gets a gradient of 0."
)


def index_dtype(name: str, dtype: DTypeLike) -> DType:
    if as_dtype(dtype) not in (int32, int64):
        raise ValueError(f"{name}: dtype must be int32 or int64, not {as_dtype(dtype).label}")
    return as_dtype(dtype)


def positions(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Numbers the elements along a run of axes, in a shape that broadcasts against `x`."""
    return apply(iota, shape=tuple(size if axis in axes else 1 for axis, size in enumerate(x._dims)))


def _position(label: str, op: Op, doc: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor,
        axis: int | None = None,
        keepdim: bool = False,
        dtype: DTypeLike = "int64",
        name: str | None = None,
        *,
        dim: int | None = None,
    ) -> Tensor:
        target, axis = index_dtype(label, dtype), either(label, axis, dim)
        axes = chosen_axes(label, x, None if axis is None else one_axis(label, checked(label, x), axis))
        size = count(x, axes)
        require(
            size > 0, lambda: ValueError(f"{label}: the shape {x.shape} has no elements to choose from"), True
        )
        x = x.detach()
        found = x == reduce_runs(op, x, axes, True)
        if x.dtype.is_floating_point:
            found = found | (x != x)
        candidates = apply(arithmetic.where, found, positions(x, axes), scalar(size, int64))
        return converted(reduce_runs(reductions.min, candidates, axes, keepdim), target)

    return fused(named(function, label, doc))


argmax: Callable[..., Tensor] = _position(
    "argmax", reductions.max, "The position of the first NaN, or else of the first greatest element."
)
argmin: Callable[..., Tensor] = _position(
    "argmin", reductions.min, "The position of the first NaN, or else of the first least element."
)
