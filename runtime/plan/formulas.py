"""The one definition of each elementary function, as instructions for any back end.

Every instruction is exactly rounded and works lane by lane, so the bits depend on neither the device, the
vector width nor the other lanes. The errors are measured in docs/accuracy.md.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from ..dtypes import DType, float32, float64, int32, int64
from . import coefficients
from .registers import Emitter, R

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


class _Format(NamedTuple):
    word: DType  # the integer of the same size
    digits: int  # stored bits of the significand
    bias: int  # of the exponent
    saturation: float  # past it, `exp(-x)` is lost beside 1
    overflow: float  # past it, `exp(x)` is infinite
    underflow: float  # past it, `exp(-x)` is 0
    huge_angle: float  # past it, three parts of pi are too few


_FORMATS = {
    float32: _Format(int32, 23, 127, 20, 89, 105, 2**17),
    float64: _Format(int64, 52, 1023, 40, 710, 746, 2**40),
}


def _polynomial(b: Emitter[R], x: R, table: Mapping[DType, Sequence[float]]) -> R:
    return horner(b, x, table[x.dtype])


def horner(b: Emitter[R], x: R, terms: Sequence[float]) -> R:
    """The polynomial with these coefficients, from the constant term up."""
    *rest, leading = terms
    total = x.like(leading)
    for coefficient in reversed(rest):
        total = b.fma(total, x, coefficient)
    return total


def _clamp(b: Emitter[R], x: R, low: float, high: float) -> R:
    """NaN passes through."""
    x = b.select(x < low, low, x)
    return b.select(x > high, high, x)


def _reduce(b: Emitter[R], x: R, step: Fraction, parts: int, offset: int = 0) -> tuple[R, R]:
    """What is left of `x` after the nearest multiple `n * step`, and a word that ends in `n + offset`.

    `step` is written as a sum of `parts` floats. The first product is exact, since it cancels against `x`.
    """
    form = _FORMATS[x.dtype]
    shifter = 1.5 * 2**form.digits + offset  # adding it leaves no room for a fraction
    shifted = b.fma(x, float(1 / step), shifter)
    n = shifted - shifter
    for _ in range(parts):
        part = float(x.dtype.numpy.type(float(step)))
        x, step = b.fma(n, -part, x), step - Fraction(part)
    return x, shifted.bits_as(form.word)


def _power_of_two(exponent: R, dtype: DType) -> R:
    """From a word that ends in a biased exponent."""
    return (exponent << _FORMATS[dtype].digits).bits_as(dtype)


def _small_exp(b: Emitter[R], r: R) -> R:
    return b.fma(r, _polynomial(b, r, coefficients.EXP), 1)


def exp(b: Emitter[R], x: R) -> R:
    form = _FORMATS[x.dtype]
    r, exponents = _reduce(b, _clamp(b, x, -form.underflow, form.overflow), _LN2, 2, 2 * form.bias)
    half = exponents.shift_unsigned(1)  # two factors reach the subnormal numbers and infinity
    return _small_exp(b, r) * _power_of_two(half, x.dtype) * _power_of_two(exponents - half, x.dtype)


def expm1(b: Emitter[R], x: R) -> R:
    form = _FORMATS[x.dtype]
    r, exponent = _reduce(b, _clamp(b, x, -form.saturation, form.overflow), _LN2, 2, form.bias - 1)
    small = b.fma(r * r, _polynomial(b, r, coefficients.EXPM1), r)
    half = _power_of_two(exponent, x.dtype)  # the whole power would overflow before the result does
    halved = b.fma(half, small, half - 0.5)
    return b.select(b.intrinsic("fabs", x) < 2.0 ** -(form.digits + 2), x, halved + halved)


def sigmoid(b: Emitter[R], x: R) -> R:
    """`c / (c + c * exp(-x))`, where a small `c` keeps the divisor finite until the result underflows."""
    form, shift = _FORMATS[x.dtype], 64
    r, exponent = _reduce(b, -_clamp(b, x, -form.underflow, form.saturation), _LN2, 2, form.bias - shift)
    return 2.0**-shift / b.fma(_small_exp(b, r), _power_of_two(exponent, x.dtype), 2.0**-shift)


def tanh(b: Emitter[R], x: R) -> R:
    limit = _FORMATS[x.dtype].saturation / 2
    return _bounded_tanh(b, _clamp(b, x, -limit, limit))


def _bounded_tanh(b: Emitter[R], x: R) -> R:
    """The addition theorem, with `tanh(n * log(2) / 2) = (2**n - 1) / (2**n + 1)`.

    The dividend never exceeds the divisor, and negating `x` only scales both by a power of two and a sign.
    """
    r, exponent = _reduce(b, x, _LN2 / 2, 1, _FORMATS[x.dtype].bias)
    square, power = r * r, _power_of_two(exponent, x.dtype)
    small = r * b.fma(square, _polynomial(b, square, coefficients.TANH), 1)
    above, below = power + 1, -(1 - power)  # -0.0 where the power is 1, which keeps the sign of a zero
    return b.fma(above, small, below) / b.fma(below, small, above)


def erf(b: Emitter[R], x: R) -> R:
    if x.dtype is not float32:
        return b.libm("erf", x)
    x = _clamp(b, x, -4, 4)
    return _bounded_tanh(b, b.fma(x, _polynomial(b, x * x, coefficients.ERF), x))


def _split_log(b: Emitter[R], x: R) -> tuple[R, R]:
    """`n` and `log(m)`, for a positive and finite `x = m * 2**n` with `m` within a factor `sqrt(2)` of 1."""
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    word = b.select(subnormal, x * 2.0**form.digits, x).bits_as(form.word)
    n = (word - x.like(math.sqrt(0.5)).bits_as(form.word)) >> form.digits
    f = (word - (n << form.digits)).bits_as(x.dtype) - 1
    s = f / (f + 2)
    square = s * s
    n = b.select(subnormal, n - form.digits, n)
    # 2 * s is f - s * f, which puts the exact term first.
    return n.to(x.dtype), b.fma(s, b.fma(square, _polynomial(b, square, coefficients.LOG), -f), f)


def _with_log_limits(b: Emitter[R], x: R, result: R) -> R:
    result = b.select(x < math.inf, result, x)
    return b.select(x <= 0, b.select(x < 0, x.like(math.nan), -math.inf), result)


def log(b: Emitter[R], x: R) -> R:
    n, rest = _split_log(b, x)
    return _with_log_limits(b, x, b.fma(n, float(_LN2), rest))


def log2(b: Emitter[R], x: R) -> R:
    n, rest = _split_log(b, x)
    return _with_log_limits(b, x, b.fma(rest, float(1 / _LN2), n))


def log1p(b: Emitter[R], x: R) -> R:
    rounded = x + 1
    n, rest = _split_log(b, rounded)
    lost = (x - (rounded - 1)) / rounded
    return b.select(x.equals(0), x, _with_log_limits(b, rounded, b.fma(n, float(_LN2), rest + lost)))


def power(b: Emitter[R], x: R, y: R) -> R:
    """C's `pow`. For float32, float64 has the digits that `exp` loses, and powers that are exact stay so."""
    if x.dtype is not float32:
        return b.libm("pow", x, y)
    size = b.intrinsic("fabs", x)
    result = exp(b, y.to(float64) * log(b, size.to(float64))).to(float32)
    result = b.select(y.equals(0) | x.equals(1) | (size.equals(1) & y.equals(y)), 1, result)
    whole, even = (b.intrinsic("trunc", v).equals(v) for v in (y, y * 0.5))
    result = b.select(whole & ~even, b.intrinsic("copysign", result, x), result)
    return b.select((x < 0) & (size < math.inf) & ~whole, math.nan, result)


