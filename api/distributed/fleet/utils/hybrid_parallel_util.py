"""Averaging gradients on request, as after passes inside `DataParallel.no_sync`."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.eager import Tensor

from ...averaging import average_gradients
from ...environment import get_world_size

__all__ = ["fused_allreduce_gradients"]

_BUCKET_BYTES = 128 << 20


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: None) -> None:
    """Replaces each parameter's `.grad` by its mean over the ranks. One that a rank lacks counts as zeros."""
    if hcg is not None:
        raise NotImplementedError("fused_allreduce_gradients: hcg must be None, as there are no subgroups")
    if get_world_size() > 1:
        named = [(parameter.name, parameter) for parameter in parameter_list]
        average_gradients(named, (_BUCKET_BYTES, _BUCKET_BYTES), allows_unused=True)
