"""The Kullback-Leibler divergence, chosen by the classes of the two distributions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.eager import Tensor

from .base import Distribution

Divergence = Callable[[Any, Any], Tensor]

_registered: dict[tuple[type, type], Divergence] = {}


def register_kl(cls_p: type[Distribution], cls_q: type[Distribution]) -> Callable[[Divergence], Divergence]:
    """A decorator for the function that `kl_divergence` is to call for these classes and their subclasses."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise TypeError(f"register_kl takes subclasses of Distribution, not {cls_p} and {cls_q}")

    def register(function: Divergence) -> Divergence:
        _registered[cls_p, cls_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q), by the function that is registered for the nearest classes, or else by the method of `p`.

    The method counts as registered for two of the class that defines it.
    """
    for cls_p in type(p).__mro__:
        for cls_q in type(q).__mro__:
            if (cls_p, cls_q) in _registered:
                return _registered[cls_p, cls_q](p, q)
            if cls_q is cls_p and "kl_divergence" in vars(cls_p):
                return p.kl_divergence(q)
    return p.kl_divergence(q)
