"""Python's numbers, as 0-d tensors. An integer wraps at 64 bits, and a float overflows instead of raising."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import bool_, float64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node
from oarlock.runtime.ops import arithmetic, piecewise
from oarlock.runtime.ops.movement import reshape
from oarlock.runtime.ops.op import REGISTRY

from ...capture.control.paths import Raised
from .elementwise import choose
from .table import SHARED, as_dtype
from .target import Target, element_dtype

_SAME_NAME = "sqrt exp log log2 log10 log1p sin cos tan tanh floor ceil rint abs".split()
# A row for each key of `symbolic.FUNCTIONS`.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: REGISTRY[name] for name in _SAME_NAME},
    **{name: getattr(operator, name) for name in "add sub mul truediv lt le eq ne and_ or_ xor neg".split()},
    **dict.fromkeys(("int", "float", "bool"), lambda x: x),  # every result is cast to its kind
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": REGISTRY["power"],
    "not_": arithmetic.bitwise_not,
    "lshift": piecewise.shift_left,
    "rshift": piecewise.shift_right,
    "select": arithmetic.where,
    "min": lambda a, b: choose(b < a, b, a),
    "max": lambda a, b: choose(b > a, b, a),
}


def _scalar(g: Target, node: Node) -> list[Tensor]:
    function, operands = node.attrs["function"], [g.tensor(value) for value in node.inputs]
    if function == "truediv" or (function != "select" and len({x.dtype for x in operands}) > 1):
        operands = [as_dtype(x, float64) for x in operands]
    if (
        function in ("truediv", "floordiv", "mod")
        and operands[1].dtype is float64
        and not g.known(operands[1])
    ):
        g.fail_if(operands[1] == 0, _placed(node, "ZeroDivisionError: division by zero"))
    return [as_dtype(FUNCTIONS[function](*operands), element_dtype(node.result.type))]


def _placed(node: Node, message: str) -> str:
    return (
        f"{message} ({os.path.basename(node.location.file)}:{node.location.line})"
        if node.location
        else message
    )


def _check(g: Target, node: Node) -> list[Tensor]:
    error = node.attrs["error"]
    error = error.args[0] if type(error) is Raised else error
    message = "the sizes do not fit" if error is None else f"{type(error).__name__}: {error}"
    g.fail_if(~as_dtype(g.tensor(node.inputs[0]), bool_), _placed(node, message))
    return []


SHARED.update(
    {
        ins.LITERAL: lambda g, node: [node.attrs["value"]],
        ins.SCALAR: _scalar,
        ins.ITEM: lambda g, node: [
            as_dtype(reshape(wrap(node.inputs[0]), shape=()), element_dtype(node.result.type))
        ],
        ins.CHECK: _check,
    }
)
