"""Multi-head attention and the Transformer built from it. Sequences are [batch, length, features]."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import full
from oarlock.eager.functions.structure import concat, triu
from oarlock.eager.layers import Layer
from oarlock.runtime.ops.arithmetic import keep_where

from .. import functional as F
from ..functional.attention import masked_scores
from ..functional.layouts import require_rank
from .container import LayerList
from .dropouts import Dropout
from .linear import Linear
from .norm import LayerNorm

__all__ = [
    "MultiHeadAttention",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


class Cache(NamedTuple):
    """The keys and values so far, as [batch, heads, length, width]. Each call extends them."""

    k: Tensor
    v: Tensor


class StaticCache(NamedTuple):
    """Keys and values that were projected once, and that every call uses in place of its own."""

    k: Tensor
    v: Tensor


def _convert_attention_mask(attn_mask: Any, dtype: Any) -> Any:
    """A mask to add to the scores. One of bools or integers has 1 where attention is allowed."""
    if attn_mask is None or attn_mask.dtype == dtype:
        return attn_mask
    if attn_mask.dtype.is_floating_point:
        return attn_mask.astype(dtype)
    if dtype.is_half:  # 1e9 would overflow, and 0 * inf is NaN
        return ((attn_mask.astype("float32") - 1.0) * 1e9).astype(dtype)
    return (attn_mask.astype(dtype) - 1.0) * 1e9


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    """An attribute for each of `n` parts."""
    if not isinstance(param_attr, list | tuple):
        return [param_attr] * n
    if len(param_attr) != n:
        raise ValueError(f"expected one attribute or a list of {n}, not a list of {len(param_attr)}")
    return list(param_attr)


class MultiHeadAttention(Layer):
    """Attention with `num_heads` heads. Gives the output, then the weights and the cache if wanted."""

    Cache, StaticCache = Cache, StaticCache

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0 or embed_dim % num_heads:
            raise AssertionError(f"MultiHeadAttention: embed_dim {embed_dim} does not make {num_heads} heads")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _by_head(self, x: Tensor) -> Tensor:
        require_rank("MultiHeadAttention", x, 3, 3)
        return x.reshape([*x.shape[:2], self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, length, width]."""
        return self._by_head(self.k_proj(key)), self._by_head(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A `StaticCache` of the projections; or a `Cache` of `key` and `value`, empty without `value`."""
        if type is StaticCache:
            return StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return Cache(key, value)
        shape = [key.shape[0], self.num_heads, 0, self.head_dim]
        return Cache(key.new_zeros(shape), key.new_zeros(shape))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> tuple[Any, ...]:
        q = self._by_head(self.q_proj(query))
        k, v = (cache.k, cache.v) if isinstance(cache, StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, Cache):
            k, v = concat([cache.k, k], axis=2), concat([cache.v, v], axis=2)
            cache = Cache(k, v)
        return (q, k, v) if cache is None else (q, k, v, cache)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        if cache is not None and not isinstance(cache, Cache | StaticCache):
            raise TypeError(
                f"MultiHeadAttention: cache must come from gen_cache, not be a {type(cache).__name__}"
            )
        key, value = query if key is None else key, query if value is None else value
        q, k, v, *new_cache = self._prepare_qkv(query, key, value, cache)
        scores = (q * self.head_dim**-0.5).matmul(k, transpose_y=True)
        attends = None
        if attn_mask is not None:
            scores, attends = masked_scores(scores, _convert_attention_mask(attn_mask, scores.dtype))
        weights = F.softmax(scores)
        if self.training:
            weights = F.dropout(weights, self.dropout)
        out = weights.matmul(v)
        if attends is not None:
            out = keep_where(attends, out)
            weights = keep_where(attends, weights) if self.need_weights else weights
        out = self.out_proj(out.transpose([0, 2, 1, 3]).flatten(2))
        extras = [weights, *new_cache] if self.need_weights else new_cache
        return (out, *extras) if extras else out


class _Block(Layer):
    """What encoder and decoder layers share. Each part has a residual path, and a norm before or after it."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {key: value for key, value in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        if dim_feedforward <= 0:
            raise AssertionError(
                f"{type(self).__name__}: dim_feedforward must be positive, not {dim_feedforward}"
            )
        if not callable(getattr(F, activation, None)):
            raise AttributeError(f"{type(self).__name__}: nn.functional has no activation {activation!r}")
        self._config, self.normalize_before = config, normalize_before
        self.activation: Callable[[Tensor], Tensor] = getattr(F, activation)
        parts = len(self._attentions) + 1
        attrs = list(zip(*(_convert_param_attr_to_list(attr, parts) for attr in (weight_attr, bias_attr))))
        rate = dropout if attn_dropout is None else attn_dropout
        for name, (weight, bias) in zip(self._attentions, attrs):
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias))
        self.linear1 = Linear(d_model, dim_feedforward, *attrs[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *attrs[-1])
        for part in range(1, parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            setattr(self, f"dropout{part}", Dropout(dropout))

    def _before(self, norm: Layer, x: Tensor) -> Tensor:
        return norm(x) if self.normalize_before else x

    def _after(self, norm: Layer, x: Tensor) -> Tensor:
        return x if self.normalize_before else norm(x)

    def _attend(
        self, attention: Layer, norm: Layer, dropout: Layer, x: Tensor, memory: Any, mask: Any, cache: Any
    ) -> tuple[Tensor, Any]:
        query, mask = self._before(norm, x), _convert_attention_mask(mask, x.dtype)
        memory = query if memory is None else memory
        if cache is None:
            out = attention(query, memory, memory, mask)
        else:
            out, cache = attention(query, memory, memory, mask, cache)
        return self._after(norm, x + dropout(out)), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Tensor:
        hidden = self.dropout(self.activation(self.linear1(self._before(norm, x))))
        return self._after(norm, x + dropout(self.linear2(hidden)))


class TransformerEncoderLayer(_Block):
    """Self-attention, then a feed-forward net. Attributes may be lists of two."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        out, cache = self._attend(self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache)
        out = self._feed_forward(self.norm2, self.dropout2, out)
        return out if cache is None else (out, cache)

    def gen_cache(self, src: Tensor) -> Cache:
        """An empty cache for the self-attention."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, then a feed-forward net. Attributes may be lists of three."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        growing, static = (None, None) if cache is None else cache
        out, growing = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, growing)
        out, static = self._attend(
            self.cross_attn, self.norm2, self.dropout2, out, memory, memory_mask, static
        )
        out = self._feed_forward(self.norm3, self.dropout3, out)
        return out if cache is None else (out, (growing, static))

    def gen_cache(self, memory: Tensor) -> tuple[Cache, StaticCache]:
        """An empty cache for the self-attention, and the projections of `memory`."""
        return self.self_attn.gen_cache(memory), self.cross_attn.gen_cache(memory, memory, StaticCache)


class _Stack(Layer):
    """`first`, and fresh layers made with the same arguments."""

    def __init__(self, first: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList([type(first)(**first._config) if at else first for at in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, arguments: tuple[Any, ...], masks: dict[str, Any], cache: Any) -> Any:
        masks = {name: _convert_attention_mask(mask, x.dtype) for name, mask in masks.items()}
        new_caches = []
        for at, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *arguments, **masks)
            else:
                x, new_cache = layer(x, *arguments, **masks, cache=cache[at])
                new_caches.append(new_cache)
        if self.norm is not None:
            x = self.norm(x)
        return x if cache is None else (x, new_caches)


class TransformerEncoder(_Stack):
    """`num_layers` layers like `encoder_layer`, each with weights of its own, and then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, (), {"src_mask": src_mask}, cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """A cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`num_layers` layers like `decoder_layer`, each with weights of its own, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, (memory,), {"tgt_mask": tgt_mask, "memory_mask": memory_mask}, cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """A pair of caches for each layer; with `do_zip`, all first ones and all second ones."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


def _share_out(attr: Any) -> tuple[Any, Any]:
    """The encoder's attributes and the decoder's. Of a list, the last entry is for the feed-forward nets."""
    if not isinstance(attr, list | tuple):
        return attr, attr
    if not 1 <= len(attr) <= 3:
        raise ValueError(f"Transformer: a list of attributes has 1, 2 or 3 entries, not {len(attr)}")
    return [attr[0], attr[-1]], [attr[0], attr[1 if len(attr) == 3 else 0], attr[-1]]


class Transformer(Layer):
    """An encoder, and a decoder that attends to its output. Each ends in a layer norm."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        shared = (
            d_model,
            nhead,
            dim_feedforward,
            dropout,
            activation,
            attn_dropout,
            act_dropout,
            normalize_before,
        )
        weights, biases = _share_out(weight_attr), _share_out(bias_attr)
        if custom_encoder is None:
            first: Layer = TransformerEncoderLayer(*shared, weights[0], biases[0])
            custom_encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            first = TransformerDecoderLayer(*shared, weights[1], biases[1])
            custom_decoder = TransformerDecoder(first, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder, self.d_model, self.nhead = custom_encoder, custom_decoder, d_model, nhead

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int | Tensor) -> Tensor:
        """The mask that hides later positions: -inf above the diagonal and 0 elsewhere."""
        return triu(full([length, length], -math.inf), 1)
