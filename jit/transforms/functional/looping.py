"""A pure function for many examples, as a loop over them. That is always right, and so is its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Bool, Int, Size, Sym
from oarlock.runtime.ir.types import Type

from . import emitting


def unless_empty(
    builder: Builder, size: Size, kinds: Sequence[Type], make: Callable[[], list[Value]]
) -> list[Value]:
    """`make()`, which needs at least one example and gives tensors of these types; or else zeros."""
    zeros = lambda: [emitting.filled(builder, kind) for kind in kinds]
    known = builder.fact(test := size > 0)
    if known is None:
        return builder.branch(test, make, zeros)
    return make() if known else zeros()


def one_by_one(
    builder: Builder, size: Size, kinds: Sequence[Type], example: Callable[[Int], list[Value]]
) -> list[Value]:
    """Stacks `example(i)` for each `i` below `size`. Its results have the types `kinds`."""
    stacks = [emitting.with_axes(kind, (size,)) for kind in kinds]

    def turn(params: list[Value]) -> tuple[Bool, list[Value]]:
        position = Sym.of(params[0])
        longer = [emitting.pushed(builder, *pair) for pair in zip(params[1:], example(position))]
        return position + 1 < size, [builder.number(position + 1), *longer]

    def loop() -> list[Value]:
        initial = [builder.number(0), *(emitting.new_list(builder, kind) for kind in kinds)]
        _, *lists = emitting.append_loop(builder, True, initial, emitting.loop_body(builder, initial, turn))
        return [emitting.stacked(builder, *pair) for pair in zip(lists, stacks)]

    return unless_empty(builder, size, stacks, loop)
