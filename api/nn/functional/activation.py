"""Activation functions."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import apply
from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.ops import elementary
from oarlock.runtime.ops import softmax as softmax_ops

__all__ = ["log_softmax", "relu", "sigmoid", "softmax", "tanh"]


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`."""
    return apply(elementary.relu, x)


def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply(elementary.sigmoid, x)


def tanh(x: Tensor, name: str | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return apply(elementary.tanh, x)


def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    x = x if dtype is None else x.astype(dtype)
    return apply(softmax_ops.softmax, x, axis=axis + x.ndim if axis < 0 else axis)


def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """The logarithm of `softmax`."""
    x = x if dtype is None else x.astype(dtype)
    return apply(softmax_ops.log_softmax, x, axis=axis + x.ndim if axis < 0 else axis)
