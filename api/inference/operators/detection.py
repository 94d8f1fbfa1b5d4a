"""The ops of object detection."""

from __future__ import annotations

import functools

import oarlock as paddle
from oarlock import _C_ops
from oarlock.eager import Tensor
from oarlock.vision import ops

from .operands import Entry, by_name, same_names


def _on_regions(function: Entry) -> Entry:
    def entry(
        x: Tensor,
        boxes: Tensor,
        counts: Tensor | None,
        *,
        pooled_height: int,
        pooled_width: int,
        **options: float,
    ) -> object:
        """Without `counts`, the boxes are those of one image."""
        counts = paddle.full([1], boxes.shape[0], "int32") if counts is None else counts
        return function(x, boxes, counts, (pooled_height, pooled_width), **options)

    return entry


def _deformable_conv(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    mask: Tensor | None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int,
) -> Tensor:
    """`im2col_step` only says how many images Paddle takes at once."""
    return ops.deform_conv2d(
        x, offset, weight, None, strides, paddings, dilations, deformable_groups, groups, mask
    )


def _prior_box(
    x: Tensor, image: Tensor, *, variances: list[float], step_w: float, step_h: float, **options: object
) -> object:
    return ops.prior_box(x, image, variance=variances, steps=(step_w, step_h), **options)  # type: ignore[arg-type]


TABLE: dict[str, Entry] = {
    **same_names(_C_ops, "anchor_generator box_coder distribute_fpn_proposals matrix_nms multiclass_nms3"),
    **by_name(_deformable_conv, _prior_box),
    "generate_proposals": functools.partial(ops.generate_proposals, return_rois_num=True),
    "nms": lambda boxes, *, threshold: ops.nms(boxes, threshold),
    "roi_align": _on_regions(ops.roi_align),
    "roi_pool": _on_regions(ops.roi_pool),
    "yolo_box": ops.yolo_box,
}
