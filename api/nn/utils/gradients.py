"""Clipping the gradients that parameters hold, in place."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.functions.creation import zeros
from oarlock.eager.functions.structure import stack

from ..functional.layouts import in_dtype, widened


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    grads = [p.grad for p in ([parameters] if isinstance(parameters, Tensor) else parameters)]
    return [grad for grad in grads if grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Gives the norm from before."""
    if norm_type not in (0, 1, 2, float("inf")):
        raise ValueError(f"clip_grad_norm_: norm_type must be 0, 1, 2 or inf, not {norm_type!r}")
    grads = _gradients(parameters)
    if not grads:
        return zeros([])
    with no_grad():
        wide = [widened("clip_grad_norm_", grad) for grad in grads]
        total = stack([in_dtype(g.flatten().norm(norm_type), wide[0].dtype) for g in wide]).norm(norm_type)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError("clip_grad_norm_: the norm of the gradients is not finite")
        factor = (max_norm / (total + 1e-6)).clip(max=1.0)
        for grad, values in zip(grads, wide):
            grad[...] = in_dtype(values * in_dtype(factor, values.dtype), grad.dtype)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limits each element of the gradients to [-clip_value, clip_value]."""
    with no_grad():
        for grad in _gradients(parameters):
            grad.clip_(-clip_value, clip_value)
