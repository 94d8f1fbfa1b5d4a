"""What a node does. It is an `Instruction`, or a tensor op, whose full record is `runtime.ops.op.Op`."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping

from ..devices import Place
from .types import TensorType


class Effect(enum.Flag):
    """What a node may do besides computing its results from its operands. A node with none may be dropped, merged
    with an equal one, moved or run again.
    """

    NONE = 0
    RAISES = enum.auto()  # for some operands
    FRESH = enum.auto()  # each run gives a result that is unlike any other
    READS_STATE = enum.auto()  # of the tape or of an accumulator
    WRITES_STATE = enum.auto()  # the same
    CALLS_PYTHON = enum.auto()  # so it runs at host level
    PRINTS = enum.auto()  # or logs or warns; a call that is done again eagerly leaves that out
    ADDS_HOOK = enum.auto()  # to a tensor from outside; its result removes the hook if the call is done again
    EXTERNAL = enum.auto()  # it is seen outside the process, so it runs exactly once and in its place


# A node with one of these has to run even if its results are unused.
OBSERVABLE = ~(Effect.FRESH | Effect.READS_STATE)


class Primitive:
    """There is one object for each, so they compare by identity."""

    name: str
    result_count = 1  # of an op: how many tensors it gives
    effects: Effect = Effect.NONE  # of each of its nodes
    optional_effects: Effect = Effect.NONE  # what whoever makes a node may add

    def effects_with(self, attrs: Mapping[str, object]) -> Effect:
        """The effects of each node that has these attributes."""
        return self.effects


class TensorOp(Primitive):
    """The part of an op that building and checking a graph needs."""

    infer: Callable[..., TensorType]  # for an op with one result
    # For an op that moves its operand to another device: that device, from the attributes.
    destination: Callable[..., Place] | None = None

    def infer_all(self, *operands: TensorType, **attrs: object) -> tuple[TensorType, ...]:
        """The type of each result. Raises for operands that do not fit."""
        return (self.infer(*operands, **attrs),)
