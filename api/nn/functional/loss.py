"""Losses that compare two tensors element by element, or row by row.

As in Paddle, the labels of the losses on probabilities are constants: no gradient reaches them.
"""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_tensor_argument
from oarlock.eager.functions.operands import promote_types
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops import arithmetic, elementary, losses
from oarlock.runtime.ops.arithmetic import keep_where, where
from oarlock.runtime.ops.movement import detach

from .activation import log_sigmoid, require_float
from .layouts import in_dtype, widened
from .vectors import at_most, flat_at_zero, pairwise_distance

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss", "gaussian_nll_loss",
    "hinge_embedding_loss", "kl_div", "l1_loss", "log_loss", "margin_ranking_loss", "mse_loss",
    "poisson_nll_loss", "sigmoid_focal_loss", "smooth_l1_loss", "soft_margin_loss", "square_error_cost",
    "triplet_margin_loss",
]  # fmt: skip


def checked_reduction(name: str, reduction: str, *others: str) -> str:
    if reduction not in ("mean", "sum", "none", *others):
        choices = ", ".join(map(repr, ("mean", "sum", "none", *others)))
        raise ValueError(f"{name}: reduction must be one of {choices}, not {reduction!r}")
    return reduction


def reduced(name: str, loss: Tensor, reduction: str) -> Tensor:
    if reduction == "mean":
        return loss.mean()
    return loss.sum() if checked_reduction(name, reduction) == "sum" else loss


def _require_alike(name: str, input: Tensor, label: Tensor) -> None:
    if require_float(name, input).ndim != as_tensor_argument(name, label).ndim or input._dims != label._dims:
        raise ValueError(f"{name}: the input has the shape {input.shape}, but the label {label.shape}")


@autocasts("square_error_cost")
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2`."""
    return arithmetic.square(as_tensor_argument("square_error_cost", input) - label)


@autocasts("mse_loss")
@fused
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The squared difference. Like every `reduction`, this one is "mean", "sum" or "none"."""
    return reduced("mse_loss", arithmetic.square(as_tensor_argument("mse_loss", input) - label), reduction)


@autocasts("l1_loss")
@fused
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None) -> Tensor:
    """The absolute difference."""
    return reduced("l1_loss", (as_tensor_argument("l1_loss", input) - label).abs(), reduction)


@autocasts("smooth_l1_loss")
@fused
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: half the square up to `delta`, and linear beyond. Unless `is_huber`, over `delta`."""
    _require_alike("smooth_l1_loss", input, label)
    if delta < 0:
        raise ValueError(f"smooth_l1_loss: delta cannot be negative, but is {delta}")
    error = input - label
    size = error.abs()
    if not is_huber and delta == 0:
        return reduced("smooth_l1_loss", size, reduction)
    loss = where(size <= delta, error * error * 0.5, (size - 0.5 * delta) * delta)
    return reduced("smooth_l1_loss", loss if is_huber else loss / delta, reduction)


@autocasts("binary_cross_entropy")
@fused
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The cross-entropy of the probabilities `input`. Logarithms stop at -100."""
    _require_alike("binary_cross_entropy", input, label)
    loss = losses.binary_cross_entropy(at_most("binary_cross_entropy: probabilities", input, 1), label)
    return reduced("binary_cross_entropy", loss if weight is None else loss * weight, reduction)


@autocasts("binary_cross_entropy_with_logits")
@fused
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logit), label)`, stably. `pos_weight` scales the positives' term."""
    _require_alike("binary_cross_entropy_with_logits", logit, label)
    label, log_probability = detach(label), log_sigmoid(logit)
    if pos_weight is not None:
        log_probability = log_probability * ((detach(pos_weight) - 1) * label + 1)
    loss = (1 - label) * logit - log_probability
    return reduced("binary_cross_entropy_with_logits", loss if weight is None else loss * weight, reduction)


