"""Normalisation, dropout, embeddings, attention and losses."""

from __future__ import annotations

from typing import Any

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .operands import Entry, by_name, number, same_names


def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    *,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    stored = use_global_stats or (is_test and not trainable_statistics)
    out = F.batch_norm(x, mean, variance, scale, bias, not stored, momentum, epsilon, data_format, stored)
    return out, mean, variance


def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, begin_norm_axis: int
) -> Tensor:
    shape = x.shape
    rows = x.flatten(begin_norm_axis)
    return F.layer_norm(rows, rows.shape[-1:], scale, bias, epsilon).reshape(shape)


def _rms_norm(x: Tensor, scale: Tensor | None, *, normalized_shape: list[int], epsilon: float) -> Tensor:
    axes = list(range(-max(len(normalized_shape), 1), 0))
    wide = x.astype("float32") if x.dtype.is_half else x
    out = (wide * (wide.square().mean(axes, keepdim=True) + epsilon).rsqrt()).astype(x.dtype)
    return out if scale is None else out * scale


def _group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float, groups: int, data_format: str
) -> Tensor:
    return F.group_norm(x, groups, epsilon, scale, bias, data_format)


def _instance_norm(x: Tensor, scale: Tensor | None, bias: Tensor | None, *, epsilon: float) -> Tensor:
    return F.instance_norm(x, weight=scale, bias=bias, eps=epsilon)


def _dropout(
    x: Tensor,
    seed_tensor: Tensor | None,
    p: Tensor | float,
    *,
    is_test: bool,
    mode: str,
    seed: int,
    fix_seed: bool,
) -> Tensor:
    """As everywhere, the random numbers are not Paddle's."""
    mode = "downscale_in_infer" if mode == "downgrade_in_infer" else mode
    return F.dropout(x, number(p), training=not is_test, mode=mode)


def _embedding(
    x: Tensor, weight: Tensor, *, padding_idx: int, sparse: bool = False, **options: Any
) -> Tensor:
    return F.embedding(x, weight, None if padding_idx == -1 else padding_idx, sparse=sparse, **options)


def _prelu(x: Tensor, alpha: Tensor, *, data_format: str, mode: str) -> Tensor:
    return (
        paddle.where(x > 0, x, x * alpha) if mode == "element" else F.prelu(x, alpha.flatten(), data_format)
    )


def _flash_attn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    seed_offset: Tensor | None,
    mask: Tensor | None,
    *,
    dropout: float,
    causal: bool,
    return_softmax: bool,
    is_test: bool,
    rng_name: str,
) -> Tensor:
    """Its causal mask ends at the last key, where that of `scaled_dot_product_attention` starts at the first."""
    if causal:
        rows, columns = query.shape[1], key.shape[1]
        future = paddle.triu(paddle.full([rows, columns], float("-inf"), query.dtype), columns - rows + 1)
        mask = future if mask is None else mask + future
    return F.scaled_dot_product_attention(query, key, value, mask, dropout, training=not is_test)


def _cross_entropy_with_softmax(
    x: Tensor,
    label: Tensor,
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Tensor, Tensor]:
    if not use_softmax:
        losses = F.cross_entropy(x, label, None, ignore_index, "none", soft_label, axis, use_softmax)
        return x, losses.unsqueeze(axis) if losses.ndim < x.ndim else losses
    losses, chances = F.softmax_with_cross_entropy(x, label, soft_label, ignore_index, True, True, axis)
    return chances, losses


def _sigmoid_cross_entropy_with_logits(
    x: Tensor, label: Tensor, pos_weight: Tensor | None, *, normalize: bool, ignore_index: int
) -> Tensor:
    """Its `pos_weight` already holds the weight of each element's logarithm."""
    weighted = F.softplus(-x) if pos_weight is None else F.softplus(-x) * pos_weight
    counted = label != ignore_index
    losses = paddle.where(counted, (1 - label) * x + weighted, paddle.zeros_like(x))
    return losses / counted.astype(x.dtype).sum().clip(min=1e-5) if normalize else losses


def _warpctc(
    x: Tensor, labels: Tensor, lengths: Tensor, label_lengths: Tensor, *, blank: int, norm_by_times: bool
) -> Tensor:
    return F.ctc_loss(x, labels, lengths, label_lengths, blank, "none", norm_by_times).unsqueeze(1)


TABLE: dict[str, Entry] = {
    **same_names(F, "gumbel_softmax label_smooth log_loss nll_loss"),
    **by_name(_batch_norm, _group_norm, _instance_norm, _layer_norm, _rms_norm),
    **by_name(_dropout, _embedding, _flash_attn, _prelu),
    **by_name(_cross_entropy_with_softmax, _sigmoid_cross_entropy_with_logits),
    "bce_loss": lambda x, label: F.binary_cross_entropy(x, label, reduction="none"),
    "embedding_with_scaled_gradient": lambda *given, **attrs: _embedding(
        *given, scale_grad_by_freq=True, **attrs
    ),
    "huber_loss": lambda x, label, *, delta: F.smooth_l1_loss(x, label, "none", delta),
    "kldiv_loss": F.kl_div,
    "sync_batch_norm": _batch_norm,
    "warpctc": _warpctc,
}
