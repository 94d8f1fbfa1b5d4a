"""What can be said, while a program is being built, of numbers that only a run will have."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ir.symbolic import FUNCTIONS, fixed_shape, kind_of
from oarlock.runtime.ops import arithmetic, movement, sources
from oarlock.runtime.ops.op import op_of

_TYPICAL = {int: 2**10 * 3**3 * 5**2 * 7, float: 0.5, bool: False}  # a size is large and divides evenly
_MOST_ITEMS = 16
_FOLLOWED = (movement.reshape, movement.window, movement.copy, movement.detach)
_ARITHMETIC: dict[Primitive, np.ufunc] = {
    arithmetic.add: np.add,
    arithmetic.subtract: np.subtract,
    arithmetic.multiply: np.multiply,
}


class Guesser:
    """Answers questions as for a call that is valid and has no special sizes: open sizes agree with one another
    and with any fixed size that they are compared with, but are neither 0 nor 1."""

    def __init__(self) -> None:
        self._supposed: dict[ir.Value, float] = {}

    def guess(self, value: ir.Value) -> float:
        node = value.producer
        if value in self._supposed:
            return self._supposed[value]
        if node is not None and node.op is ins.LITERAL:
            return node.attrs["value"]
        if node is None or node.op is not ins.SCALAR:
            return _TYPICAL[value.scalar_type.kind]
        function, args = node.attrs["function"], [self.guess(operand) for operand in node.inputs]
        if function in ("eq", "ne") and all(type(arg) is int for arg in args) and min(args) > 1:
            greater = node.inputs[1] if args[0] < args[1] else node.inputs[0]
            self._supposed[greater] = min(args)  # so that later answers agree with this one
            return function == "eq"
        return FUNCTIONS[function](*args)


def contents(value: ir.Value, since: int) -> np.ndarray | None:
    """The plain or symbolic numbers in a small tensor of integers, such as `shape(x)[1:] * 2`, if they show.

    Values older than the id `since` tell nothing: a loop that is being built may yet turn out to change them.
    """
    node, kind = value.producer, value.tensor_type
    if node is None or value.id < since or not (kind.dtype.is_integer and kind.dtype.itemsize >= 4):
        return None
    if any(type(size) is not int for size in kind.shape) or kind.size > _MOST_ITEMS:
        return None
    if node.op in (sources.full, sources.constant):
        if node.op is sources.constant:
            return node.attrs["value"].astype(object)
        found = np.empty(fixed_shape(kind.shape), object)
        found.fill(node.attrs["value"])
        return found if kind_of(node.attrs["value"]) is int else None
    follows = node.op in (*_FOLLOWED, *_ARITHMETIC, movement.concat, arithmetic.cast) and not node.sizes
    parts: list[Any] = [contents(operand, since) for operand in node.inputs] if follows else [None]
    if any(part is None for part in parts):
        return None
    if node.op is arithmetic.cast:
        return parts[0]
    if node.op in _ARITHMETIC:
        return _ARITHMETIC[node.op](*parts, out=np.empty(fixed_shape(kind.shape), object))
    kernel = op_of(node).kernel
    assert kernel is not None
    return kernel(np, *parts, **node.attrs)
