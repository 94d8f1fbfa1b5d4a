"""Arithmetic on two or more operands, which broadcast. Any but the first may be a number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import float64
from oarlock.runtime.ir.symbolic import Number, convert, known
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import arithmetic, elementary, movement, piecewise, softmax
from oarlock.runtime.ops.op import Op

from ...core.autocast import autocasts, cast_operands, register
from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ...core.mode import settings, state
from ..operands import Operand, checked, converted, tensor_or_number, unify, with_number
from . import unary
from .results import deliver, named

if TYPE_CHECKING:
    from ...tensor import Tensor


def _function(op: Op, doc: str, axes_win: bool = True) -> Callable[..., Tensor]:
    register(label := op.name)

    def function(x: Tensor, y: Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
        if state.autocast is not None and out is None:
            x, y = cast_operands(label, x, y)
        x, y = unify(label, x, y, axes_win)
        result = apply(op, x, y)
        return result if out is None else deliver(label, result, out)

    return named(function, label, doc)


multiply: Callable[..., Tensor] = _function(arithmetic.multiply, "`x * y`.")
remainder: Callable[..., Tensor] = _function(arithmetic.remainder, "`x % y`, which has the sign of `y`.")
floor_divide: Callable[..., Tensor] = _function(
    arithmetic.floor_divide, "`x // y`: the quotient, rounded down.", False
)
maximum = _function(arithmetic.maximum, "The greater element, or NaN. Ties share the gradient.", False)
minimum = _function(arithmetic.minimum, "The lesser element, or NaN. Ties share the gradient.", False)


def _weighted(op: Op, doc: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1, out: Tensor | None = None
    ) -> Tensor:
        if state.autocast is not None and out is None:
            x, y = cast_operands(op.name, x, y)
        x, y = unify(op.name, x, y)
        if alpha != 1:
            x, y = unify(op.name, x, y * alpha, axes_win=False)
        return deliver(op.name, apply(op, x, y), out)

    return named(function, op.name, doc)


add: Callable[..., Tensor] = _weighted(arithmetic.add, "`x + alpha * y`.")
subtract: Callable[..., Tensor] = _weighted(arithmetic.subtract, "`x - alpha * y`.")


def truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    """The quotient of two integer tensors of one dtype, rounded towards zero."""
    below = apply(arithmetic.floor_divide, x, y)
    return below + converted((below < 0) & (below * y != x), x.dtype)


@autocasts("divide")
def divide(
    x: Tensor,
    y: Operand,
    name: str | None = None,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x / y`, in float32 for integers. A `rounding_mode`, "trunc" or "floor", keeps them integers."""
    x, y = unify("divide", x, y, to_inexact=rounding_mode is None)
    if rounding_mode is None:
        result = apply(arithmetic.divide, x, y)
    elif rounding_mode == "floor":
        result = apply(arithmetic.floor_divide, x, y)
    elif rounding_mode == "trunc":
        result = truncated_quotient(x, y) if x.dtype.is_integer else unary.trunc(x / y)
    else:
        raise ValueError(f"divide: rounding_mode must be None, 'trunc' or 'floor', not {rounding_mode!r}")
    return deliver("divide", result, out)


# Exponents with a formula that is cheaper than the general power, the commonest first.
_WHOLE_POWERS: Sequence[tuple[float, Callable[[Tensor], Tensor]]] = (
    (2, unary.square),
    (3, lambda x: apply(arithmetic.multiply, unary.square(x), x)),
    (4, lambda x: unary.square(unary.square(x))),
    (1, lambda x: apply(movement.copy, x)),
)
_POWERS = (*_WHOLE_POWERS, (0.5, unary.sqrt), (-0.5, unary.rsqrt), (-1, unary.reciprocal))


def power(x: Operand, y: Operand) -> Tensor:
    """`x ** y`."""
    if isinstance(x, TensorBase) and isinstance(y, float | int):
        x = converted(x, with_number(x.dtype, y))
        if not x.dtype.is_half:  # a half would be rounded between the steps
            for exponent, formula in _POWERS if x.dtype.differentiable else _WHOLE_POWERS:
                if y == exponent:
                    return formula(x)
    x, y = unify("pow", x, y)
    return apply(elementary.power, x, y)


def power_flat_at_zero(x: Tensor, exponent: Number) -> Tensor:
    """`x ** exponent`, but where `x` is 0 it is 0, with derivatives of 0 rather than NaN."""
    vanishes = x == 0
    safe = apply(arithmetic.where, vanishes, scalar(1, x.dtype), x)
    return apply(arithmetic.where, vanishes, scalar(0, x.dtype), power(safe, exponent))


