"""Losses, as functions and as layers."""

import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, frozen, integers, normal, positive, uniform

cases = Cases()
LOGITS, CLASSES, WEIGHT = normal(4, 3), array([2, 0, 1, 2]), frozen(positive(3))
SHARES = positive(4, 3).map(lambda x: x / x.sum(-1, keepdims=True))
CHANCES = uniform(4, 3, low=0.05, high=0.95)
SIGNS = frozen(array([1.0, -1.0, -1.0, 1.0]))
SPELLING = (
    normal(6, 3, 4),
    array([[1, 1, 2], [3, 2, 0], [2, 0, 0]], dtype="int32"),
    array([6, 4, 1]),
    array([3, 2, 1]),
)
ce = F.cross_entropy

for how in ("mean", "sum", "none"):
    rows = {
        "ce": (lambda x, y, how: ce(x, y, reduction=how), LOGITS, CLASSES),
        "ce_weighted": (lambda x, y, w, how: ce(x, y, w, 1, how), LOGITS, CLASSES, WEIGHT),
        "ce_soft": (lambda x, y, how: ce(x, y, reduction=how, soft_label=True), LOGITS, SHARES),
        "ce_soft_weighted": (
            lambda x, y, w, how: ce(x, y, w, -100, how, True),
            LOGITS,
            frozen(SHARES),
            WEIGHT,
        ),
        "ce_smoothed": (lambda x, y, how: ce(x, y, reduction=how, label_smoothing=0.1), LOGITS, CLASSES),
        "nll": (lambda x, y, w, how: F.nll_loss(x, y, w, 1, how), LOGITS, CLASSES, WEIGHT),
        "mse": (F.mse_loss, LOGITS, normal(3)),
        "l1": (F.l1_loss, LOGITS, normal(4, 1)),
        "huber": (F.smooth_l1_loss, LOGITS, normal(4, 3)),
        "bce": (F.binary_cross_entropy, CHANCES, CHANCES, positive(3)),
        "bce_logits": (F.binary_cross_entropy_with_logits, LOGITS, CHANCES, positive(3)),
        "kl": (F.kl_div, LOGITS, SHARES),
        "ctc": (F.ctc_loss, *SPELLING, 0),
    }
    for name, row in rows.items():
        cases.add(f"{name}_{how}", *row, how)

cases.table(
    {
        "ce_column": (lambda x, y: ce(x, y, reduction="none"), LOGITS, integers(4, 1, high=3)),
        "ce_int32": (ce, LOGITS, array([2, 0, 1, 2], dtype="int32")),
        "ce_float64": (ce, normal(4, 3, dtype="float64"), CLASSES),
        "ce_one_sample": (lambda x, y: ce(x, y, reduction="none"), normal(3), array(1)),
        "ce_ignored": lambda x, y: ce(x, y, ignore_index=2),
        "ce_ignored_by_default": (lambda x, y: ce(x, y, reduction="sum"), LOGITS, array([2, -100, 1, -100])),
        "ce_all_ignored": lambda x, y: ce(x, y * 0, ignore_index=0),
        "ce_channels_first": (lambda x, y: ce(x, y, axis=1), normal(2, 3, 2, 4), integers(2, 2, 4, high=3)),
        "ce_axis_kept": (
            lambda x, y: ce(x, y, None, 0, "none", axis=1),
            normal(2, 3, 4),
            integers(2, 1, 4, high=3),
        ),
        "ce_axis_weighted": (
            lambda x, y, w: ce(x, y, w, axis=1),
            normal(2, 3, 4),
            integers(2, 4, high=3),
            WEIGHT,
        ),
        "ce_first_axis": (lambda x, y: ce(x, y, axis=0), normal(3, 4), CLASSES),
        "ce_probabilities": (lambda x, y: ce(x, y, use_softmax=False), SHARES, CLASSES),
        "ce_soft_probabilities": (lambda x, y: ce(x, y, soft_label=True, use_softmax=False), SHARES, SHARES),
        "ce_soft_smoothed": (lambda x, y: ce(x, y, label_smoothing=0.2), LOGITS, frozen(SHARES)),
        "ce_smoothed_weighted": (lambda x, y, w: ce(x, y, w, label_smoothing=0.2), LOGITS, CLASSES, WEIGHT),
        "softmax_with_ce": lambda x, y: F.softmax_with_cross_entropy(x, y.unsqueeze(1)),
        "nll_ignored": (F.nll_loss, LOGITS, array([2, -100, 1, 0])),
        "nll_images": (
            lambda x, y: F.nll_loss(x, y, reduction="none"),
            normal(2, 3, 2, 2),
            integers(2, 2, 2, high=3),
        ),
        "smooth_l1": (lambda x, y: F.smooth_l1_loss(x, y, delta=0.5, is_huber=False), LOGITS, LOGITS),
        "square_error": (F.square_error_cost, LOGITS, LOGITS),
        "bce_saturated": (F.binary_cross_entropy, array([0.0, 1, 0, 1]), array([1.0, 0, 0, 1]), None, "none"),
        "bce_logits_far": (
            F.binary_cross_entropy_with_logits,
            array([-200.0, 0.1, 200]),
            array([1.0, 0.3, 0]),
        ),
        "log_loss": (F.log_loss, uniform(4, 1, low=0, high=1), uniform(4, 1, low=0, high=1)),
        "kl_batchmean": (F.kl_div, LOGITS, SHARES.map(lambda x: x * (x > 0.3)), "batchmean"),
        "kl_log_target": (F.kl_div, LOGITS, LOGITS, "mean", True),
        "focal": (F.sigmoid_focal_loss, LOGITS, frozen(CHANCES.map(lambda x: x.round()))),
        "focal_normalized": (F.sigmoid_focal_loss, LOGITS, CHANCES, positive(1), 0.6, 1.5, "mean"),
        "ctc_last_blank": (F.ctc_loss, normal(6, 3, 5), *SPELLING[1:], 4),
        "ctc_by_times": (F.ctc_loss, *SPELLING, 0, "sum", True),
        "ctc_too_short": (F.ctc_loss, *SPELLING[:2], array([3, 4, 1]), SPELLING[3], 0, "none"),
        "ctc_empty_label": (F.ctc_loss, *SPELLING[:3], array([3, 0, 1]), 0, "none"),
    },
    LOGITS,
    CLASSES,
)
cases.add(
    "softmax_returned",
    lambda x, y: F.softmax_with_cross_entropy(x, y, True, return_softmax=True),
    LOGITS,
    SHARES,
    grad=0,
)


