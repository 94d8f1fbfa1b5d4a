"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.autocast import autocasts
from oarlock.eager.core.dispatch import apply, scalar
from oarlock.eager.core.fusing import fused
from oarlock.eager.core.mode import has_effects
from oarlock.runtime.ir.symbolic import require
from oarlock.runtime.ops.arithmetic import keep_where, where
from oarlock.runtime.ops.movement import copy, expand
from oarlock.runtime.ops.sources import iota

from .activation import softmax
from .dropouts import dropout
from .layouts import in_dtype, require_rank, reshaped

_NAME = "scaled_dot_product_attention"


def _by_head(x: Tensor, heads: Any) -> Tensor:
    """From [batch, length, groups, width] to [batch, heads, length, width]; a group serves several heads."""
    batch, length, groups, width = x._dims
    x = x.transpose([0, 2, 1, 3])
    if groups == heads:
        return x
    shared = expand(x.unsqueeze(2), shape=(batch, groups, heads // groups, length, width))
    return reshaped(shared, batch, heads, length, width)


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    (batch, _, heads, width), groups = query._dims, key._dims[2]
    error = lambda: ValueError(
        f"{_NAME}: query {query.shape}, key {key.shape} and value {value.shape} do not match"
    )
    # A check, unlike a `raise`, adds no path to a captured loop whose key/value cache grows.
    for a, b in (*zip(key._dims[:3], value._dims), (key._dims[0], batch), (key._dims[3], width)):
        require(a == b, error, standalone=True)
    if not (groups == heads or (enable_gqa and groups > 0 and heads % groups == 0)):
        raise error()


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype.is_bool:
        return where(mask, scores, scalar(-math.inf, scores.dtype))
    return scores + mask


def masked_scores(scores: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The scores under a bool or additive mask, and which queries may attend to any key.

    The softmax of a fully masked row would be NaN. So such a row stays unmasked, and the caller zeroes its result.
    """
    if mask.dtype.is_bool:
        attends = mask.any(-1, keepdim=True)
        return _masked(scores, mask | ~attends), attends
    mask = in_dtype(mask, scores.dtype)
    attends = (mask != -math.inf).any(-1, keepdim=True)
    return _masked(scores, keep_where(attends, mask)), attends


@autocasts("scaled_dot_product_attention", keeps=("attn_mask",))
@has_effects
@fused
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value` for each head of [batch, length, heads, width].

    The batch axis may be left out. A bool mask is True where attention is allowed. `is_causal` replaces
    the mask, as in Paddle. With `enable_gqa`, query heads may share a head of `key` and `value`.
    A query whose keys are all masked gives zeros.
    """
    if backend is not None:
        raise NotImplementedError(f"{_NAME}: backend={backend!r} is not supported; leave it out")
    require_rank(_NAME, query, 3, 4)
    rank = query.ndim
    for operand in (key, value):
        require_rank(_NAME, operand, rank, rank)
    if rank == 3:
        query, key, value = query.unsqueeze(0), key.unsqueeze(0), value.unsqueeze(0)
    _check_shapes(query, key, value, enable_gqa)
    _, length, heads, width = query._dims
    query, key, value = (_by_head(x, heads) for x in (query, key, value))
    scores = (query * (width**-0.5 if scale is None else scale)).matmul(key, transpose_y=True)
    attends = None
    if is_causal:
        scores = _masked(scores, apply(iota, shape=(key._dims[2],)) <= apply(iota, shape=(length, 1)))
    elif attn_mask is not None:
        scores, attends = masked_scores(scores, attn_mask)
    out = dropout(softmax(scores), dropout_p if training else 0.0).matmul(value)
    if attends is not None:
        out = keep_where(attends, out)
    out = out.transpose([0, 2, 1, 3])
    return copy(out[0] if rank == 3 else out)
