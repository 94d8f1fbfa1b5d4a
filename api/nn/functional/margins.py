"""Losses on rows of scores for classes, or of embeddings, that are less common than cross-entropy."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.functions.creation import zeros, zeros_like
from oarlock.eager.functions.creation.arguments import as_tensor_argument
from oarlock.eager.functions.structure import index_add, index_select, nonzero, take_along_axis
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ops.arithmetic import keep_where
from oarlock.runtime.ops.elementary import relu
from oarlock.runtime.ops.losses import within
from oarlock.runtime.ops.sources import iota

from .activation import log_sigmoid, log_softmax, require_float
from .layouts import in_dtype, require_rank, reshaped, widened
from .loss import _require_alike, reduced
from .vectors import as_int64, at_most, one_hot

__all__ = [
    "dice_loss",
    "multi_label_margin_loss",
    "multi_label_soft_margin_loss",
    "multi_margin_loss",
    "npair_loss",
]


def _integer_labels(name: str, label: Tensor) -> Tensor:
    if not as_tensor_argument(name, label).dtype.is_integer:
        raise TypeError(f"{name} takes integer labels, not {label.dtype.label}{label.shape}")
    return as_int64(label)


def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-05, name: str | None = None) -> Tensor:
    """The mean over the batch of 1 less the overlap of the probabilities, on the last axis, with the labels."""
    data, label = widened("dice_loss", input), _integer_labels("dice_loss", label)
    if input.ndim < 2 or label.shape != [*input.shape[:-1], 1]:
        raise AssertionError(f"dice_loss: labels of {label.shape} are not one for each row of {input.shape}")
    truth, axes = one_hot(label.squeeze(-1), input.shape[-1]).astype(data.dtype), list(range(1, input.ndim))
    overlap = 2 * (data * truth).sum(axes) / (data.sum(axes) + truth.sum(axes) + epsilon)
    return in_dtype((1 - overlap).mean(), input.dtype)


def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """The cross-entropy of each anchor's products with all positives, against those of its label, plus a penalty."""
    _require_alike("npair_loss", anchor, positive)
    require_rank("npair_loss", anchor, 2, 2)
    if math.prod(anchor._dims) == 0 or math.prod(labels._dims) != anchor._dims[0]:
        raise ValueError(f"npair_loss needs rows with a label each, not {anchor.shape} and {labels.shape}")
    labels = reshaped(labels, anchor._dims[0], 1)
    alike = (labels == labels.t()).astype(anchor.dtype)
    entropies = -(alike * log_softmax(anchor @ positive.t())).sum(1) / alike.sum(1)
    return entropies.mean() + (anchor.square() + positive.square()).sum(1).mean() * (l2_reg / 4)


def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The binary cross-entropy of the logits `input`, averaged over the classes on the last axis."""
    _require_alike("multi_label_soft_margin_loss", input, label)
    label = label.astype(input.dtype)
    loss = (label - 1) * log_sigmoid(-input) - label * log_sigmoid(input)
    return reduced(
        "multi_label_soft_margin_loss", (loss if weight is None else loss * weight).mean(-1), reduction
    )


def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much the label's score fails to exceed each other by `margin`, to the power `p`, over the classes."""
    require_rank("multi_margin_loss", require_float("multi_margin_loss", input), 2, 2)
    (rows, classes), label = input._dims, _integer_labels("multi_margin_loss", label)
    if math.prod(label._dims) != rows or (weight is not None and weight.shape != [classes]):
        raise ValueError(
            f"multi_margin_loss: {input.shape} needs a label for each row, and a weight for each column"
        )
    label = at_most("multi_margin_loss: labels", reshaped(label, rows, 1), classes - 1)
    shortfall = relu(margin - take_along_axis(input, label, 1, broadcast=False) + input)
    loss = keep_where(apply(iota, shape=(classes,)) != label, shortfall if p == 1 else shortfall**p).mean(1)
    return reduced("multi_margin_loss", loss if weight is None else loss * weight[label[:, 0]], reduction)


def multi_label_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """By how much each label's score fails to exceed by 1 each score that is no label, over the classes.

    A row of `label` lists classes, up to its first -1.
    """
    what = "multi_label_margin_loss"
    require_rank(what, require_float(what, input), 2, 2)
    (rows, classes), label = input._dims, _integer_labels(what, label)
    if label.ndim != 2 or label._dims[0] != rows:
        raise ValueError(f"{what}: labels of {label.shape} are not a row for each of {input.shape}")
    label = apply(within, label, scalar(-1, int64), scalar(classes - 1, int64), what=f"{what}: labels")
    listed = nonzero((label < 0).astype(int64).cumsum(1) == 0)
    row = listed[:, 0]
    column = label[row, listed[:, 1]]
    is_label = zeros_like(input, "bool")
    is_label[row, column] = True
    shortfall = relu(1 - input[row, column].unsqueeze(1) + index_select(input, row))
    each = keep_where(~index_select(is_label, row), shortfall).sum(1)
    return reduced(what, index_add(zeros([rows], input.dtype), row, 0, each) / classes, reduction)
