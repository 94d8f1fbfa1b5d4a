"""The numbers in small tensors, as far as they show while a graph is built.

A program of Paddle's computes its shapes, axes and bounds as tensors. Following those makes them plain or symbolic
numbers again, so that sizes which are equal are recognised, and the tensors drop out of the graph.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable

import numpy as np

from oarlock.runtime.dtypes import DType, int32, int64
from oarlock.runtime.ir.graph import Node, Value
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ir.symbolic import Number, Sym, convert, fixed_shape, greatest, kind_of, least
from oarlock.runtime.ops import arithmetic, movement, sources
from oarlock.runtime.ops.op import op_of

_MOST_ITEMS = 64
_MOVES = (
    movement.concat, movement.copy, movement.detach, movement.expand, movement.reshape, movement.window,
)  # fmt: skip
_ON_INTEGERS: dict[Primitive, Callable[..., Number]] = {
    arithmetic.add: operator.add,
    arithmetic.subtract: operator.sub,
    arithmetic.multiply: operator.mul,
    arithmetic.negative: operator.neg,
    arithmetic.floor_divide: operator.floordiv,
    arithmetic.remainder: operator.mod,
    arithmetic.maximum: greatest,
    arithmetic.minimum: least,
    arithmetic.equal: operator.eq,
    arithmetic.not_equal: operator.ne,
    arithmetic.less: operator.lt,
    arithmetic.less_equal: operator.le,
}


class _Hidden(Exception):
    pass


def _as_element(number: Number, dtype: DType) -> Number:
    """What a tensor of `dtype` holds for `number`. A symbolic integer is a size, and taken to fit."""
    if type(number) is not Sym:
        with np.errstate(all="ignore"):
            element = np.asarray(number).astype(dtype.numpy).item()
        if dtype.is_integer and not abs(element - number) < 1:
            raise _Hidden
        return element
    if dtype.is_bool or (dtype in (int32, int64) and kind_of(number) is not float):
        return convert(number, bool if dtype.is_bool else int)
    raise _Hidden


class Contents:
    def __init__(self) -> None:
        self._known: dict[Value, np.ndarray] = {}

    def number(self, value: Value) -> Number | None:
        """The first element, if it shows."""
        return self._known[value].flat[0] if value in self._known else None

    def follow(self, node: Node) -> None:
        kind = node.result.tensor_type
        if (
            any(type(size) is not int for size in kind.shape)
            or kind.size > _MOST_ITEMS
            or kind.dtype.is_complex
        ):
            return
        if all(value in self._known for value in node.inputs):
            try:
                self._known[node.result] = _computed(node, [self._known[x] for x in node.inputs])
            except (_Hidden, ArithmeticError):  # a division by zero is left to the run
                pass


def _array(elements: Iterable[Number], node: Node) -> np.ndarray:
    return np.fromiter(elements, np.object_).reshape(fixed_shape(node.result.tensor_type.shape))


def _moved(node: Node, parts: list[np.ndarray]) -> np.ndarray:
    """The op's kernel moves the places of the elements, since NumPy must not look at a `Sym`."""
    elements, places, kernel = list[Number](), [], op_of(node).kernel
    for part in parts:
        places.append(np.arange(part.size).reshape(part.shape) + len(elements))
        elements += part.flat
    assert kernel is not None
    return _array((elements[at] for at in kernel(np, *places, **node.attrs).flat), node)


def _computed(node: Node, parts: list[np.ndarray]) -> np.ndarray:
    shape, dtype = fixed_shape(node.result.tensor_type.shape), node.result.tensor_type.dtype
    if node.op is sources.constant:
        return node.attrs["value"].astype(object)
    if node.op is sources.full:
        return _array([_as_element(node.attrs["value"], dtype)] * math.prod(shape), node)
    if node.op is arithmetic.cast:
        return _array((_as_element(number, dtype) for number in parts[0].flat), node)
    if node.op in _MOVES and not node.sizes:
        return _moved(node, parts)
    if node.op not in _ON_INTEGERS or node.inputs[0].tensor_type.dtype not in (int32, int64):
        raise _Hidden
    numbers = map(_ON_INTEGERS[node.op], *(np.broadcast_to(part, shape).flat for part in parts))
    return _array((_as_element(number, dtype) for number in numbers), node)
