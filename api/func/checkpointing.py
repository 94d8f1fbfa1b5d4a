"""`checkpoint`."""

from __future__ import annotations

from typing import Any

from oarlock.jit.func import steps

from .calls import Args, Function, Kwargs, transformed


def checkpoint(func: Function) -> Function:
    """Trades time for memory: the backward pass recomputes the intermediate values of `func`, which are not stored.

    No value, gradient or random number changes, and the side effects of `func` happen once. With `create_graph=True`
    the values are stored after all.

    Args:
        func: A function or a Layer.

    Returns:
        A function with the arguments and results of `func`.

    Example:
        >>> import oarlock as paddle
        >>> block = paddle.func.checkpoint(lambda x: (x * x).square().sum())
        >>> x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        >>> block(x).backward()
        >>> x.grad.tolist()
        [4.0, 32.0]
    """

    def run(args: Args, kwargs: Kwargs) -> Any:
        steps.mark_checkpoint(True)
        result = func(*args, **kwargs)
        steps.mark_checkpoint(False)
        return result

    return transformed("checkpoint", func, run)