@autocasts("pow")
def pow(x: Tensor, y: Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`x` to the power `y`. Integers stay integers unless `y` has a fractional part."""
    y = tensor_or_number("pow", y)
    if checked("pow", x).dtype.is_integer and isinstance(y, float) and y % 1 == 0:
        y = convert(y, int)
    return deliver("pow", power(x, y), out)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": unary.tanh,
    "sigmoid": unary.sigmoid,
    "relu": elementary.relu,
    "softmax": lambda x: softmax.softmax(x, axis=x.ndim - 1),
}


def scale(
    x: Tensor,
    scale: float | Tensor = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias` or `(x + bias) * scale`, then the activation `act`, all in the dtype of `x`."""
    if act is not None and act not in _ACTIVATIONS:
        raise ValueError(f"scale: act must be None or one of {', '.join(_ACTIVATIONS)}, not {act!r}")
    factor = one_element("scale", scale, checked("scale", x))
    if not isinstance(bias, TensorBase) and known(bias == 0):
        x = x * factor
    else:
        # A bias that turns out to be 0 is added as -0.0, which alone changes nothing.
        offset = one_element("scale", bias, x)
        offset = -(0 - offset) if x.dtype.differentiable else offset
        x = x * factor + offset if bias_after_scale else (x + offset) * factor
    return x if act is None else _ACTIVATIONS[act](x)


def one_element(name: str, value: Any, model: Tensor) -> Tensor:
    """A number or a tensor of one element, as a 0-d operand with the dtype of `model`."""
    value = tensor_or_number(name, value)
    if isinstance(value, TensorBase):
        if math.prod(value._dims) != 1:
            raise ValueError(
                f"{name} takes a number or a tensor of one element, not {shape_text(value._dims)}"
            )
        value = apply(movement.reshape, value, shape=())
    elif isinstance(value, float) and model.dtype.is_integer:
        value = convert(value, int)
    return converted(value, model.dtype)


register("add_n")


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape and dtype, added in order."""
    parts = [inputs] if isinstance(inputs, TensorBase) else list(inputs)
    if not parts:
        raise ValueError("add_n needs at least one tensor")
    if state.autocast is not None:
        parts = cast_operands("add_n", *parts)
    total = checked("add_n", parts[0])
    for part in parts[1:]:
        if checked("add_n", part).dtype is not total.dtype or part._dims != total._dims:
            first, other = (f"{t.dtype.label}{shape_text(t._dims)}" for t in (total, part))
            raise ValueError(f"add_n takes tensors of one shape and dtype, not {first} and {other}")
        total = apply(arithmetic.add, total, part)
    return total if len(parts) > 1 else apply(movement.copy, total)


def lerp(x: Tensor, y: Tensor, weight: float | Tensor, name: str | None = None) -> Tensor:
    """`x + weight * (y - x)`, measured from the nearer end so that both ends are exact."""
    x, y = unify("lerp", x, y, to_inexact=True)
    weight = converted(tensor_or_number("lerp", weight), x.dtype)
    near = unary.abs(weight) < 0.5
    start, share = apply(arithmetic.where, near, x, y), apply(arithmetic.where, near, weight, weight - 1)
    return start + share * (y - x)


def atan2(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The angle in [-pi, pi] whose tangent is `x / y`, in the quadrant of the point (y, x)."""
    x, y = unify("atan2", x, y, axes_win=False)
    if x.dtype.is_integer:
        x, y = converted(x, float64), converted(y, float64)
    return apply(elementary.atan2, x, y)


def hypot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`sqrt(x * x + y * y)`, without overflow on the way. The gradient at the origin is 0."""
    x, y = unify("hypot", x, y, to_inexact=True)
    size = maximum(unary.abs(x.detach()), unary.abs(y.detach()))
    one, origin = scalar(1, x.dtype), size == 0
    unit = apply(arithmetic.where, origin | (size == math.inf), one, size)
    squares = apply(arithmetic.where, origin, one, unary.square(x / unit) + unary.square(y / unit))
    return unary.sqrt(squares) * apply(arithmetic.where, origin, size, unit)


def logaddexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    x, y = unify("logaddexp", x, y, axes_win=False, to_inexact=True)
    # Each side is smooth through a tie, which `maximum` and `abs` would not be.
    first = x >= y
    high, low = apply(arithmetic.where, first, x, y), apply(arithmetic.where, first, y, x)
    gap = apply(arithmetic.where, (x == y) & (unary.abs(x) == math.inf), scalar(0, x.dtype), low - high)
    return high + unary.log1p(unary.exp(gap))


def fmax(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The greater element, ignoring NaN. At a tie, `x` gets the gradient."""
    x, y = unify("fmax", x, y, axes_win=False)
    return apply(arithmetic.where, (x >= y) | (y != y), x, y)


def fmin(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The lesser element, ignoring NaN. At a tie, `x` gets the gradient."""
    x, y = unify("fmin", x, y, axes_win=False)
    return apply(arithmetic.where, (x <= y) | (y != y), x, y)


def copysign(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The magnitude of `x` with the sign of `y`."""
    x, y = unify("copysign", x, y)
    if x.dtype.is_integer:
        return apply(arithmetic.where, y < 0, -unary.abs(x), unary.abs(x))
    return apply(piecewise.copysign, x, y)


def heaviside(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """0 where `x` is negative, 1 where it is positive, and `y` where it is 0."""
    x, y = unify("heaviside", x, y)
    return apply(arithmetic.where, x == 0, y, apply(elementary.relu, unary.sign(x)))


def ldexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`x * 2 ** y`, in float64 if either is, and otherwise in the default dtype."""
    wide = float64 in (checked("ldexp", x).dtype, checked("ldexp", y).dtype)
    dtype = float64 if wide else settings.default_dtype
    return converted(x, dtype) * power(2.0, converted(y, dtype))


mul, sub, div, true_divide, mod, floor_mod = multiply, subtract, divide, divide, remainder, remainder