@autocasts("sigmoid_focal_loss")
@fused
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross-entropy times the chance of a miss to the power `gamma`. Positives weigh `alpha`."""
    if normalizer is not None and normalizer.ndim > 1:
        raise ValueError(f"sigmoid_focal_loss: normalizer has at most one axis, not {normalizer.shape}")
    loss = binary_cross_entropy_with_logits(logit, label, reduction="none")
    probability = elementary.sigmoid(logit)
    miss = probability * (1 - label) + (1 - probability) * label
    certain = miss == 0  # the sigmoid has saturated, and a derivative of the power may be infinite
    focus = where(certain, miss._scalar(0) ** gamma, where(certain, miss._scalar(1), miss) ** gamma)
    loss = loss * (label * alpha + (1 - label) * (1 - alpha)) * focus
    return reduced("sigmoid_focal_loss", loss if normalizer is None else loss / normalizer, reduction)


@autocasts("log_loss")
def log_loss(input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None) -> Tensor:
    """The cross-entropy of each probability, with `epsilon` added inside both logarithms."""
    _require_alike("log_loss", input, label)
    label, data = detach(label), widened("log_loss", input)
    loss = (label - 1) * elementary.log(1 - data + epsilon) - label * elementary.log(data + epsilon)
    return in_dtype(loss, promote_types(input.dtype, label.dtype))


@autocasts("kl_div")
@fused
def kl_div(
    input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False, name: str | None = None
) -> Tensor:
    """`label * (log(label) - input)`, for log-probabilities `input`. "batchmean" is the sum per sample."""
    _require_alike("kl_div", input, label)
    label = detach(label)
    if log_target:
        loss = keep_where(label != -math.inf, elementary.exp(label) * (label - input))
    else:
        loss = keep_where(~(label <= 0), label * (elementary.log(label) - input))
    if checked_reduction("kl_div", reduction, "batchmean") == "batchmean":
        return in_dtype(widened("kl_div", loss).sum() / (input._dims[0] if input.ndim else 1), loss.dtype)
    return reduced("kl_div", loss, reduction)


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`rate - label * log(rate)`, where `input` is the rate or its logarithm. `full` adds Stirling's `log(label!)`."""
    _require_alike("poisson_nll_loss", input, label)
    if epsilon <= 0:
        raise ValueError(f"poisson_nll_loss: epsilon must be positive, not {epsilon}")
    data = widened("poisson_nll_loss", input)
    counts = label.astype(data.dtype)
    loss = data.exp() - counts * data if log_input else data - counts * (data + epsilon).log()
    if full:
        safe = where(counts > 1, counts, counts._scalar(1))
        loss = loss + keep_where(counts > 1, safe * safe.log() - safe + 0.5 * (2 * math.pi * safe).log())
    return in_dtype(reduced("poisson_nll_loss", loss, reduction), input.dtype)


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The negative log-density of `label` under a normal distribution; only with `full` its constant term too.

    The last axis of `variance` may be 1 or missing. It counts as at least `epsilon`, and has a gradient there too.
    """
    data, spread = widened("gaussian_nll_loss", input), widened("gaussian_nll_loss", variance)
    if spread.ndim == input.ndim - 1:
        spread = spread.unsqueeze(-1)
    error = lambda: ValueError(
        f"gaussian_nll_loss: a variance of {variance.shape} does not fit an input of {input.shape}"
    )
    if spread.shape[:-1] != input.shape[:-1]:
        raise error()
    width = math.prod(spread._dims[-1:])
    require((width == math.prod(input._dims[-1:])) | (width == 1), error, standalone=True)
    spread = at_most("gaussian_nll_loss: variances", spread, math.inf)
    spread = where(spread < epsilon, spread - detach(spread) + epsilon, spread)
    loss = 0.5 * (spread.log() + (data - label).square() / spread)
    loss = loss + math.log(2 * math.pi) / 2 if full else loss
    return in_dtype(reduced("gaussian_nll_loss", loss, reduction), input.dtype)


@autocasts("margin_ranking_loss")
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much `label * (input - other)` falls short of `margin`, for labels of 1 and -1."""
    shortfall = (other - require_float("margin_ranking_loss", input)) * label + margin
    return reduced("margin_ranking_loss", elementary.relu(shortfall), reduction)


@autocasts("soft_margin_loss")
def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`log(1 + exp(-label * input))`, for labels of 1 and -1."""
    _require_alike("soft_margin_loss", input, label)
    return reduced("soft_margin_loss", -log_sigmoid(label.astype(input.dtype) * input), reduction)


@autocasts("hinge_embedding_loss")
def hinge_embedding_loss(
    input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`input` where the label is 1, and its shortfall from `margin` where it is -1."""
    shortfall = elementary.relu(margin - require_float("hinge_embedding_loss", input))
    loss = keep_where(label == 1, input) + keep_where(label == -1, shortfall)
    return reduced("hinge_embedding_loss", loss, reduction)


@autocasts("cosine_embedding_loss")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """1 less the rows' cosine where the label is 1, and its excess over `margin` where it is -1."""
    _require_alike("cosine_embedding_loss", input1, input2)
    if label.ndim != 1 or input1.ndim > 2:
        raise ValueError(f"cosine_embedding_loss takes rows and labels, not {input1.shape} and {label.shape}")
    a, b = (widened("cosine_embedding_loss", x) for x in (input1, input2))
    squares = [(x * x).sum(-1) for x in (a, b)]
    cosine = (a * b).sum(-1) / ((squares[0] + 1e-11) * (squares[1] + 1e-11)).sqrt()
    cosine = flat_at_zero(cosine, promote_types(input1.dtype, input2.dtype), *squares)
    loss = keep_where(label == 1, 1 - cosine) + keep_where(label == -1, elementary.relu(cosine - margin))
    return reduced("cosine_embedding_loss", loss, reduction)


@autocasts("triplet_margin_loss")
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much `negative` fails to lie `margin` further from `input` than `positive` does.

    With `swap`, its distance from `positive` counts instead where that is smaller.
    """
    if margin < 0:
        raise ValueError(f"triplet_margin_loss: margin cannot be negative, but is {margin}")
    near, far = (pairwise_distance(input, other, p, epsilon) for other in (positive, negative))
    if swap:
        far = arithmetic.minimum(far, pairwise_distance(positive, negative, p, epsilon))
    return reduced("triplet_margin_loss", elementary.relu(near - far + margin), reduction)
