"""Exact elementwise ops that pick among their operands or move their bits."""

from __future__ import annotations

from collections.abc import Callable

from ..dtypes import int32, int64
from ..ir.types import TensorType
from ..plan.registers import Emitter, R, Register
from .arithmetic import bitwise_and, bitwise_xor, equal, keep_where, less, less_equal, negative, scalar, where
from .elementwise import FLOATS, INTEGERS, REALS, binary, broadcast, common_dtype, to_bool, unary
from .op import Op, Operand
from .samples import Sample, between, extremes, mixed, positive


def _emit_clip(b: Emitter[R], x: R, low: R, high: R) -> R:
    raised = b.select(x < low, low, x)
    return b.select(raised > high, high, raised)


clip = Op(
    "clip",  # `high` wins where the bounds cross; an element on a bound keeps its gradient
    infer=lambda x, low, high: TensorType(
        broadcast("clip", x, low, high), common_dtype("clip", REALS, x, low, high)
    ),
    emit=_emit_clip,
    cost=4,
    vjp=(
        lambda grad, x, out: keep_where(equal(x, out), grad),
        lambda grad, x, low, high: keep_where(bitwise_and(less(x, low), less_equal(low, high)), grad),
        lambda grad, x, low, high: keep_where(less(high, where(less(x, low), low, x)), grad),
    ),
    samples=[
        Sample(mixed(3, 7), between(-1.0, -0.5), between(0.5, 1.0)),
        Sample(mixed(5), mixed(3, 1), mixed(3, 5)),
        Sample(extremes(), between(-1.0, -0.5), positive(), differentiable=False),
    ],
)

signbit = unary(
    "signbit",
    FLOATS,
    result=to_bool,
    emit=lambda b, x: x.bits_as(int32 if x.dtype.itemsize == 4 else int64) < 0,
)


def _copysign_vjp(grad: Operand, x: Operand, y: Operand) -> Operand:
    turned = where(bitwise_xor(signbit(x), signbit(y)), negative(grad), grad)
    return where(equal(x, scalar(x, 0)), scalar(grad, 0), turned)


copysign = binary(
    "copysign", FLOATS, emit=lambda b, x, y: b.intrinsic("copysign", x, y), vjp=(_copysign_vjp, None)
)


def _shift(
    name: str,
    shift: Callable[[Register, Register], Register],
    beyond: Callable[[Register], Register | int] = lambda x: 0,
) -> Op:
    """A count that is negative, or not below the width, shifts every bit out and leaves `beyond(x)`."""

    def emit(b: Emitter[Register], x: Register, y: Register) -> Register:
        width = 8 * x.dtype.itemsize
        return b.select((y >= 0) & (y < width), shift(x, y & (width - 1)), beyond(x))

    return binary(name, INTEGERS, emit=emit, cost=4)


shift_left = _shift("shift_left", lambda x, y: x << y)
shift_right = _shift("shift_right", lambda x, y: x >> y, lambda x: -(x < 0).to(x.dtype))
shift_right_unsigned = _shift("shift_right_unsigned", lambda x, y: x.shift_unsigned(y))
