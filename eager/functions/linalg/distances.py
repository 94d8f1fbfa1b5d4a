"""Distances between all pairs of points. Memory grows with the pairs, not with the pairs times the features."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from oarlock.runtime.dtypes import float32, float64
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops import distances, indexed
from oarlock.runtime.ops.elementwise import broadcast_shapes
from oarlock.runtime.ops.sources import full

from ...core.autocast import autocasts
from ...core.dispatch import apply, scalar
from ...core.fusing import fused
from .. import math as maths
from ..math.binary import power_flat_at_zero
from ..math.reduction import widened
from ..operands import converted
from ..structure.arguments import dims_of, type_of
from ..structure.combining import triu_indices
from ..structure.gathering import flat, pick_along
from ..structure.joining import concat
from ..structure.shapes import expanded, matrix_transpose, result_shaped, unsqueeze
from .products import mismatch, product, same_dtype

if TYPE_CHECKING:
    from ...tensor import Tensor

_IF_NECESSARY, _ALWAYS, _NEVER = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
_MANY_FEATURES = 32  # beyond this, a matrix product is quicker than the differences
_NOISE = 2.0**-47  # what rounding leaves of a squared distance of 0, as a share of the two squared lengths


def _as_pairs(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return unsqueeze(x, -1), unsqueeze(matrix_transpose(y), -3)


def _column(x: Tensor, value: float) -> Tensor:
    return apply(full, shape=(*x._dims[:-1], 1), value=value, dtype=x.dtype)


def _greatest_gaps(x: Tensor, y: Tensor) -> Tensor:
    x, y = (concat([points, _column(points, 0)], -1) for points in (x, y))  # so that there is a feature
    features = apply(distances.widest_gap, *_as_pairs(x, y))
    across = pick_along(matrix_transpose(y), features, -2, False, "cdist")
    return abs(pick_along(x, features, -1, False, "cdist") - across)


def _squares_by_product(x: Tensor, y: Tensor) -> Tensor:
    """`x.x - 2 x.y + y.y` as one product. The terms cancel, so that is in float64."""
    dtype, x, y = x.dtype, converted(x, float64), converted(y, float64)
    of_x, of_y = (maths.sum(maths.square(points), -1, keepdim=True) for points in (x, y))
    left, right = concat([x * -2, of_x, _column(x, 1)], -1), concat([y, _column(y, 1), of_y], -1)
    squares = converted(product(left, right, "cdist", transpose_y=True), dtype)
    noise_x, noise_y = (converted(length.detach() * _NOISE, dtype) for length in (of_x, of_y))
    return maths.masked_fill(squares, squares < noise_x + matrix_transpose(noise_y), 0)


@fused
def _distances(x: Tensor, y: Tensor, p: float, mode: str, name: str) -> Tensor:
    error = lambda: mismatch(name, x, y)
    require(min(len(dims_of(x, name)), len(dims_of(y, name))) >= 2, error)
    require(x._dims[-1] == y._dims[-1], error, standalone=True)
    same_dtype(name, x, y)
    if not x.dtype.is_floating_point:
        raise TypeError(f"{name} takes floating-point tensors, not {type_of(x)}")
    if not (p := float(p)) >= 0:
        raise ValueError(f"{name}: p must be at least 0, not {p}")
    lead = broadcast_shapes([x._dims[:-2], y._dims[:-2]], error)
    left, right = (expanded(widened(points), (*lead, points._dims[-2], x._dims[-1])) for points in (x, y))
    if p == math.inf:
        return converted(_greatest_gaps(left, right), x.dtype)
    if p == 2 and (
        mode == _ALWAYS or (mode == _IF_NECESSARY and left.dtype is float32 and x._dims[-1] > _MANY_FEATURES)
    ):
        sums = _squares_by_product(left, right)
    else:
        axes, one = (len(lead) + 1, len(lead) + 2), scalar(1, left.dtype)
        sums = apply(distances.gap_sum, one, *_as_pairs(left, right), axes=axes, p=p, order=0)
        sums = result_shaped(sums, (*lead, x._dims[-2], y._dims[-2]))
    return converted(sums if p in (0, 1) else power_flat_at_zero(sums, 1 / p), x.dtype)


@autocasts("dist")
def cdist(
    x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = _IF_NECESSARY, name: str | None = None
) -> Tensor:
    """The `p`-norm of the difference of each row of `x` and each row of `y`. At a distance of 0 the gradient is 0.

    For `p` = 2 a matrix product is quicker but less exact. By default it is used for more than 32 features, unless they
    are float64. For `p` = inf, the first of several widest gaps gets the gradient.
    """
    if compute_mode not in (_IF_NECESSARY, _ALWAYS, _NEVER):
        raise ValueError(
            f"cdist: compute_mode must be {_IF_NECESSARY!r}, {_ALWAYS!r} or {_NEVER!r}, not {compute_mode!r}"
        )
    return _distances(x, y, p, compute_mode, "cdist")


@autocasts("dist")
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """The distances between the rows of a matrix: the part of `cdist(x, x)` above its diagonal, as a vector."""
    if len(dims_of(x, "pdist")) != 2:
        raise ValueError(f"pdist takes a matrix, not {type_of(x)}")
    pairs = triu_indices(x._dims[0], offset=1)  # type: ignore[arg-type]
    return apply(
        indexed.take, flat(_distances(x, x, p, _NEVER, "pdist")), pairs[0] * x._dims[0] + pairs[1], axis=0
    )
