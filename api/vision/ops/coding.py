"""Boxes as offsets from other boxes, and back. As in Paddle, no gradient passes through these."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.math import minimum
from oarlock.eager.functions.structure import concat, stack
from oarlock.nn.functional.layouts import in_dtype, reshaped, widened
from oarlock.runtime.ops.arithmetic import keep_where

from .ragged import counting, require_sizes


def _centre_and_size(boxes: Tensor, inclusive: bool) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2] + int(inclusive)
    return boxes[..., :2] + size / 2, size


def _decoded(priors: Tensor, offsets: Tensor, inclusive: bool) -> Tensor:
    centre, size = _centre_and_size(priors, inclusive)
    centre, half = offsets[..., :2] * size + centre, offsets[..., 2:].exp() * size / 2
    return concat([centre - half, centre + half - int(inclusive)], -1)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float],
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encodes N boxes against M priors as [N, M, 4], or decodes such offsets with "decode_center_size".

    `prior_box_var` scales the offsets: four numbers, or four for each prior. In decoding, `axis=1` pairs the priors
    with the first axis and not with the second.
    """
    if code_type not in ("encode_center_size", "decode_center_size") or axis not in (0, 1):
        raise ValueError(
            "box_coder: code_type must be encode_center_size or decode_center_size, and axis 0 or 1, "
            f"not {code_type!r} and {axis!r}"
        )
    priors, targets = widened("box_coder", prior_box).detach(), widened("box_coder", target_box).detach()
    require_sizes("box_coder", "prior_box", priors, None, 4)
    count = priors._dims[0]
    if isinstance(prior_box_var, Tensor):
        require_sizes("box_coder", "prior_box_var", prior_box_var, count, 4)
        scales = widened("box_coder", prior_box_var).detach()
    elif isinstance(prior_box_var, list | tuple) and len(prior_box_var) == 4:
        scales = to_tensor([prior_box_var], priors.dtype, priors.place)
    else:
        raise TypeError(f"box_coder: prior_box_var must be a tensor or four numbers, not {prior_box_var!r}")
    if code_type == "decode_center_size":
        require_sizes("box_coder", "target_box", targets, *((count, None) if axis else (None, count)), 4)
        coded = _decoded(priors.unsqueeze(axis), scales.unsqueeze(axis) * targets, not box_normalized)
    else:
        require_sizes("box_coder", "target_box", targets, None, 4)
        low, high = targets[:, None, :2], targets[:, None, 2:]
        centre, size = _centre_and_size(priors, not box_normalized)
        ratio = (high - low + int(not box_normalized)) / size
        coded = concat([((low + high) / 2 - centre) / size, ratio.abs().log()], -1) / scales
    return in_dtype(coded, target_box.dtype)


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The boxes [N, M, 4] and class scores [N, M, class_num] of a YOLOv3 head, or zeros below `conf_thresh`.

    `img_size` has each image's height and width, and `anchors` the width and height of each anchor in turn.
    """
    if not anchors or len(anchors) % 2:
        raise ValueError(f"yolo_box: anchors must be pairs of a width and a height, not {anchors}")
    data, count = widened("yolo_box", x).detach(), len(anchors) // 2
    extra = count if iou_aware else 0
    require_sizes("yolo_box", "x", data, None, extra + count * (5 + class_num), None, None)
    batch, _, height, width = data._dims
    require_sizes("yolo_box", "img_size", img_size, batch, 2)
    cells = reshaped(data[:, extra:], batch, count, 5 + class_num, height, width)
    confidence = cells[:, :, 4].sigmoid()
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * data[:, :extra].sigmoid() ** iou_aware_factor
    lows, highs = [], []
    for at, grid in enumerate([counting(width), counting(height, 1)]):
        extent = reshaped(in_dtype(img_size[:, 1 - at].detach(), data.dtype), batch, 1, 1, 1)
        anchor = to_tensor([[[size]] for size in anchors[at::2]], data.dtype, data.place)
        place = in_dtype(grid, data.dtype) + cells[:, :, at].sigmoid() * scale_x_y - 0.5 * (scale_x_y - 1)
        centre = place * extent / grid._dims[0]
        half = cells[:, :, 2 + at].exp() * anchor * extent / (downsample_ratio * grid._dims[0]) / 2
        lows.append((centre - half).clip(min=0) if clip_bbox else centre - half)
        highs.append(minimum(centre + half, extent - 1) if clip_bbox else centre + half)
    confidence = confidence.unsqueeze(-1)
    results = stack([*lows, *highs], -1), confidence * cells[:, :, 5:].sigmoid().transpose([0, 1, 3, 4, 2])
    boxes, scores = (keep_where(~(confidence < conf_thresh), part).flatten(1, 3) for part in results)
    return in_dtype(boxes, x.dtype), in_dtype(scores, x.dtype)
