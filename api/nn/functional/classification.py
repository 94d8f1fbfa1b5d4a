"""Losses over an axis of classes. A label outside the classes raises, in native code too."""

from __future__ import annotations

import math
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.functions.creation.arguments import as_tensor_argument
from oarlock.eager.functions.math.reduction import widened
from oarlock.eager.functions.structure.shapes import replaced, result_shaped
from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ops import arithmetic, elementary, losses, movement, reductions
from oarlock.runtime.ops.arithmetic import keep_where, where
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.sources import iota

from .activation import checked_axis, log_softmax, require_float, softmax
from .layouts import in_dtype
from .loss import checked_reduction, reduced
from .vectors import as_int64, at_most

_NEVER = -1e30  # the logarithm of 0, finite so that differences of it are not NaN


def _class_axis(name: str, input: Tensor, axis: int, weight: Tensor | None) -> int:
    if not require_float(name, input).ndim:
        raise ValueError(f"{name}: the input needs an axis of classes")
    axis = checked_axis(name, input, axis)
    if weight is not None and math.prod(as_tensor_argument(name, weight)._dims) != input._dims[axis]:
        raise ValueError(
            f"{name}: a weight of the shape {weight.shape} does not fit {input._dims[axis]} classes"
        )
    return axis


def _classes(name: str, input: Tensor, label: Tensor, axis: int, ignored: int) -> tuple[Tensor, Tensor]:
    """The labels, with 0 for the ignored ones, and a mask of those that count."""
    dims = input._dims
    keeps_axis = as_tensor_argument(name, label).ndim == len(dims)
    expected = replaced(dims, axis, 1) if keeps_axis else replaced(dims, axis)
    if label.ndim != len(expected) or label._dims != expected:
        raise ValueError(
            f"{name}: labels of the shape {label.shape} do not fit an input of {input.shape} "
            f"with the classes on axis {axis}"
        )
    label = as_int64(label)
    counted = apply(arithmetic.not_equal, label, scalar(ignored, int64))
    return at_most(f"{name}: labels", keep_where(counted, label), dims[axis] - 1), counted


def _pick(x: Tensor, classes: Tensor, axis: int) -> Tensor:
    """The element of `x` at each of `classes`."""
    dims, shape = x._dims, classes._dims
    rows = apply(iota, shape=(*shape[:axis], *[1] * (len(shape) - axis)))
    position = rows * dims[axis] + classes
    if axis < len(dims) - 1:
        position = position * math.prod(dims[axis + 1 :]) + apply(iota, shape=dims[axis + 1 :])
    return apply(take, result_shaped(x, (math.prod(dims),)), position, axis=0)


def _one_hot(x: Tensor, classes: Tensor, axis: int) -> Tensor:
    """A mask of the elements of `x` at `classes`."""
    numbers = apply(iota, shape=(x._dims[axis], *[1] * (x.ndim - axis - 1)))
    return arithmetic.equal(result_shaped(classes, replaced(x._dims, axis, 1)), numbers)


def _weighted_mean(loss: Tensor, weights: Tensor) -> Tensor:
    """0 if nothing has weight."""
    total = widened(weights).sum()
    mean = widened(loss).sum() / where(total == 0, total._scalar(1), total)
    return in_dtype(mean, loss.dtype)


def _class_weights(weight: Tensor, classes: Tensor, counted: Tensor) -> Tensor:
    return keep_where(counted, take(result_shaped(weight, (math.prod(weight._dims),)), classes, axis=0))


def _log_of_probability(x: Tensor) -> Tensor:
    impossible = x == 0
    return where(impossible, x._scalar(-1e20), elementary.log(where(impossible, x._scalar(1), x)))


def _total(x: Tensor, axis: int) -> Tensor:
    return reductions.sum(x, axes=(axis, axis + 1), keep=True)


