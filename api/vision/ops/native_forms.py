"""The detection functions of `_C_ops`, whose arguments and results are in the order of Paddle's kernels."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager import Tensor

from . import coding, proposals, suppression


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    """`variance` serves if there is no `prior_box_var`. Without either, the offsets are not scaled."""
    scales = (variance or [1.0] * 4) if prior_box_var is None else prior_box_var
    return coding.box_coder(prior_box, scales, target_box, code_type, box_normalized, axis)


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The rows, the places of their boxes, and each image's count."""
    limits = score_threshold, post_threshold, nms_top_k, keep_top_k
    options = use_gaussian, gaussian_sigma, background_label, normalized
    out, counts, index = suppression.matrix_nms(bboxes, scores, *limits, *options, return_index=True)
    return out, index, counts


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Tensor | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Tensor], list[Tensor] | None, Tensor]:
    """Each level's boxes, each level's counts, and the places that restore the order."""
    levels = min_level, max_level, refer_level, refer_scale
    boxes, restore, counts = proposals.distribute_fpn_proposals(fpn_rois, *levels, pixel_offset, rois_num)
    return boxes, counts, restore
