"""A grid of a fixed size from each region of a feature map. The gradient goes to the map, and not to the boxes."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.functions.math import minimum, where
from oarlock.nn.functional.layouts import in_dtype, reshaped, widened
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Size, greatest
from oarlock.runtime.ops import indexed, movement

from .ragged import counting, groups_of, images_of, largest, require_sizes, rows
from .sampling import bilinear, pixel_rows


def _regions(
    name: str, x: Tensor, boxes: Tensor, boxes_num: Tensor, output_size: int | Sequence[int], scale: float
) -> tuple[Tensor, Tensor, Tensor, tuple[int, ...]]:
    """The map, the boxes on it as `(y1, x1, y2, x2)`, their images, and the bins down and across."""
    data = widened(name, x)
    bins = tuple(output_size) if isinstance(output_size, Sequence) else (output_size,) * 2
    if len(bins) != 2 or min(bins) < 1:
        raise ValueError(f"{name}: output_size must be one or two positive sizes, not {output_size}")
    require_sizes(name, "x", data, None, None, None, None)
    require_sizes(name, "boxes", boxes, None, 4)
    require_sizes(name, "boxes_num", boxes_num, data._dims[0])
    count = boxes._dims[0]
    corners = reshaped(reshaped(in_dtype(boxes.detach(), data.dtype), count, 2, 2).flip(2), count, 4)
    return data, corners * scale, images_of(name, "boxes_num", boxes_num, count), bins


def _channels_first(pooled: Tensor, like: Tensor) -> Tensor:
    return in_dtype(movement.copy(pooled.transpose([0, 3, 1, 2])), like.dtype)


def _on_map(at: Tensor, size: Size) -> Tensor:
    """A point up to a pixel beyond the map is moved onto it, and any other to where all is zeros."""
    return where((at >= -1) & (at <= size), at.clip(0, size - 1), -2)


def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """The mean of bilinear samples in each bin of each box, as [boxes, C, height, width].

    `boxes_num` gives each image's number of boxes. A bin has `sampling_ratio` samples each way, or if that is not
    positive about one for each pixel. With `aligned`, a pixel's centre is at 0.5.
    """
    data, corners, images, bins = _regions("roi_align", x, boxes, boxes_num, output_size, spatial_scale)
    corners = corners - 0.5 if aligned else corners
    count, channels = corners._dims[0], data._dims[1]
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    steps = [(sizes[:, at] if aligned else sizes[:, at].clip(min=1)) / bins[at] for at in (0, 1)]
    # Each sample has a box, and a place in that box's grid of samples. It is taken in all the bins.
    if sampling_ratio > 0:
        grids = [images * 0 + sampling_ratio] * 2
        box = counting(count * sampling_ratio**2) // sampling_ratio**2
    else:
        grids = [in_dtype(where(step > 0, step.ceil(), 0), int64) for step in steps]
        box = groups_of(grids[0] * grids[1], greatest((grids[0] * grids[1]).sum()._number("roi_align"), 0))
    totals, columns = grids[0] * grids[1], rows(grids[1], box)
    place = counting(*box._dims) - rows(totals.cumsum(0) - totals, box)

    def each(values: Tensor) -> Tensor:
        return reshaped(in_dtype(values, data.dtype), *box._dims, 1, 1)

    points = []
    for at, (within, cell) in enumerate(
        [(place // columns, counting(bins[0], 1)), (place % columns, counting(bins[1]))]
    ):
        share = in_dtype(cell, data.dtype) + (each(within) + 0.5) / each(rows(grids[at], box))
        points.append(
            _on_map(each(rows(starts[:, at], box)) + each(rows(steps[at], box)) * share, data._dims[2 + at])
        )
    image = reshaped(rows(images, box), *box._dims, 1, 1)
    samples = bilinear(data, image, points[0], points[1], 1 / each(rows(totals, box)))
    pooled = indexed.put(movement.zeros(data, (count, *bins, channels)), box, samples, axis=0, add=True)
    return _channels_first(pooled, x)


def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """The maximum of each bin of each box, rounded to whole pixels, as [boxes, C, height, width]. An empty bin is 0."""
    data, corners, images, bins = _regions("roi_pool", x, boxes, boxes_num, output_size, spatial_scale)
    corners, (_, channels, height, width) = (corners.abs() + 0.5).floor().copysign(corners), data._dims
    count, pixels, is_filled = corners._dims[0], [], []
    for at, size in enumerate((height, width)):
        start, cells = corners[:, at, None], in_dtype(counting(bins[at]), data.dtype)
        step = (corners[:, 2 + at, None] - start + 1).clip(min=1) / bins[at]
        edges = (cells * step).floor(), ((cells + 1) * step).ceil()
        low, high = (in_dtype((edge + start).clip(0, size), int64).unsqueeze(2) for edge in edges)
        # Every bin lists as many pixels as the longest, so a shorter one repeats its last.
        pixels.append(minimum(low + counting(largest(high - low, 1)), high - 1))
        is_filled.append(high > low)
    down = lambda part: part[:, :, None, :, None]
    across = lambda part: part[:, None, :, None, :]
    index = (reshaped(images, count, 1, 1, 1, 1) * height + down(pixels[0])) * width + across(pixels[1])
    index = where(down(is_filled[0]) & across(is_filled[1]), index, -1).flatten(3)
    table = pixel_rows(data)
    best = index.take_along_axis(rows(table.detach(), index).argmax(3), 3, broadcast=False)
    return _channels_first(rows(table.flatten(), best * channels + counting(channels)), x)
