"""Gradient clipping, for an optimiser's `grad_clip`. It makes new tensors, and leaves `.grad` as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.mode import static_tracer

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]

Pairs = Sequence[tuple[Tensor, Any]]


def _is_clipped(param: Tensor, grad: Tensor | None) -> bool:
    return grad is not None and getattr(param, "need_clip", True)


def _squared_norm(grad: Tensor) -> Tensor:
    if grad.dtype.is_complex:
        grad = grad.abs()
    elif grad.dtype.is_half:
        grad = grad.astype("float32")
    return (grad * grad).sum()


def _shrinkage(squared_norm: Tensor, limit: float) -> Tensor:
    """What brings a norm down to `limit`; exactly 1 for one within it."""
    return limit / squared_norm.sqrt().clip(min=limit)


def _checked_limit(name: str, clip_norm: float) -> float:
    if not clip_norm > 0:
        raise ValueError(f"{name}: clip_norm must be positive, not {clip_norm}")
    return float(clip_norm)


class ClipGradBase:
    """Called with (parameter, gradient) pairs, gives them clipped. Honours each parameter's `need_clip`.

    As in Paddle, a subclass may override `__call__`, or for dynamic mode `_dygraph_clip`.
    """

    def __call__(self, params_grads: Pairs) -> list[tuple[Tensor, Tensor]]:
        if static_tracer() is None:
            return self._dygraph_clip(params_grads)
        return ClipGradBase._dygraph_clip(self, params_grads)

    def _dygraph_clip(self, params_grads: Pairs) -> list[tuple[Tensor, Tensor]]:
        with no_grad():
            grads = self._clip_all(params_grads)
        return [(pair[0], grad) for pair, grad in zip(params_grads, grads) if grad is not None]

    def _is_overridden(self) -> bool:
        if "_dygraph_clip" in self.__dict__:  # scripts also patch the instance
            return True
        kind = type(self)
        return (
            kind.__call__ is not ClipGradBase.__call__ or kind._dygraph_clip is not ClipGradBase._dygraph_clip
        )

    def _gradients(self, pairs: Pairs) -> list[Any]:
        """For an optimiser: a gradient for each pair, or None if it has none or a subclass leaves it out."""
        if not self._is_overridden():
            return self._clip_all(pairs)
        clipped = {param: grad for param, grad in self([pair for pair in pairs if pair[1] is not None])}
        return [clipped.get(param) for param, _ in pairs]

    def _clip_all(self, pairs: Pairs) -> list[Any]:
        """A gradient for each pair. None stays None."""
        return [self._clip(grad) if _is_clipped(param, grad) else grad for param, grad in pairs]

    def _clip(self, grad: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not say how to clip")


class ClipGradByValue(ClipGradBase):
    """Keeps every element between `min`, by default `-max`, and `max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.min > self.max:
            raise ValueError(f"ClipGradByValue: min ({self.min}) is greater than max ({self.max})")

    def _clip(self, grad: Tensor) -> Tensor:
        return grad.clip(self.min, self.max)


class ClipGradByNorm(ClipGradBase):
    """Scales each gradient on its own, so that its Euclidean norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _checked_limit("ClipGradByNorm", clip_norm)

    def _clip(self, grad: Tensor) -> Tensor:
        return grad * _shrinkage(_squared_norm(grad), self.clip_norm).astype(grad.dtype)


class ClipGradByGlobalNorm(ClipGradBase):
    """Scales all gradients alike, so that their joint Euclidean norm is at most `clip_norm`.

    A norm within the limit gives a factor of exactly 1, so `auto_skip_clip` makes no difference.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = _checked_limit("ClipGradByGlobalNorm", clip_norm)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip_all(self, pairs: Pairs) -> list[Any]:
        total = None
        for param, grad in pairs:
            if _is_clipped(param, grad):
                total = _squared_norm(grad) if total is None else total + _squared_norm(grad)
        if total is None:
            return [grad for _, grad in pairs]
        factor = _shrinkage(total, self.clip_norm)
        return [
            grad * factor.astype(grad.dtype) if _is_clipped(param, grad) else grad for param, grad in pairs
        ]
