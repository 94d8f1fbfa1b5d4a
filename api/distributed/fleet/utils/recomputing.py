"""Paddle's spelling of `func.checkpoint`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.func import checkpoint


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, whose gradient computes the values between its ops again.

    Paddle's two methods, which `use_reentrant` chooses between, are one here. Random numbers are always repeated.
    """
    kwargs.pop("use_reentrant", None)
    if not kwargs.pop("preserve_rng_state", True):
        raise NotImplementedError(
            "recompute always repeats the random numbers: leave preserve_rng_state=True"
        )
    if kwargs.pop("offload_indices", None):
        raise NotImplementedError(
            "recompute does not move its arguments to the host: leave offload_indices out"
        )
    return checkpoint(function)(*args, **kwargs)