@autocasts("cross_entropy", keeps=("label",))
@fused
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The cross-entropy of logits, or without `use_softmax` of probabilities, whose classes lie on `axis`.

    `label` holds class numbers, with that axis left out or of size 1; or with `soft_label` distributions,
    which receive no gradient. `weight` has a factor for each class, and "mean" divides by the sum of the
    samples' weights. A label equal to `ignore_index` adds no loss, and does not count in the mean.
    """
    checked_reduction("cross_entropy", reduction)
    axis = _class_axis("cross_entropy", input, axis, weight)
    if soft_label and ignore_index != -100 and reduction == "mean":
        raise ValueError(
            f"cross_entropy: a mean over soft labels cannot have an ignore_index of {ignore_index}"
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: label_smoothing must lie between 0 and 1, not {label_smoothing}")
    dims, counted = input._dims, None
    smoothed = label_smoothing > 0
    if soft_label or smoothed:
        if as_tensor_argument("cross_entropy", label).ndim == len(dims) and label._dims == dims:
            shares = arithmetic.cast(movement.detach(label), dtype=input.dtype)
        elif smoothed:
            classes, counted = _classes("cross_entropy", input, label, axis, ignore_index)
            counted = result_shaped(counted, replaced(dims, axis, 1))
            shares = arithmetic.cast(_one_hot(input, classes, axis), dtype=input.dtype)
        else:
            raise ValueError(
                f"cross_entropy: soft labels of the shape {label.shape} do not fit {input.shape}"
            )
        if smoothed:
            shares = shares * (1 - label_smoothing) + label_smoothing / dims[axis]
            shares = shares if counted is None else keep_where(counted, shares)
        logs = log_softmax(input, axis) if use_softmax else _log_of_probability(input)
        loss = -_total(keep_where(shares != 0, shares * logs), axis)
        if weight is not None:
            weights = _total(
                shares * result_shaped(weight, (dims[axis], *[1] * (len(dims) - axis - 1))), axis
            )
    else:
        classes, counted = _classes("cross_entropy", input, label, axis, ignore_index)
        if use_softmax:
            # A sum joins the loop of the softmax, and so does its gradient, where picking would store both.
            logs = _total(keep_where(_one_hot(input, classes, axis), log_softmax(input, axis)), axis)
            logs = result_shaped(logs, classes._dims)
        else:
            logs = _log_of_probability(_pick(input, classes, axis))
        loss = keep_where(counted, -logs)
        if weight is not None:
            weights = _class_weights(weight, classes, counted)
    if weight is not None:
        loss = loss * weights
        if reduction == "mean":
            return _weighted_mean(loss, weights)
    elif reduction == "mean" and counted is not None:
        return _weighted_mean(loss, arithmetic.cast(counted, dtype=loss.dtype))
    return reduced("cross_entropy", loss, reduction)


@autocasts("cross_entropy", keeps=("label",))
@fused
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """`cross_entropy` for each sample, with the class axis kept; with `return_softmax`, the softmax as well.

    The computation is always the stable one, as Paddle's is on a CPU.
    """
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    loss = result_shaped(loss, replaced(logits._dims, axis % logits.ndim, 1))
    return (loss, softmax(logits, axis)) if return_softmax else loss


@autocasts("nll_loss")
@fused
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability at each label, with the classes on axis 1. Ignored labels do not count."""
    axis = _class_axis("nll_loss", input, 1, weight)
    if not as_tensor_argument("nll_loss", label).dtype.is_integer:
        raise TypeError(f"nll_loss takes integer labels, not {label.dtype.label}{label.shape}")
    classes, counted = _classes("nll_loss", input, label, axis, ignore_index)
    classes, counted = (result_shaped(x, replaced(input._dims, axis)) for x in (classes, counted))
    loss = keep_where(counted, -_pick(input, classes, axis))
    if weight is None:
        weights = arithmetic.cast(counted, dtype=loss.dtype)
    else:
        weights = _class_weights(movement.detach(weight), classes, counted)
        loss = loss * weights
    return _weighted_mean(loss, weights) if reduction == "mean" else reduced("nll_loss", loss, reduction)


