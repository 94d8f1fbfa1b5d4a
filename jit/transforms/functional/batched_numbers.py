"""Python's arithmetic on numbers that differ from example to example, as ops on tensors with one element for each.

Where Python would raise or leave int64, the example *fails*, and the call is done again in Python.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from oarlock.runtime.dtypes import float64, int64
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ops import arithmetic as ops
from oarlock.runtime.ops import c_library, piecewise
from oarlock.runtime.ops.op import Operand

from .emitting import NUMBER_DTYPES

_ALWAYS_RIGHT: dict[str, Callable[..., Operand]] = {
    "lt": ops.less,
    "le": ops.less_equal,
    "eq": ops.equal,
    "ne": ops.not_equal,
    "and_": ops.bitwise_and,
    "or_": ops.bitwise_or,
    "xor": ops.bitwise_xor,
    "not_": ops.bitwise_not,
    "floor": ops.floor,
    "ceil": ops.ceil,
    "rint": ops.rint,
    "select": ops.where,
    "min": lambda a, b: ops.where(b < a, b, a),
    "max": lambda a, b: ops.where(b > a, b, a),
}
_MAY_OVERFLOW = {
    "add": ops.add,
    "sub": ops.subtract,
    "mul": ops.multiply,
    "neg": ops.negative,
    "abs": ops.absolute,
}
_DIVISIONS = {"truediv": ops.divide, "floordiv": ops.floor_divide, "mod": ops.remainder}
_EXACT = 2.0**53  # every integer below it is a float64
_WITHIN_INT64 = 2.0**63 - 2.0**12  # allowing for the rounding of the float that is compared with it


def can_be_batched(node: Node, on_gpu: bool) -> bool:
    """A GPU's C library rounds differently from Python's."""
    function = node.attrs["function"]
    if function == "lshift" or (function == "pow" and node.result.scalar_type.kind is int):
        return False
    return not (on_gpu and function in c_library.FUNCTIONS)


def compute(node: Node, args: Sequence[Operand], is_small: bool) -> tuple[Operand, list[Operand]]:
    """The result of a `scalar` node, and tests for the examples that fail. One that `is_small` cannot overflow."""
    name, fails = node.attrs["function"], list[Operand]()
    as_floats = lambda: [x if x.dtype is float64 else ops.cast(x, dtype=float64) for x in args]
    beyond = lambda x, limit: ~(ops.absolute(x) < limit)
    if name in ("int", "float", "bool"):
        if name == "int" and args[0].dtype is float64:
            fails.append(beyond(args[0], _WITHIN_INT64))
        return ops.cast(args[0], dtype=NUMBER_DTYPES[node.result.scalar_type.kind]), fails
    if name == "truediv" or (name != "select" and args[0].dtype is not args[-1].dtype):
        fails += [beyond(wide, _EXACT) for x, wide in zip(args, as_floats()) if x.dtype is int64]
        args = as_floats()
    a, b = args[0], args[-1]
    if name in _ALWAYS_RIGHT:
        return _ALWAYS_RIGHT[name](*args), fails
    if name in _MAY_OVERFLOW:
        if a.dtype is int64 and not is_small:
            fails.append(beyond(_MAY_OVERFLOW[name](*as_floats()), _WITHIN_INT64))
        return _MAY_OVERFLOW[name](*args), fails
    if name in _DIVISIONS:
        fails.append(is_zero := b == 0)
        if a.dtype is int64:
            fails.append(beyond(as_floats()[0], _WITHIN_INT64))
        return _DIVISIONS[name](a, ops.where(is_zero, ops.scalar(b, 1), b)), fails
    if name == "rshift":
        return piecewise.shift_right(a, b), [b < 0]
    result = (ops.sqrt if name == "sqrt" else c_library.FUNCTIONS[name])(*args)
    return result, [beyond(result, math.inf) & ops.equal(a, a) & ops.equal(b, b)]
