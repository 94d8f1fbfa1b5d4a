"""Arithmetic, comparisons and casts: the elementwise ops whose results IEEE 754 and two's complement fix."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import FROM_NUMPY, DType, bool_, float32, float64, int32, real_dtype
from ..ir.symbolic import Number
from ..ir.types import TensorType
from ..plan import complex_formulas
from ..plan.registers import Emitter, R
from .elementwise import (
    ANY,
    BITS,
    COMPLEX,
    FLOATS,
    INEXACT,
    NUMBERS,
    ORDERED,
    REALS,
    binary,
    broadcast,
    common_dtype,
    to_bool,
    unary,
)
from .op import Op, Operand, OperandT
from .samples import Sample, extremes, fixed, mixed, positive


def scalar(model: OperandT, value: Number) -> OperandT:
    """`value` as a 0-d tensor of the dtype of `model`."""
    return model._scalar(value)


def keep_where(test: OperandT, grad: OperandT) -> OperandT:
    """`grad` where `test` holds and 0 elsewhere. A product with a mask would leak NaN."""
    return where(test, grad, scalar(grad, 0))


add = binary(
    "add",
    ANY,
    kernel=lambda xp, x, y: xp.add(x, y),
    emit=lambda b, x, y: x | y if x.dtype is bool_ else x + y,
    emit_complex=lambda b, x, y: x + y,
    vjp=(lambda grad: grad, lambda grad: grad),
    holomorphic=False,
    checked=True,
)
subtract = binary(
    "subtract",
    NUMBERS,
    kernel=lambda xp, x, y: xp.subtract(x, y),
    emit=lambda b, x, y: x - y,
    emit_complex=lambda b, x, y: x - y,
    vjp=(lambda grad: grad, lambda grad: negative(grad)),
    holomorphic=False,
    checked=True,
)


def _multiply(xp: ModuleType, x: Array, y: Array) -> Array:
    if x.dtype.kind != "c":
        return xp.multiply(x, y)
    # NumPy's complex product fuses its multiplications and additions for some strides and not for others.
    real = x.real * y.real - x.imag * y.imag
    out = xp.empty(real.shape, x.dtype)
    out.real, out.imag = real, x.real * y.imag + x.imag * y.real
    return out


multiply: Op = binary(
    "multiply",
    ANY,
    kernel=_multiply,
    emit=lambda b, x, y: x & y if x.dtype is bool_ else x * y,
    emit_complex=lambda b, x, y: x * y,
    vjp=(lambda grad, y: multiply(grad, y), lambda grad, x: multiply(grad, x)),
    bilinear=True,
    checked=True,
)
divide: Op = binary(
    "divide",
    INEXACT,
    domain=positive,
    kernel=lambda xp, x, y: xp.divide(x, y, casting="no"),
    emit=lambda b, x, y: x / y,
    emit_complex=complex_formulas.divide,
    cost=6,
    vjp=(lambda grad, y: divide(grad, y), lambda grad, y, out: negative(multiply(divide(grad, y), out))),
    checked=True,
)
negative: Op = unary(
    "negative",
    NUMBERS,
    kernel=lambda xp, x: xp.negative(x),
    emit=lambda b, x: -x,
    emit_complex=lambda b, x: -x,
    vjp=lambda grad: negative(grad),
    holomorphic=False,
    checked=True,
)
sqrt = unary(
    "sqrt",
    INEXACT,
    domain=positive,
    kernel=lambda xp, x: xp.sqrt(x, casting="no"),
    emit=lambda b, x: b.intrinsic("sqrt", x),
    cost=8,
    vjp=lambda grad, out: grad / (2 * out),
    checked=True,
)
square = unary(
    "square",
    ANY,
    kernel=lambda xp, x: _multiply(xp, x, x),
    emit=lambda b, x: multiply.formula(b, x, x),
    emit_complex=lambda b, x: x * x,
    vjp=lambda grad, x: grad * (2 * x),
    checked=True,
)


def _abs_vjp(grad: Operand, x: Operand, out: Operand) -> Operand:
    if not x.dtype.is_complex:
        return grad * sign(x)
    vanishes = equal(out, scalar(out, 0))
    return cast(grad / where(vanishes, scalar(out, 1), out), dtype=x.dtype) * x


absolute = unary(
    "abs",
    NUMBERS,
    result=real_dtype,
    # NumPy's own modulus depends on the strides.
    kernel=lambda xp, x: xp.hypot(x.real, x.imag) if x.dtype.kind == "c" else xp.abs(x),
    emit=lambda b, x: b.intrinsic("fabs", x) if x.dtype.is_floating_point else b.select(x < 0, -x, x),
    emit_complex=complex_formulas.modulus,
    vjp=_abs_vjp,
    holomorphic=False,
)


def _flat(grad: Operand) -> Operand:
    """The gradient of a step function."""
    return keep_where(less(grad, grad), grad)


sign = unary(
    "sign",
    REALS,
    emit=lambda b, x: b.select(x.equals(x), (x > 0).to(x.dtype) - (x < 0).to(x.dtype), x),
    vjp=_flat,
)
floor = unary("floor", FLOATS, emit=lambda b, x: b.intrinsic("floor", x), vjp=_flat)
ceil = unary("ceil", FLOATS, emit=lambda b, x: b.intrinsic("ceil", x), vjp=_flat)
trunc = unary("trunc", FLOATS, emit=lambda b, x: b.intrinsic("trunc", x), vjp=_flat)
rint = unary("rint", FLOATS, emit=lambda b, x: b.intrinsic("roundeven", x), vjp=_flat)


def _shared_on_ties(grad: Operand, wins: Operand, x: Operand, y: Operand) -> Operand:
    return where(equal(x, y), grad * 0.5, keep_where(wins, grad))


# NumPy's own choose between zeros of different sign by platform, so eager mode runs these formulas too.
maximum = binary(
    "maximum",
    ORDERED,
    emit=lambda b, x, y: b.select((x > y) | x.differs(x), x, y),
    vjp=(
        lambda grad, x, y: _shared_on_ties(grad, less(y, x), x, y),
        lambda grad, x, y: _shared_on_ties(grad, less(x, y), x, y),
    ),
)
minimum = binary(
    "minimum",
    ORDERED,
    emit=lambda b, x, y: b.select((x < y) | x.differs(x), x, y),
    vjp=(
        lambda grad, x, y: _shared_on_ties(grad, less(x, y), x, y),
        lambda grad, x, y: _shared_on_ties(grad, less(y, x), x, y),
    ),
)


def floored_divmod(b: Emitter[R], x: R, y: R) -> tuple[R, R]:
    """Python's `divmod`. An integer divisor of 0 is a fault."""
    if x.dtype.is_floating_point:
        rest = b.libm("fmod", x, y)
        quotient = (x - rest) / y
    else:
        b.fault(y.equals(0))
        flips = y.equals(-1) & (y < 0)  # the least integer divided by -1 would trap
        safe = b.select(y.equals(0) | flips, 1, y)
        quotient, rest = b.select(flips, -x, x // safe), x % safe
    overshoots = rest.differs(0) & ((rest < 0) ^ (y < 0))
    quotient, rest = b.select(overshoots, quotient - 1, quotient), b.select(overshoots, rest + y, rest)
    if x.dtype.is_floating_point:
        below = b.intrinsic("floor", quotient)
        nearest = b.select(quotient - below > 0.5, below + 1, below)  # a tie goes down, as in Python
        whole = b.select(quotient.equals(0), b.intrinsic("copysign", quotient, x / y), nearest)
        quotient = b.select(y.equals(0), x / y, whole)
        rest = b.select(rest.equals(0), b.intrinsic("copysign", rest, y), rest)
    return quotient, rest


floor_divide = binary(
    "floor_divide",
    REALS,
    domain=positive,
    emit=lambda b, x, y: floored_divmod(b, x, y)[0],
    cost=100,
    fault=lambda x, y: ZeroDivisionError("floor_divide: integer division by zero"),
    faults_on_integers=True,
)
remainder = binary(
    "remainder",
    REALS,
    domain=positive,
    emit=lambda b, x, y: floored_divmod(b, x, y)[1],
    cost=100,
    vjp=(lambda grad: grad, lambda grad, x, y: -grad * floor_divide(x, y)),
    fault=lambda x, y: ZeroDivisionError("remainder: integer division by zero"),
    faults_on_integers=True,
)

equal = binary(
    "equal",
    ANY,
    result=to_bool,
    kernel=lambda xp, x, y: xp.equal(x, y),
    emit=lambda b, x, y: x.equals(y),
    emit_complex=lambda b, x, y: x.equals(y),
    checked=True,
)
not_equal = binary(
    "not_equal",
    ANY,
    result=to_bool,
    kernel=lambda xp, x, y: xp.not_equal(x, y),
    emit=lambda b, x, y: x.differs(y),
    emit_complex=lambda b, x, y: ~x.equals(y),
    checked=True,
)
less: Op = binary("less", ORDERED, result=to_bool, emit=lambda b, x, y: x < y)
less_equal = binary("less_equal", ORDERED, result=to_bool, emit=lambda b, x, y: x <= y)

bitwise_and = binary(
    "bitwise_and", BITS, kernel=lambda xp, x, y: x & y, emit=lambda b, x, y: x & y, checked=True
)
bitwise_or = binary(
    "bitwise_or", BITS, kernel=lambda xp, x, y: x | y, emit=lambda b, x, y: x | y, checked=True
)
bitwise_xor = binary(
    "bitwise_xor", BITS, kernel=lambda xp, x, y: x ^ y, emit=lambda b, x, y: x ^ y, checked=True
)
bitwise_not = unary("bitwise_not", BITS, kernel=lambda xp, x: ~x, emit=lambda b, x: ~x, checked=True)


def _infer_where(test: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if test.dtype is not bool_:
        raise TypeError(f"where: the condition must be a bool tensor, not {test}")
    return TensorType(broadcast("where", test, x, y), common_dtype("where", ANY, x, y))


where: Op = Op(
    "where",
    infer=_infer_where,
    kernel=lambda xp, test, x, y: xp.where(test, x, y),
    emit=lambda b, test, x, y: b.select(test, x, y),
    emit_complex=complex_formulas.select,
    exact=False,  # the same bits, but NumPy's branches on every element
    vjp=(
        None,
        lambda grad, test: keep_where(test, grad),
        lambda grad, test: where(test, scalar(grad, 0), grad),
    ),
    samples=[
        Sample(fixed([[True], [False]]), mixed(2, 3), mixed(3)),
        Sample(fixed([True, False] * 9), mixed(), mixed(18)),
        Sample(fixed([[True], [False]]), extremes(), mixed(), differentiable=False),
    ],
)


def _saturated(xp: ModuleType, x: Array) -> Array:
    """Floats as int64, with 0 for NaN. NumPy leaves values out of range to the platform."""
    limits = np.iinfo(np.int64)
    inside = xp.where(abs(x) < 2.0**63, x, 0).astype(xp.int64)
    return xp.where(x >= 2.0**63, limits.max, xp.where(x <= -(2.0**63), limits.min, inside))


def _cast(xp: ModuleType, x: Array, *, dtype: DType) -> Array:
    source = FROM_NUMPY[x.dtype]
    if source.is_complex and not dtype.is_complex:
        return x != 0 if dtype is bool_ else _cast(xp, x.real, dtype=dtype)
    if source.is_half and source is not dtype:
        return _cast(xp, x.astype(xp.float32), dtype=dtype)
    if source.is_floating_point and dtype.is_integer:
        x = _saturated(xp, x)
    return x.astype(dtype.numpy)


cast: Op = Op(
    "cast",
    infer=lambda x, *, dtype: TensorType(x.shape, dtype),
    kernel=_cast,
    emit=lambda b, x: x,  # every result is converted to its own dtype
    emit_complex=lambda b, x: x,
    vjp=lambda grad, x_dtype: cast(grad, dtype=x_dtype),
    checked=True,
    linear=True,
    samples=[
        Sample(mixed(2, 3), dtype=float64),
        *(Sample(extremes(), dtype=dtype, differentiable=False) for dtype in (float32, int32, bool_)),
    ],
)

conjugate: Op = unary(
    "conjugate",
    COMPLEX,
    kernel=lambda xp, x: xp.conj(x),
    emit_complex=lambda b, x: x.conjugate(),
    vjp=lambda grad: conjugate(grad),
    holomorphic=False,
    portable=True,
)


def conj(x: OperandT) -> OperandT:
    return conjugate(x) if x.dtype.is_complex else x
