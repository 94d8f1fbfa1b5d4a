"""The forms that write their result into the first argument, whose shape and dtype it must have."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.types import shape_text

from ...core.views import in_place
from ..operands import Operand, checked
from . import binary, cumulative, logic, selection, unary
from .results import named

if TYPE_CHECKING:
    from ...tensor import Tensor


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    label = f"{function.__name__}_"

    def form(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if "out" in kwargs:
            raise TypeError(f"{label} writes into its first argument and takes no out")
        return in_place(function, label, checked(label, x), *args, **kwargs)

    form.__wrapped__ = function  # type: ignore[attr-defined]
    return named(form, label, f"`{function.__name__}`, written into its first argument, which it returns.")


abs_ = _in_place(unary.abs)
square_ = _in_place(unary.square)
sqrt_ = _in_place(unary.sqrt)
rsqrt_ = _in_place(unary.rsqrt)
reciprocal_ = _in_place(unary.reciprocal)
neg_ = _in_place(unary.neg)
exp_ = _in_place(unary.exp)
expm1_ = _in_place(unary.expm1)
log_ = _in_place(unary.log)
log1p_ = _in_place(unary.log1p)
log2_ = _in_place(unary.log2)
log10_ = _in_place(unary.log10)
sin_ = _in_place(unary.sin)
cos_ = _in_place(unary.cos)
tan_ = _in_place(unary.tan)
asin_ = _in_place(unary.asin)
acos_ = _in_place(unary.acos)
atan_ = _in_place(unary.atan)
sinh_ = _in_place(unary.sinh)
cosh_ = _in_place(unary.cosh)
tanh_ = _in_place(unary.tanh)
asinh_ = _in_place(unary.asinh)
acosh_ = _in_place(unary.acosh)
atanh_ = _in_place(unary.atanh)
sigmoid_ = _in_place(unary.sigmoid)
logit_ = _in_place(unary.logit)
erf_ = _in_place(unary.erf)
lgamma_ = _in_place(unary.lgamma)
digamma_ = _in_place(unary.digamma)
floor_ = _in_place(unary.floor)
ceil_ = _in_place(unary.ceil)
round_ = _in_place(unary.round)
trunc_ = _in_place(unary.trunc)
frac_ = _in_place(unary.frac)
add_ = _in_place(binary.add)
subtract_ = _in_place(binary.subtract)
multiply_ = _in_place(binary.multiply)
divide_ = _in_place(binary.divide)
floor_divide_ = _in_place(binary.floor_divide)
remainder_ = _in_place(binary.remainder)
pow_ = _in_place(binary.pow)
scale_ = _in_place(binary.scale)
lerp_ = _in_place(binary.lerp)
hypot_ = _in_place(binary.hypot)
copysign_ = _in_place(binary.copysign)
cumsum_ = _in_place(cumulative.cumsum)
cumprod_ = _in_place(cumulative.cumprod)
clip_ = _in_place(selection.clip)
masked_fill_ = _in_place(selection.masked_fill)
nan_to_num_ = _in_place(selection.nan_to_num)
logical_and_ = _in_place(logic.logical_and)
logical_or_ = _in_place(logic.logical_or)
logical_xor_ = _in_place(logic.logical_xor)
logical_not_ = _in_place(logic.logical_not)
bitwise_and_ = _in_place(logic.bitwise_and)
bitwise_or_ = _in_place(logic.bitwise_or)
bitwise_xor_ = _in_place(logic.bitwise_xor)
bitwise_not_ = _in_place(logic.bitwise_not)


def where_(condition: Tensor, x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`where`, written into `x`, which it returns."""
    return in_place(lambda x, y: selection.where(condition, x, y), "where_", checked("where_", x), y)


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Adds `value` in place to a tensor of one element, and returns that tensor."""
    if math.prod(checked("increment", x)._dims) != 1:
        raise ValueError(
            f"increment takes a tensor of one element, not one of the shape {shape_text(x._dims)}"
        )
    return in_place(binary.add, "increment", x, binary.one_element("increment", value, x))


mul_, sub_, div_, mod_, floor_mod_ = multiply_, subtract_, divide_, remainder_, remainder_
clamp_ = clip_
