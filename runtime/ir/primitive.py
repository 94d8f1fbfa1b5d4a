"""What a node does. It is an `Instruction`, or a tensor op, whose full record is `runtime.ops.op.Op`."""

from __future__ import annotations

from collections.abc import Callable

from ..devices import Place
from .types import TensorType


class Primitive:
    """There is one object for each, so they compare by identity."""

    name: str
    effect: bool = False
    native: bool = True


class TensorOp(Primitive):
    """The part of an op that building and checking a graph needs."""

    infer: Callable[..., TensorType]
    # For an op that moves its operand to another device: that device, from the attributes.
    destination: Callable[..., Place] | None = None
