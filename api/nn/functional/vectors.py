"""Functions that treat one axis as vectors: their lengths, their angles, and class labels as such."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_size, as_tensor_argument, deliver
from oarlock.eager.functions.operands import promote_types
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.eager.functions.structure.shapes import expanded
from oarlock.runtime.dtypes import DType, float16, float32, int64
from oarlock.runtime.ops import arithmetic, movement
from oarlock.runtime.ops.elementwise import broadcast_shapes
from oarlock.runtime.ops.losses import within
from oarlock.runtime.ops.sources import iota

from .activation import checked_axis, require_float
from .layouts import in_dtype, widened


def as_int64(x: Tensor) -> Tensor:
    return x if x.dtype is int64 else arithmetic.cast(x, dtype=int64)


def at_most(what: str, x: Tensor, high: Any) -> Tensor:
    """`x`, which must lie between 0 and `high`."""
    return apply(within, x, scalar(0, x.dtype), scalar(high, x.dtype), what=what)


def one_hot(x: Tensor, num_classes: int | Tensor = -1, name: str | None = None) -> Tensor:
    """A float32 row for each label, with 1 at its class. By default the greatest label is the last class."""
    if not as_tensor_argument("one_hot", x).dtype.is_integer:
        raise TypeError(f"one_hot takes integer labels, not {x.dtype.label}{x.shape}")
    count = as_size("one_hot", num_classes)
    if count == -1:
        count = x.max()._number("one_hot") + 1
    labels = movement.reshape(at_most("one_hot: labels", as_int64(x), count - 1), shape=(*x._dims, 1))
    return arithmetic.cast(arithmetic.equal(labels, apply(iota, shape=(count,))), dtype=float32)


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Mixes a share `epsilon` of `prior_dist`, by default uniform, into the rows of `label`."""
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must lie between 0 and 1, not {epsilon}")
    if not require_float("label_smooth", label).ndim:
        raise ValueError("label_smooth: the label needs an axis of classes")
    classes = label._dims[-1]
    if prior_dist is None:
        return label * (1 - epsilon) + epsilon / classes
    return label * (1 - epsilon) + movement.reshape(movement.detach(prior_dist), shape=(classes,)) * epsilon


def flat_at_zero(quotient: Tensor, dtype: DType, *sizes: Tensor) -> Tensor:
    """`quotient` in `dtype`. Where one of `sizes` is 0 it has the slope `1 / epsilon`, which would overflow
    float16. That dtype gets a slope of 0 there, as a norm does."""
    if dtype is float16:
        for size in sizes:
            quotient = arithmetic.where(size == 0, movement.detach(quotient), quotient)
    return in_dtype(quotient, dtype)


@flexible
@fused
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` over its `p`-norm along `axis`, or over `epsilon` if that is greater."""
    data = widened("normalize", x)
    size = data.norm(p, checked_axis("normalize", x, axis), keepdim=True)
    return deliver("normalize", flat_at_zero(data / size.clip(min=epsilon), x.dtype, size), out)


@fused
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    """The cosine between vectors along `axis`. The product of their lengths counts as at least `eps`."""
    error = lambda: ValueError(f"cosine_similarity: the shapes {x1.shape} and {x2.shape} do not broadcast")
    shape = broadcast_shapes([require_float("cosine_similarity", x)._dims for x in (x1, x2)], error)
    a, b = (expanded(widened("cosine_similarity", x), shape) for x in (x1, x2))
    product, squares = (a * b).sum(axis), (a * a).sum(axis) * (b * b).sum(axis)
    cosine = product / squares.clip(min=eps * eps).sqrt()
    return flat_at_zero(cosine, promote_types(x1.dtype, x2.dtype), squares)


@flexible
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-06,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The `p`-norm of `x - y + epsilon` along the last axis."""
    return (require_float("pairwise_distance", x) - y + epsilon).norm(p, -1, keepdim=keepdim)
