"""Norms of vectors and matrices. At zero, where a norm has no derivative, its gradient is 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DTypeLike, as_dtype, float32
from oarlock.runtime.ir.symbolic import Number, convert
from oarlock.runtime.ops import movement

from ...core.autocast import autocasts
from ...core.dispatch import apply
from ...core.fusing import fused
from .. import math as maths
from ..math.binary import power_flat_at_zero
from ..math.in_place import in_place_form
from ..math.reduction import widened
from ..operands import converted, ensure
from ..structure.arguments import Integers, axis_of, distinct_axes, flexible, integers, into, tensor, type_of
from ..structure.shapes import moveaxis
from .solvers import svdvals

if TYPE_CHECKING:
    from ...tensor import Tensor


def _prepared(x: Tensor, dtype: DTypeLike | None, name: str) -> Tensor:
    x = tensor(x, name) if dtype is None else converted(tensor(x, name), as_dtype(dtype))
    if not x.dtype.differentiable:
        raise TypeError(f"{name} takes floating-point or complex tensors, not {type_of(x)}")
    return x


def squares(x: Tensor) -> Tensor:
    """`abs(x) ** 2`. That is smooth at 0, but by way of `abs` its second derivative there would be 0."""
    if x.dtype.is_complex:
        return maths.square(maths.real(x)) + maths.square(maths.imag(x))
    return maths.square(x)


def _p_norm(x: Tensor, p: Number, axis: list[int] | None, keepdim: bool) -> Tensor:
    if x.dtype.is_half:  # the powers would overflow
        return converted(_p_norm(converted(x, float32), p, axis, keepdim), x.dtype)
    if p == 2:
        return power_flat_at_zero(maths.sum(squares(x), axis, keepdim=keepdim), 0.5)
    if 0 < p < math.inf and p % 2 == 0:
        return power_flat_at_zero(maths.sum(squares(x) ** (p / 2), axis, keepdim=keepdim), 1 / p)
    size = abs(x)
    if p == 0:
        return maths.sum(maths.sign(size), axis, keepdim=keepdim)
    if p == 1:
        return maths.sum(size, axis, keepdim=keepdim)
    if abs(p) == math.inf:
        return (maths.max if p > 0 else maths.min)(size, axis, keepdim)
    total = maths.sum(power_flat_at_zero(size, p) if p < 2 else size**p, axis, keepdim=keepdim)
    if p > 0:
        return power_flat_at_zero(total, 1 / p)
    has_zero = maths.any(size == 0, axis, keepdim)
    return maths.masked_fill(power_flat_at_zero(total, 1 / p), has_zero, 0)


@autocasts("norm")
@flexible
@fused
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The `p`-norm over `axis`, by default over all elements. For `p` = 0, the number that are not zero."""
    x = _prepared(x, dtype, "norm")
    if isinstance(p, str):
        raise ValueError(f"norm: p must be a number for the norm of a vector, not {p!r}")
    axes = None if axis is None else distinct_axes(axis, x.ndim or 1, "norm")
    return _p_norm(x, convert(p, float), axes, keepdim)


@autocasts("norm")
@flexible
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Integers = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """A norm of the matrices over two axes: "fro", "nuc", or the one induced by 1, 2 or inf.

    -1, -2 and -inf take the least column sum, singular value and row sum instead of the greatest.
    """
    x = _prepared(x, None, "norm")
    axes = distinct_axes(axis, x.ndim, "norm")
    if len(axes) != 2 or p not in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"norm: there is no matrix norm with p={p!r} over the axes {axis}")
    if p == "fro":
        return _p_norm(x, 2, axes, keepdim)
    last: Any = maths.sum if isinstance(p, str) else maths.max if p > 0 else maths.min
    if p in ("nuc", 2, -2):
        result = last(svdvals(moveaxis(x, axes, (-2, -1))), -1)
        shape = tuple(1 if at in axes else size for at, size in enumerate(x._dims))
        return apply(movement.copy, apply(movement.reshape, result, shape=shape)) if keepdim else result
    summed_axis = axes[0] if p in (1, -1) else axes[1]
    return last(maths.sum(abs(x), summed_axis, keepdim=True), axes, keepdim)


@autocasts("norm")
@flexible
@fused
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Integers | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`matrix_norm` if two axes are given, otherwise `vector_norm`.

    As in Paddle, `p` is 2 by default, which over two axes is the greatest singular value and not "fro".
    """
    x = _prepared(x, dtype, "norm")
    axes = None if axis is None else integers(axis, "norm")
    if p == "nuc" or (axes is not None and len(axes) == 2):
        result = matrix_norm(x, 2 if p is None else p, range(x.ndim) if axes is None else axes, keepdim)
    else:
        result = vector_norm(x, 2.0 if p is None or p == "fro" else p, axes, keepdim)  # type: ignore[arg-type]
    return into(out, result, "norm")


@autocasts("dist")
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The `p`-norm of all of `x - y`."""
    return vector_norm(tensor(x, "dist") - tensor(y, "dist"), p)


@autocasts("renorm")
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """`x` with each slice along `axis` scaled down, if need be, to a `p`-norm of `max_norm`."""
    axis = axis_of(axis, _prepared(x, None, "renorm").ndim, "renorm")
    ensure((p > 0) & (max_norm >= 0), "renorm: p must be positive, and max_norm not negative")
    wide, others = widened(x), [at for at in range(x.ndim) if at != axis]
    norms = _p_norm(wide, convert(p, float), others, True) if others else abs(wide)
    is_long = norms > max_norm
    return converted(wide * maths.where(is_long, max_norm / maths.where(is_long, norms, 1), 1), x.dtype)


renorm_: Callable[..., Tensor] = in_place_form(renorm)
