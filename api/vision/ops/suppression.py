"""Non-maximum suppression: of one list of boxes, of each class in each image, and by decaying the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import scalar
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.math import where
from oarlock.eager.functions.structure import concat
from oarlock.nn.functional.layouts import in_dtype, reshaped, widened
from oarlock.runtime.dtypes import int32
from oarlock.runtime.ir.symbolic import Size
from oarlock.runtime.ops import searching
from oarlock.runtime.ops.arithmetic import keep_where
from oarlock.runtime.ops.boxes import overlap, suppress

from .ragged import (
    best_first,
    counting,
    counts_of,
    images_of,
    largest,
    ranks_in,
    require_sizes,
    rows,
    where_true,
)


def survivors(boxes: Tensor, groups: Tensor, threshold: float, eta: float, inclusive: bool) -> Tensor:
    """The places of the boxes that are kept, which come group by group and the best first."""
    limit = scalar(threshold, boxes.dtype)
    return where_true(suppress(boxes, groups, limit, decay=float(eta), inclusive=bool(inclusive)))


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The numbers of the boxes that overlap no better kept one by more than `iou_threshold`, the best first.

    Without `scores`, earlier boxes are better. With `category_idxs`, only boxes of one category compete, and those
    of none of the `categories` are dropped. `top_k` limits the result.
    """
    boxes = widened("nms", boxes).detach()
    require_sizes("nms", "boxes", boxes, None, 4)
    if top_k is not None and top_k < 0:
        raise ValueError(f"nms: top_k must not be negative, but is {top_k}")
    order = counting(boxes._dims[0])
    if scores is not None:
        require_sizes("nms", "scores", scores, boxes._dims[0])
        order = searching.argsort(scores.detach(), axis=0, descending=True)
    ranks, groups = counting(*order._dims), order * 0
    if category_idxs is not None:
        if categories is None:
            raise ValueError("nms: with category_idxs, categories must list the categories")
        require_sizes("nms", "category_idxs", category_idxs, boxes._dims[0])
        groups = in_dtype(rows(category_idxs, order), order.dtype)
        ranks = where_true((groups.unsqueeze(1) == to_tensor(categories, order.dtype, groups.place)).any(1))
        ranks = rows(ranks, searching.argsort(rows(groups, ranks), axis=0, descending=False))
    ranked = rows(boxes, rows(order, ranks))
    # A box without area overlaps nothing.
    is_proper = (ranked[:, 2:] > ranked[:, :2]).all(1)
    ranked, limit = keep_where(is_proper.unsqueeze(1), ranked), scalar(iou_threshold, boxes.dtype)
    kept = suppress(ranked, rows(groups, ranks), limit, decay=1.0, inclusive=False) | ~is_proper
    return rows(order, rows(ranks, where_true(kept)).sort()[:top_k])


class _Detections(NamedTuple):
    """`box` is the place of each one's box among those given."""

    image: Tensor
    label: Tensor
    box: Tensor
    score: Tensor

    def at(self, places: Tensor) -> _Detections:
        return _Detections(*(rows(column, places) for column in self))

    def results(self, boxes: Tensor, images: Size, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        columns = [in_dtype(column, boxes.dtype).unsqueeze(1) for column in (self.label, self.score)]
        out = in_dtype(concat([*columns, rows(boxes, self.box)], 1), like.dtype)
        return out, in_dtype(self.box, int32).unsqueeze(1), counts_of(self.image, images)


def _candidates(
    name: str,
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    threshold: float,
    most: int,
    background: int,
) -> tuple[Tensor, _Detections, Tensor]:
    """The boxes as rows; the `most` best scores above `threshold` of each class in each image; and their groups."""
    boxes, scores = widened(name, bboxes).detach(), widened(name, scores).detach()
    require_sizes(name, "bboxes", boxes, None, None, 4)
    first, second = boxes._dims[:2]
    if rois_num is None:
        require_sizes(name, "scores", scores, first, None, second)
    else:
        require_sizes(name, "scores", scores, first, second)
    classes = scores._dims[1]
    labels = counting(classes, 1) if rois_num is None else counting(classes)
    places = where_true((scores > threshold) & (labels != background))
    if rois_num is None:
        image, label = places // second // classes, places // second % classes
        index = image * second + places % second
    else:
        image = rows(images_of(name, "rois_num", rois_num, first), places // classes)
        label, index = places % classes, places
    found = _Detections(image, label, index, rows(scores.flatten(), places))
    found = found.at(best_first(image * classes + label, found.score, most))
    return reshaped(boxes, first * second, 4), found, found.image * classes + found.label


def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows of `(label, score, x1, y1, x2, y2)` by image and class, their boxes' places, and each image's count.

    `bboxes` is [N, M, 4] and `scores` [N, C, M]; or they are [M, C, 4] and [M, C], and `rois_num` gives each image's
    share of M. Each class enters `nms_top_k` boxes and each image keeps `keep_top_k`, unless those are -1.
    """
    name, is_dense = "multiclass_nms", scores.ndim != 2
    if not is_dense and rois_num is None:
        raise ValueError(f"{name}: scores of [M, C] need rois_num, the number of boxes in each image")
    counts = None if is_dense else rois_num
    boxes, found, groups = _candidates(
        name, bboxes, scores, counts, score_threshold, nms_top_k, background_label
    )
    images = (bboxes if counts is None else counts)._dims[0]
    found = found.at(survivors(rows(boxes, found.box), groups, nms_threshold, nms_eta, not normalized))
    if keep_top_k >= 0:
        found = found.at(best_first(found.image, found.score, keep_top_k).sort())
    if not is_dense:  # as in Paddle, each class is then in the order of its boxes
        found = found.at(best_first(found.image * scores._dims[1] + found.label, -found.box, -1))
    return found.results(boxes, images, bboxes)


def _decays(boxes: Tensor, groups: Tensor, sigma: float | None, inclusive: bool) -> Tensor:
    """The factor on each score. A row of the matrices is one box, and its columns the better ones of its group."""
    ranks = ranks_in(groups).unsqueeze(1)
    columns = counting(1, largest(ranks, 1))
    is_better = columns < ranks
    others = keep_where(is_better, counting(*ranks._dims) - ranks + columns)
    sides = boxes.unbind(1)
    own, theirs = [side.unsqueeze(1) for side in sides], [rows(side, others) for side in sides]
    shared = keep_where(is_better, overlap(own, theirs, inclusive, where))
    their_worst = rows(where(shared > 0, shared, 0).max(1), others)
    if sigma is None:
        factors = (1 - shared) / (1 - their_worst)
    else:
        factors = ((their_worst * their_worst - shared * shared) * sigma).exp()
    return where(is_better & (factors < 1), factors, 1).min(1)


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lowers each score by its box's overlap with better ones of its class, and keeps those above `post_threshold`.

    `bboxes` is [N, M, 4] and `scores` [N, C, M]. The results are rows of `(label, score, x1, y1, x2, y2)`, by image
    and falling score; each image's count; and the boxes' places.
    """
    limits = score_threshold, nms_top_k, background_label
    boxes, found, groups = _candidates("matrix_nms", bboxes, scores, None, *limits)
    factors = _decays(
        rows(boxes, found.box), groups, gaussian_sigma if use_gaussian else None, not normalized
    )
    found = found._replace(score=found.score * in_dtype(factors, found.score.dtype))
    found = found.at(where_true(found.score > post_threshold))
    found = found.at(best_first(found.image, found.score, keep_top_k))
    out, index, counts = found.results(boxes, bboxes._dims[0], bboxes)
    return out, counts if return_rois_num else None, index if return_index else None
