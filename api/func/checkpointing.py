"""`checkpoint`."""

from __future__ import annotations

from typing import Any

from oarlock.jit.func import steps

from .calls import Args, Function, Kwargs, transformed


def checkpoint(func: Function) -> Function:
    """`func`, but its gradient computes the values between its ops again, so that they take no memory meanwhile.

    No value, gradient or random number changes, and what `func` does besides happens once.
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        steps.mark_checkpoint(True)
        result = func(*args, **kwargs)
        steps.mark_checkpoint(False)
        return result

    return transformed("checkpoint", func, run)
