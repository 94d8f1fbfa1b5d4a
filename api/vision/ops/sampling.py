"""Reading images between their pixels. With the channels last, each neighbour of a point is one row to fetch."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.functions.structure import stack
from oarlock.nn.functional.layouts import reshaped
from oarlock.nn.functional.vision import _neighbours
from oarlock.runtime.ops import arithmetic, movement, products
from oarlock.runtime.roles import Role

from .ragged import rows

__role__ = Role.TENSOR_FUNCTIONS


def pixel_rows(x: Tensor) -> Tensor:
    """A row for each pixel of the images [N, C, H, W], and then one of zeros."""
    batch, channels, height, width = x._dims
    table = reshaped(x.transpose([0, 2, 3, 1]), batch * height * width, channels)
    return movement.concat(table, movement.zeros(x, (1, channels)), axis=0)


def bilinear(x: Tensor, image: Tensor, down: Tensor, across: Tensor, scale: Tensor | None = None) -> Tensor:
    """The channels of `x[image]` at these points, times `scale`. Beyond its edges, an image is zeros."""
    (height, width), places, weights = x._dims[2:], [], []
    columns = _neighbours(across, width, "bilinear")
    for line, has_line, share in _neighbours(down, height, "bilinear"):
        share = share if scale is None else share * scale
        for column, has_column, weight in columns:
            inside = has_line & has_column
            index = arithmetic.where(inside, (image * height + line) * width + column, line._scalar(-1))
            places.append(index)
            weights.append(arithmetic.keep_where(inside, share * weight))
    # As one product, the four neighbours are read once and nothing of their size is written.
    blended = products.matmul(stack(weights, -1).unsqueeze(-2), rows(pixel_rows(x), stack(places, -1)))
    return blended.squeeze(-2)
