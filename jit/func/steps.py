"""Small steps of the transforms, as eager mode does them. Each has a handler in `handlers.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import register_hook
from oarlock.eager.autograd.transposing import to_be_transposed
from oarlock.eager.core.generator import draw_bits, generator
from oarlock.eager.core.mode import has_effects
from oarlock.eager.core.tape import Edge, current, tick
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.roles import Role

__role__ = Role.UNCONVERTED

T = TypeVar("T")


def moment() -> int:
    return tick()


def reaches_before(start: int, outputs: Sequence[Tensor]) -> bool:
    """Whether the gradient of `outputs` can reach a tensor that is older than the `moment` of `start`."""
    seen: set[Edge] = set()
    pending = [y._current_edge() for y in outputs]
    while pending:
        edge = pending.pop()
        if edge is None or (edge := current(edge)) in seen:
            continue
        if edge.seq < start:
            return True
        seen.add(edge)
        pending += edge.inputs
    return False


def may_call_back() -> bool:
    """Whether a backward pass may meet a hook or a `PyLayer`."""
    return True


def mark_cotangent(x: Tensor) -> None:
    """Forward mode will differentiate a backward pass in `x`, so the tape must follow it through the user's code."""
    register_hook(x, to_be_transposed)


@has_effects
def new_keys(shape: Shape) -> Tensor:
    """Keys for streams of random numbers, by one draw."""
    return draw_bits(shape)


def drawing_from(key: Tensor | None, function: Callable[[], T]) -> T:
    """`function()`, whose random numbers follow from `key` alone. With None, it must draw none."""
    with generator.drawing_from(0 if key is None else int(key)):
        result = function()
        if key is None and generator.draws:
            raise unwanted_draw()
    return result


def unwanted_draw() -> RuntimeError:
    return RuntimeError(
        "vmap: the function draws random numbers. Pass randomness='different' for new ones in each example, "
        "or randomness='same' for one draw that they share."
    )


def mark_checkpoint(begins: bool) -> None:
    """Only a graph has anything to mark."""
