import numpy as np
import paddle
from paddle import _C_ops, _legacy_C_ops
from paddle.vision import ops

from oracle import Cases, array, frozen, integers, normal, uniform

cases = Cases(grad=0, rtol=1e-4, atol=1e-5)


def boxes(*shape, extent=20.0, dtype="float32"):
    """They overlap often, and some reach beyond `extent`."""

    def corners(drawn):
        low = (drawn[..., :2] - 0.1) * extent * 0.7
        return np.concatenate([low, low + (drawn[..., 2:] + 0.1) * extent * 0.6], -1).astype(dtype)

    return uniform(*shape, 4, low=0.0, high=1.0, dtype=dtype).map(corners)


def scores(*shape):
    return uniform(*shape, low=0.0, high=1.0)


def counts(*values):
    return array(values, dtype="int32")


DEGENERATE = [
    [0, 0, 4, 4],
    [0, 1, 0, 3],
    [0, 2, 0, 4],
    [3, 3, 1, 1],
    [0, 0, 4, 4],
    [0, 0, 4, 2],
    [9, 9, 9, 9],
]

cases.table(
    {
        "nms": lambda b, s, c: ops.nms(b),
        "nms_scores": lambda b, s, c: ops.nms(b, 0.5, s),
        "nms_categories": lambda b, s, c: ops.nms(b, 0.2, s, c, [0, 2, 3]),
        "nms_top_k": lambda b, s, c: ops.nms(b, 0.2, s, c, [0, 1, 2, 3], 7),
    },
    boxes(90),
    scores(90),
    integers(90, high=4),
)
cases.add("nms_float64", lambda b: ops.nms(b, 0.4), boxes(30, dtype="float64"))
cases.add("nms_degenerate", lambda b: ops.nms(b, 0.5), array(DEGENERATE, dtype="float32"))
cases.add("nms_bad_boxes", ops.nms, normal(3, 5), raises=ValueError, match=r"\[any, 4\]")

cases.table(
    {
        "multiclass": lambda b, s: _C_ops.multiclass_nms3(b, s, None, 0.3, -1, -1, 0.4, True, 1.0, -1),
        "multiclass_limits": lambda b, s: _C_ops.multiclass_nms3(b, s, None, 0.1, 15, 11, 0.3, False, 1.0, 1),
        "multiclass_eta": lambda b, s: _C_ops.multiclass_nms3(b, s, None, 0.1, -1, 70, 0.8, True, 0.9, 0),
        "multiclass_nothing": lambda b, s: _C_ops.multiclass_nms3(b, s, None, 2.0, 9, 9, 0.3, True, 1.0, 0),
        "matrix": lambda b, s: ops.matrix_nms(b, s, 0.3, 0.25, -1, -1, return_index=True),
        "matrix_gaussian": lambda b, s: ops.matrix_nms(b, s, 0.1, 0.2, 12, 20, True, 1.5, -1, False),
        "matrix_nothing": lambda b, s: ops.matrix_nms(b, s, 2.0, 0.2, 12, 20, return_index=True),
        "matrix_native": lambda b, s: _C_ops.matrix_nms(b, s, 0.2, 10, 8, 0.1, False, 2.0, 0, True),
        "matrix_legacy": lambda b, s: _legacy_C_ops.matrix_nms(
            b, s, "score_threshold", 0.2, "post_threshold", 0.1, "nms_top_k", 9, "keep_top_k", 5
        ),
    },
    boxes(2, 40),
    scores(2, 3, 40),
)
cases.add(
    "multiclass_degenerate",
    lambda b, s: _C_ops.multiclass_nms3(b, s, None, 0.0, -1, -1, 0.5, True, 1.0, -1),
    array([DEGENERATE], dtype="float32"),
    array([[[0.9, 0.8, 0.7, 0.6, 0.5, 0.5, 0.5]]], dtype="float32"),
)
cases.add(
    "multiclass_of_regions",
    lambda b, s, n: _C_ops.multiclass_nms3(b, s, n, 0.2, -1, 12, 0.4, True, 1.0, 2),
    boxes(30, 3),
    scores(30, 3),
    counts(25, 0, 5),
)

cases.table(
    {
        "roi_align": lambda x, b, n: ops.roi_align(x, b, n, 3, 0.85),
        "roi_align_fixed": lambda x, b, n: ops.roi_align(x, b, n, (2, 3), 0.85, 2),
        "roi_align_unaligned": lambda x, b, n: ops.roi_align(x, b, n, (3, 2), 0.1, 0, False),
        "roi_align_layer": lambda x, b, n: ops.RoIAlign(2, 0.9)(x, b, n),
        "roi_pool": lambda x, b, n: ops.roi_pool(x, b, n, (2, 3), 0.5),
        "roi_pool_layer": lambda x, b, n: ops.RoIPool(3)(x, b, n),
    },
    normal(3, 4, 9, 11),
    frozen(boxes(7)),
    counts(3, 0, 4),
    grad=1,
)
cases.add(
    "roi_align_nothing", lambda x, b, n: ops.roi_align(x, b, n, 2), normal(1, 2, 4, 4), boxes(0), counts(0)
)
cases.add(
    "roi_align_bad_counts",
    lambda x, b, n: ops.roi_align(x, b, n, 2),
    normal(2, 2, 4, 4),
    boxes(3),
    counts(3),
    raises=ValueError,
    match="boxes_num",
)