@cases.case(LOGITS, CHANCES, WEIGHT)
def bce_logits_pos_weight(x, y, w):
    return nn.BCEWithLogitsLoss(pos_weight=w)(x, y.detach())


for name, (make, *inputs) in {
    "CrossEntropyLoss": (lambda: nn.loss.CrossEntropyLoss(ignore_index=0, reduction="sum"), LOGITS, CLASSES),
    "NLLLoss": (lambda: nn.loss.NLLLoss(ignore_index=0), LOGITS, CLASSES),
    "MSELoss": (lambda: nn.loss.MSELoss("sum"), LOGITS, LOGITS),
    "L1Loss": (lambda: nn.loss.L1Loss(), LOGITS, LOGITS),
    "SmoothL1Loss": (lambda: nn.SmoothL1Loss(delta=0.5), LOGITS, LOGITS),
    "BCELoss": (lambda: nn.BCELoss(), CHANCES, CHANCES),
    "KLDivLoss": (lambda: nn.KLDivLoss("batchmean"), LOGITS, SHARES),
    "CTCLoss": (lambda: nn.CTCLoss(), *SPELLING),
    "MarginRankingLoss": (lambda: nn.MarginRankingLoss(0.5), normal(4), normal(4), SIGNS),
    "SoftMarginLoss": (lambda: nn.SoftMarginLoss(), normal(4), SIGNS),
    "HingeEmbeddingLoss": (lambda: nn.HingeEmbeddingLoss(0.5), normal(4), SIGNS),
    "CosineEmbeddingLoss": (lambda: nn.CosineEmbeddingLoss(-0.5), LOGITS, LOGITS, SIGNS),
    "TripletMarginLoss": (lambda: nn.TripletMarginLoss(swap=True), LOGITS, LOGITS, LOGITS),
}.items():
    cases.build(name, make, *inputs)

for name, (match, *call) in {
    "ce_label_high": ("one is 3", ce, LOGITS, array([0, 3, 1, 1])),
    "ce_label_negative": ("one is -1", ce, LOGITS, array([0, -1, 1, 1])),
    "ce_label_count": (r"\[3\].*\[4, 3\]", ce, LOGITS, array([0, 1, 1])),
    "ce_soft_unannounced": ("do not fit", ce, LOGITS, SHARES),
    "ce_weight_count": ("weight", ce, LOGITS, CLASSES, positive(2)),
    "ce_reduction": ("reduction", ce, LOGITS, CLASSES, None, -100, "max"),
    "nll_label_high": ("one is 3", F.nll_loss, LOGITS, array([0, 3, 1, 1])),
    "mse_reduction": ("reduction", F.mse_loss, LOGITS, LOGITS, "max"),
    "bce_not_a_probability": ("one is 1.5", F.binary_cross_entropy, array([1.5]), array([1.0])),
    "bce_logits_shapes": ("shape", F.binary_cross_entropy_with_logits, LOGITS, normal(3)),
}.items():
    cases.add(name, *call, raises=ValueError, match=match)