def _interleaved(blank: Tensor, x: Tensor) -> Tensor:
    """[batch, 2 * length + 1]: the rows of `x`, with `blank` before, between and after their elements."""
    batch, length = x._dims
    blanks = movement.expand(blank, shape=(batch, 2 * length + 1))
    return movement.update(blanks, x, window=(movement.Span(0, batch), movement.Span(1, length, 2)))


def _alignments(logs: Tensor, labels: Tensor, fresh: Tensor, blank: int) -> Tensor:
    """The log-probability of having spelled each prefix of the labels and blanks by each time."""
    times, batch, classes = logs._dims
    symbols = _interleaved(scalar(blank, int64), labels)
    position = apply(iota, shape=(batch, 1)) * classes + symbols
    emitted = take(result_shaped(logs, (times, batch * classes)), position, axis=1)
    move, time = apply(iota, shape=(losses.MOVES, 1, 1, 1)), apply(iota, shape=(times, 1, 1))
    state = apply(iota, shape=symbols._dims[1:])
    skips_blank = _interleaved(fresh._scalar(False), fresh)
    allowed = (state >= move) & ((time > 0) | (state == move)) & ((move < 2) | skips_blank)
    moves = where(allowed, logs._scalar(0), logs._scalar(_NEVER))
    return losses.path_logsumexp(arithmetic.maximum(emitted, logs._scalar(_NEVER)), moves)


@autocasts("ctc_loss")
@fused
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification of logits [time, batch, classes], for padded `labels`.

    A softmax is applied first. "mean" divides each loss by its label's length. `norm_by_times` divides the
    gradient, but not the loss, by the input's length. As in Paddle, a label that is too long for its input
    has a loss of 0; `zero_infinity` does the same for one whose probability is 0.
    """
    checked_reduction("ctc_loss", reduction)
    given = require_float("ctc_loss", log_probs), labels, input_lengths, label_lengths
    if [x.ndim for x in given] != [3, 2, 1, 1] or any(x._dims[0] != log_probs._dims[1] for x in given[1:]):
        raise ValueError(
            "ctc_loss takes the shapes [time, batch, classes], [batch, length], [batch] and [batch], "
            f"not {[x.shape for x in given]}"
        )
    times, batch, classes = log_probs._dims
    if not 0 <= blank < classes:
        raise ValueError(f"ctc_loss: blank ({blank}) is not one of the {classes} classes")
    longest = labels._dims[1]
    durations = at_most("ctc_loss: input_lengths", as_int64(input_lengths), times)
    lengths = at_most("ctc_loss: label_lengths", as_int64(label_lengths), longest)
    place = apply(iota, shape=(longest,))
    present = place < result_shaped(lengths, (batch, 1))
    labels = at_most("ctc_loss: labels", keep_where(present, as_int64(labels)), classes - 1)
    fresh = (place == 0) | (labels != take(labels, place - 1, axis=1))  # a repeat needs a blank before it
    logs = log_softmax(log_probs, 2, float32 if log_probs.dtype.is_half else None)

    spelled = _alignments(logs, labels, fresh, blank)
    end = ((durations - 1) * batch + apply(iota, shape=(batch,))) * (2 * longest + 1) + 2 * lengths
    flat, has_label = result_shaped(spelled, (math.prod(spelled._dims),)), lengths > 0
    on_blank = take(flat, end, axis=0)
    on_label = where(has_label, take(flat, end - as_int64(has_label), axis=0), logs._scalar(_NEVER))
    peak = movement.detach(arithmetic.maximum(on_blank, on_label))
    loss = -(peak + elementary.log(elementary.exp(on_blank - peak) + elementary.exp(on_label - peak)))

    if norm_by_times:
        held = movement.detach(loss)
        loss = held + (loss - held) / durations.clip(min=1).astype(loss.dtype)
    loss = where(loss > -_NEVER / 2, loss._scalar(0 if zero_infinity else math.inf), loss)
    fits = (lengths + as_int64(present & ~fresh).sum(1) <= durations) & (durations > 0)
    loss = keep_where(fits, loss)
    if reduction == "mean":
        loss = loss / lengths.clip(min=1).astype(loss.dtype)
    return reduced("ctc_loss", loss, reduction).astype(log_probs.dtype)
