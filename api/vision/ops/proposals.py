"""Between the two stages of a detector: choosing regions, and sharing them among the levels of a pyramid."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.eager.functions.math import minimum
from oarlock.eager.functions.structure import concat
from oarlock.nn.functional.layouts import in_dtype, reshaped, widened
from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir.symbolic import least
from oarlock.runtime.ops import searching
from oarlock.runtime.ops.arithmetic import keep_where

from .coding import _centre_and_size, _decoded
from .ragged import counting, counts_of, images_of, ranks_in, require_sizes, rows, where_true
from .suppression import survivors

_MOST_GROWTH = math.log(1000 / 16)  # of a proposal over its anchor, as in Faster R-CNN


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Decodes the best anchors of each image, clips them, and drops small and overlapping ones.

    `scores` is [N, A, H, W], `bbox_deltas` [N, 4A, H, W], and `anchors` and `variances` [H, W, A, 4] or flat. The
    results are the boxes, their scores as a column, and each image's count. One that has none gets a box of zeros.
    """
    name, dtype = "generate_proposals", scores.dtype
    scores, deltas, anchors, variances = (
        widened(name, x).detach() for x in (scores, bbox_deltas, anchors, variances)
    )
    require_sizes(name, "scores", scores, None, None, None, None)
    batch, each, height, width = scores._dims
    require_sizes(name, "bbox_deltas", deltas, batch, 4 * each, height, width)
    require_sizes(name, "img_size", img_size, batch, 2)
    total = height * width * each
    count = least(pre_nms_top_n, total) if pre_nms_top_n > 0 else total
    scores = reshaped(scores.transpose([0, 2, 3, 1]), batch, total)
    best = searching.argsort_part(scores, axis=1, descending=True, first=0, count=count)
    places = best + counting(batch, 1) * total
    offsets = rows(reshaped(deltas.transpose([0, 2, 3, 1]), batch * total, 4), places)
    offsets = rows(reshaped(variances, total, 4), best) * offsets
    offsets = concat([offsets[..., :2], offsets[..., 2:].clip(max=_MOST_GROWTH)], -1)
    boxes = _decoded(rows(reshaped(anchors, total, 4), best), offsets, pixel_offset)

    extent = in_dtype(img_size.detach(), boxes.dtype).flip(1).unsqueeze(1)
    boxes = minimum(boxes, concat([extent, extent], -1) - int(pixel_offset)).clip(min=0)
    is_large = (_centre_and_size(boxes, pixel_offset)[1] >= max(min_size, 1)).all(-1)
    stands_in = ~is_large.any(1, keepdim=True) & (counting(count) == 0)
    boxes = reshaped(keep_where(is_large.unsqueeze(-1), boxes), batch * count, 4)
    scores = reshaped(keep_where(is_large, rows(scores.flatten(), places)), batch * count, 1)

    kept = where_true(is_large | stands_in)
    if nms_thresh > 0:
        kept = rows(kept, survivors(rows(boxes, kept), kept // count, nms_thresh, eta, pixel_offset))
        if post_nms_top_n > 0:
            kept = rows(kept, where_true(ranks_in(kept // count) < post_nms_top_n))
    counts = counts_of(kept // count, batch) if return_rois_num else None
    return in_dtype(rows(boxes, kept), dtype), in_dtype(rows(scores, kept), dtype), counts


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Sends a box of side `refer_scale` to `refer_level`, and one twice as large to the next level.

    The results are each level's boxes; where each given box is when those are joined, as a column; and with
    `rois_num`, each level's count for each image.
    """
    name = "distribute_fpn_proposals"
    if not 0 < min_level <= max_level:
        raise ValueError(f"{name}: the levels must be positive and ascend, not be {min_level} to {max_level}")
    boxes = widened(name, fpn_rois).detach()
    require_sizes(name, "fpn_rois", boxes, None, 4)
    size = _centre_and_size(boxes, pixel_offset)[1]
    area = keep_where((size >= int(pixel_offset)).all(1), size[:, 0] * size[:, 1])
    levels = ((area.sqrt() / refer_scale + 1e-6).log2() + refer_level).floor()
    levels = in_dtype(levels.clip(min_level, max_level), int64)
    members = [where_true(levels == level) for level in range(min_level, max_level + 1)]
    order = searching.argsort(levels, axis=0, descending=False)
    restore = in_dtype(searching.argsort(order, axis=0, descending=False), int32).unsqueeze(1)
    counts = None
    if rois_num is not None:
        images = images_of(name, "rois_num", rois_num, boxes._dims[0])
        counts = [counts_of(rows(images, member), rois_num._dims[0]) for member in members]
    return [rows(fpn_rois.detach(), member) for member in members], restore, counts