cases.add(
    "deform_conv2d",
    lambda x, o, w, b: ops.deform_conv2d(x, o, w, b, padding=1),
    normal(2, 3, 5, 4),
    normal(2, 18, 5, 4),
    normal(4, 3, 3, 3),
    normal(4),
    grad=1,
)
cases.add(
    "deform_conv2d_groups",
    lambda x, o, w, m: ops.deform_conv2d(x, o, w, None, (2, 1), (1, 2), (1, 2), 3, 2, m),
    normal(2, 6, 6, 5),
    normal(2, 36, 4, 5),
    normal(6, 3, 2, 3),
    normal(2, 18, 4, 5),
    grad=1,
)
cases.layers(
    {"deform_layer": lambda: ops.DeformConv2D(2, 3, 2)}, normal(1, 2, 4, 4), normal(1, 8, 3, 3), grad=1
)

VARIANCE = [0.1, 0.1, 0.2, 0.3]
cases.table(
    {
        "prior_box": lambda x, image: ops.prior_box(x, image, [4.0]),
        "prior_box_ratios": lambda x, image: ops.prior_box(
            x, image, [4, 9], [8, 20], [2, 1, 3], flip=True, clip=True
        ),
        "prior_box_order": lambda x, image: ops.prior_box(
            x, image, [4], [8], [2], VARIANCE, steps=[5, 7], offset=0.2, min_max_aspect_ratios_order=True
        ),
        "anchors": lambda x, _: _legacy_C_ops.anchor_generator(
            x,
            "anchor_sizes",
            [32.0, 64.0],
            "aspect_ratios",
            [0.5, 1.0, 2.0],
            "variances",
            VARIANCE,
            "stride",
            [16.0, 8.0],
        ),
    },
    normal(1, 2, 3, 4),
    normal(1, 3, 18, 30),
)
cases.table(
    {
        "encode": (lambda p, v, t: ops.box_coder(p, v + 0.1, t), boxes(5), scores(5, 4), boxes(3)),
        "encode_pixels": (
            lambda p, t: ops.box_coder(p, VARIANCE, t, box_normalized=False),
            boxes(5),
            boxes(3),
        ),
        "decode": (
            lambda p, v, t: ops.box_coder(p, v, t, "decode_center_size"),
            boxes(5),
            scores(5, 4),
            normal(3, 5, 4),
        ),
        "decode_axis": (
            lambda p, t: ops.box_coder(p, VARIANCE, t, "decode_center_size", False, 1),
            boxes(3),
            normal(3, 5, 4),
        ),
        "decode_legacy": (
            lambda p, t: _legacy_C_ops.box_coder(p, None, t, "code_type", "decode_center_size"),
            boxes(5),
            normal(3, 5, 4),
        ),
    }
)

SIZES = array([[60, 90], [48, 40]], dtype="int32")
cases.add(
    "yolo_box", lambda x, s: ops.yolo_box(x, s, [10, 13, 16, 30], 3, 0.4, 8), normal(2, 16, 3, 4), SIZES
)
cases.add(
    "yolo_box_iou_aware",
    lambda x, s: ops.yolo_box(x, s, [10, 13, 16, 30], 2, 0.4, 8, False, None, 1.2, True, 0.3),
    normal(2, 16, 3, 4),
    SIZES,
)

cases.table(
    {
        "proposals": lambda *x: ops.generate_proposals(*x, return_rois_num=True),
        "proposals_limits": lambda *x: ops.generate_proposals(*x, 30, 9, 0.7, 3.0, 0.9, True, True),
        "proposals_all": lambda *x: ops.generate_proposals(*x, 99, 5, 0.0, return_rois_num=True),
        "proposals_too_small": lambda *x: ops.generate_proposals(*x, min_size=13.0, return_rois_num=True),
        "proposals_legacy": lambda *x: _legacy_C_ops.generate_proposals_v2(
            *x, "pre_nms_topN", 25, "post_nms_topN", 8, "nms_thresh", 0.5, "min_size", 0.1, "eta", 1.0
        ),
    },
    scores(2, 3, 4, 5),
    normal(2, 12, 4, 5),
    array([[22, 25], [12, 19]], dtype="float32"),
    boxes(4, 5, 3),
    scores(4, 5, 3, 4),
)
cases.table(
    {
        "levels": lambda b, n: ops.distribute_fpn_proposals(b, 2, 5, 4, 224, rois_num=n),
        "levels_native": lambda b, n: _C_ops.distribute_fpn_proposals(b, n, 2, 4, 3, 150, True),
    },
    boxes(20, extent=600.0),
    counts(12, 8),
)
cases.add("argsort_native", lambda x: _C_ops.argsort(x, 0, True, False), normal(5, 2), grad=1)
cases.add(
    "argsort_legacy", lambda x: paddle._legacy_C_ops.argsort(x, "axis", 0, "descending", True), normal(6)
)