_ARCTANGENT = [(-1) ** k / (2 * k + 1) for k in range(13)]  # Taylor's series, to 1e-11 within tan(pi / 8)


def _angle(b: Emitter[R], rise: R, run: R) -> R:
    """`atan2` of float64 operands, with the digits that float32 needs."""
    up, across = b.intrinsic("fabs", rise), b.intrinsic("fabs", run)
    is_steep = up > across
    low, high = b.select(is_steep, across, up), b.select(is_steep, up, across)
    is_wide = low > high * math.tan(math.pi / 8)
    t = b.select(is_wide, low - high, low) / b.select(is_wide, low + high, high)
    t = b.select(high.equals(0), 0, t)
    angle = t * horner(b, t * t, _ARCTANGENT) + b.select(is_wide, t.like(math.pi / 4), 0)
    angle = b.select(low.equals(math.inf) & high.equals(math.inf), math.pi / 4, angle)
    angle = b.select(is_steep, -angle + math.pi / 2, angle)
    angle = b.select(run.bits_as(int64) < 0, -angle + math.pi, angle)
    return b.select(low.equals(low), b.intrinsic("copysign", angle, rise), low)


def atan2(b: Emitter[R], x: R, y: R) -> R:
    return (
        _angle(b, x.to(float64), y.to(float64)).to(float32) if x.dtype is float32 else b.libm("atan2", x, y)
    )


def atan(b: Emitter[R], x: R) -> R:
    return atan2(b, x, x.like(1)) if x.dtype is float32 else b.libm("atan", x)


def _other_side(b: Emitter[R], x: R) -> R:
    return b.intrinsic("sqrt", (-x + 1) * (x + 1))


def asin(b: Emitter[R], x: R) -> R:
    if x.dtype is not float32:
        return b.libm("asin", x)
    return _angle(b, x.to(float64), _other_side(b, x.to(float64))).to(float32)


def acos(b: Emitter[R], x: R) -> R:
    if x.dtype is not float32:
        return b.libm("acos", x)
    return _angle(b, _other_side(b, x.to(float64)), x.to(float64)).to(float32)


def sin(b: Emitter[R], x: R) -> R:
    return _wave(b, x, "sin")


def cos(b: Emitter[R], x: R) -> R:
    return _wave(b, x, "cos")


def _wave(b: Emitter[R], x: R, name: str) -> R:
    form, size = _FORMATS[x.dtype], b.intrinsic("fabs", x)
    r, quadrant = _reduce(b, size, _HALF_PI, 3, int(name == "cos"))  # a cosine is a quadrant ahead
    square, sign_bit = r * r, 8 * x.dtype.itemsize - 1
    sine = b.fma(r * square, _polynomial(b, square, coefficients.SIN), r)
    cosine = b.fma(square, _polynomial(b, square, coefficients.COS), 1)
    sign = quadrant << (sign_bit - 1)
    if name == "sin":
        sign = sign ^ x.bits_as(form.word)
    chosen = b.select((quadrant & 1).equals(0), sine, cosine).bits_as(form.word)
    result = (chosen ^ (sign & (1 << sign_bit))).bits_as(x.dtype)
    huge = size > form.huge_angle
    with b.when(huge.any(), [result]) as rare:
        rare.values = [b.select(huge, b.libm(name, x), result)]
    return rare.values[0]
