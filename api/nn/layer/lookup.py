"""The table of embeddings."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.layers import Layer, Parameter
from oarlock.runtime.dtypes import DTypeLike

from ..functional.lookup import embedding, padding_row
from .aliases import alias


class Embedding(Layer):
    """A trainable row for each of `num_embeddings` ids; see `functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or self._helper.get_default_dtype())
        self._size = [num_embeddings, embedding_dim]
        if num_embeddings <= 0 or embedding_dim <= 0:
            raise ValueError(f"Embedding: the table's sizes must be positive, not {self._size}")
        self._num_embeddings, self._embedding_dim, self._padding_idx = *self._size, padding_idx
        self._max_norm, self._norm_type, self._name = max_norm, norm_type, name
        self._sparse, self._scale_grad_by_freq, self._weight_attr = sparse, scale_grad_by_freq, weight_attr
        padding = None if padding_idx is None else padding_row("Embedding", padding_idx, num_embeddings)
        if _weight is None:
            self.weight = self.create_parameter(self._size, weight_attr, self._dtype, device=device)
            if padding is not None:
                with no_grad():
                    self.weight[padding] = 0.0
        elif _weight.shape != self._size:
            raise ValueError(f"Embedding: _weight must have the shape {self._size}, not {_weight.shape}")
        else:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        if _freeze:
            self.weight.stop_gradient = True

    padding_idx = alias("_padding_idx")

    def forward(self, x: Tensor) -> Tensor:
        options = self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq
        return embedding(x, self.weight, self._padding_idx, *options)

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        options = f"sparse={self._sparse}, scale_grad_by_freq={self._scale_grad_by_freq}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, {options}"
