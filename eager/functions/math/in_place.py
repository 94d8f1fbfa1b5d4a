"""The forms that write their result into the first argument, whose shape and dtype it must have.

Only `cast_` and the comparisons change the dtype of that argument, as in Paddle.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import movement

from ...core.mode import has_effects
from ...core.views import become, in_place, view
from ..operands import Operand, checked, ensure_shape
from . import binary, cumulative, digits, gamma, logic, selection, unary
from .results import named

if TYPE_CHECKING:
    from ...tensor import Tensor


def in_place_form(
    function: Callable[..., Tensor], writer: Callable[..., Tensor] = in_place
) -> Callable[..., Tensor]:
    """The form of `function` that writes its result into its first argument, by `writer`."""
    label = f"{function.__name__}_"

    @has_effects
    def form(*args: Any, **kwargs: Any) -> Tensor:
        if "out" in kwargs:
            raise TypeError(f"{label} writes into its first argument and takes no out")
        if not args:
            # The first parameter is not always `x`: that of `addmm_` is `input`, and its second is `x`.
            first = next(iter(inspect.signature(function).parameters))
            args = (kwargs.pop(first if first in kwargs else "x", None),)
        return writer(function, label, checked(label, args[0]), *args[1:], **kwargs)

    form.__wrapped__ = function  # type: ignore[attr-defined]
    return named(form, label, f"`{function.__name__}`, written into its first argument, which it returns.")


abs_ = in_place_form(unary.abs)
square_ = in_place_form(unary.square)
sqrt_ = in_place_form(unary.sqrt)
rsqrt_ = in_place_form(unary.rsqrt)
reciprocal_ = in_place_form(unary.reciprocal)
neg_ = in_place_form(unary.neg)
exp_ = in_place_form(unary.exp)
expm1_ = in_place_form(unary.expm1)
log_ = in_place_form(unary.log)
log1p_ = in_place_form(unary.log1p)
log2_ = in_place_form(unary.log2)
log10_ = in_place_form(unary.log10)
sin_ = in_place_form(unary.sin)
cos_ = in_place_form(unary.cos)
tan_ = in_place_form(unary.tan)
asin_ = in_place_form(unary.asin)
acos_ = in_place_form(unary.acos)
atan_ = in_place_form(unary.atan)
sinh_ = in_place_form(unary.sinh)
cosh_ = in_place_form(unary.cosh)
tanh_ = in_place_form(unary.tanh)
asinh_ = in_place_form(unary.asinh)
acosh_ = in_place_form(unary.acosh)
atanh_ = in_place_form(unary.atanh)
sigmoid_ = in_place_form(unary.sigmoid)
logit_ = in_place_form(unary.logit)
erf_ = in_place_form(unary.erf)
lgamma_ = in_place_form(unary.lgamma)
digamma_ = in_place_form(unary.digamma)
polygamma_ = in_place_form(unary.polygamma)
erfinv_ = in_place_form(unary.erfinv)
i0_ = in_place_form(unary.i0)
floor_ = in_place_form(unary.floor)
ceil_ = in_place_form(unary.ceil)
round_ = in_place_form(unary.round)
trunc_ = in_place_form(unary.trunc)
frac_ = in_place_form(unary.frac)
add_ = in_place_form(binary.add)
subtract_ = in_place_form(binary.subtract)
multiply_ = in_place_form(binary.multiply)
divide_ = in_place_form(binary.divide)
floor_divide_ = in_place_form(binary.floor_divide)
remainder_ = in_place_form(binary.remainder)
pow_ = in_place_form(binary.pow)
scale_ = in_place_form(binary.scale)
lerp_ = in_place_form(binary.lerp)
hypot_ = in_place_form(binary.hypot)
copysign_ = in_place_form(binary.copysign)
cumsum_ = in_place_form(cumulative.cumsum)
cumprod_ = in_place_form(cumulative.cumprod)
clip_ = in_place_form(selection.clip)
masked_fill_ = in_place_form(selection.masked_fill)
nan_to_num_ = in_place_form(selection.nan_to_num)
logical_and_ = in_place_form(logic.logical_and)
logical_or_ = in_place_form(logic.logical_or)
logical_xor_ = in_place_form(logic.logical_xor)
logical_not_ = in_place_form(logic.logical_not)
bitwise_and_ = in_place_form(logic.bitwise_and)
bitwise_or_ = in_place_form(logic.bitwise_or)
bitwise_xor_ = in_place_form(logic.bitwise_xor)
bitwise_not_ = in_place_form(logic.bitwise_not)
bitwise_left_shift_ = in_place_form(logic.bitwise_left_shift)
bitwise_right_shift_ = in_place_form(logic.bitwise_right_shift)
sinc_ = in_place_form(unary.sinc)
ldexp_ = in_place_form(binary.ldexp)
gcd_ = in_place_form(digits.gcd)
lcm_ = in_place_form(digits.lcm)
gammainc_ = in_place_form(gamma.gammainc)
gammaincc_ = in_place_form(gamma.gammaincc)
multigammaln_ = in_place_form(gamma.multigammaln)


def _retyping(
    function: Callable[..., Tensor], name: str, x: Tensor, /, *args: object, **kwargs: object
) -> Tensor:
    """A writer for a result that may have another dtype. `x` then gets new memory, and its views keep the old."""
    result = function(x, *args, **kwargs)
    if result.dtype is x.dtype:
        return in_place(function, name, x, *args, **kwargs)
    error = lambda: ValueError(
        f"{name}: a result of the shape {result.shape} cannot replace one of {x.shape}"
    )
    ensure_shape(result._dims, x._dims, error)
    if not x.stop_gradient and x.is_leaf:
        raise ValueError(
            f"{name}: a leaf tensor that needs a gradient cannot change its dtype. Assign to its .data."
        )
    return become(x, lambda _: view(movement.reshape, result, shape=result._dims))


cast_ = in_place_form(unary.cast, _retyping)
equal_ = in_place_form(logic.equal, _retyping)
not_equal_ = in_place_form(logic.not_equal, _retyping)
less_than_ = in_place_form(logic.less_than, _retyping)
less_equal_ = in_place_form(logic.less_equal, _retyping)
greater_than_ = in_place_form(logic.greater_than, _retyping)
greater_equal_ = in_place_form(logic.greater_equal, _retyping)


@has_effects
def bitwise_invert_(x: Tensor, name: str | None = None) -> Tensor:
    """The same as `bitwise_not_`."""
    return bitwise_not_(x)


@has_effects
def where_(
    condition: Tensor, x: Tensor | None = None, y: Operand | None = None, name: str | None = None
) -> Tensor:
    """`where`, written into `x`, which it returns."""
    return in_place(lambda x, y: selection.where(condition, x, y), "where_", checked("where_", x), y)


@has_effects
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Adds `value` in place to a tensor of one element, and returns that tensor."""
    if math.prod(checked("increment", x)._dims) != 1:
        raise ValueError(
            f"increment takes a tensor of one element, not one of the shape {shape_text(x._dims)}"
        )
    return in_place(binary.add, "increment", x, binary.one_element("increment", value, x))


mul_, sub_, div_, mod_, floor_mod_ = multiply_, subtract_, divide_, remainder_, remainder_
clamp_, gammaln_, less_ = clip_, lgamma_, less_than_
