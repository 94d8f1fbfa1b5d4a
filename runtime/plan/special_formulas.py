"""The gamma, Bessel and inverse error functions, written as those of `formulas` are.

Each is worked out in float64. A float32 result takes shorter polynomials, and is rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from ..dtypes import DType, float32, float64
from . import coefficients
from .formulas import cos, exp, horner, log, sin
from .registers import Emitter, R

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4, ...
_DIGAMMA_ROOT = Fraction("1.46163214496836234126265954232572132846819620400644")
_FAR = 8  # from about here on, asymptotic forms take over


def _where_rare(b: Emitter[R], test: R, rare: Callable[[], R], usual: R) -> R:
    """`rare()` where `test` holds. Its code is skipped if that is in no lane."""
    with b.when(test.any(), [usual]) as block:
        block.values = [b.select(test, rare(), usual)]
    return block.values[0]


def _whole_power(x: R, exponent: int) -> R:
    if exponent <= 1:
        return x if exponent else x.like(1)
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def stirling_rest(b: Emitter[R], inverse: R, dtype: DType) -> R:
    """`lgamma(x) - (x - 0.5) * (log(x) - 1)` for a large `x`, from its reciprocal, with the digits of `dtype`."""
    limit = 0.4189385332046727  # (log(2 pi) - 1) / 2
    return b.fma(inverse, horner(b, inverse * inverse, coefficients.LGAMMA_FAR[dtype]), limit)


def lgamma(b: Emitter[R], x: R) -> R:
    """Steps by the recurrence to within a half of 2, or takes Stirling's series. Negative numbers are reflected."""
    dtype, x = x.dtype, x.to(float64)
    is_reflected = x < -0.5
    y = b.select(is_reflected, -x, x)
    whole = b.intrinsic("roundeven", y)
    z, is_far = y - whole, whole >= _FAR
    product = b.select(whole < 1, b.intrinsic("fabs", b.fma(y, y, y)), b.select(whole < 2, y, 1))
    for step in range(2, _FAR - 1):
        product = b.select(whole > step, product * (z + step), product)
    logarithm, inverse = log(b, b.select(is_far, y, product)), 1 / y
    near = b.fma(z, horner(b, z, coefficients.LGAMMA[dtype]), b.select(whole < 2, 0 - logarithm, logarithm))
    rest = stirling_rest(b, inverse, dtype)
    direct = b.select(is_far, b.fma(y - 0.5, logarithm - 1, rest), near)

    def reflected() -> R:
        sine = b.intrinsic("fabs", sin(b, z * math.pi))
        return b.select(y.equals(whole), math.inf, -log(b, sine * y * (1 / math.pi)) - direct)

    return _where_rare(b, is_reflected, reflected, direct).to(dtype)


def polygamma(b: Emitter[R], x: R, *, order: int) -> R:
    """Negative numbers are reflected. The two sides of a pole there agree only for odd orders."""
    dtype, x = x.dtype, x.to(float64)
    y = b.select(x < 0, 1 - x, x)
    direct = _higher_polygamma(b, y, order, dtype) if order else _digamma(b, y, dtype)

    def reflected() -> R:
        whole = b.intrinsic("roundeven", x)
        result = (-direct if order % 2 else direct) - _cotangent_derivative(b, x - whole, order)
        return b.select(x.equals(whole), math.inf if order % 2 else math.nan, result)

    return _where_rare(b, x < 0, reflected, direct).to(dtype)


def _digamma(b: Emitter[R], x: R, dtype: DType) -> R:
    """Steps by the recurrence to between 1 and 2, where the root is a factor and so costs no digits."""
    whole, inverse = b.intrinsic("floor", x), 1 / x
    part, root = x - whole, float(_DIGAMMA_ROOT - 1)
    distance = (part - root) - float(_DIGAMMA_ROOT - 1 - Fraction(root))
    above, below = distance * horner(b, part - 0.5, coefficients.DIGAMMA[dtype]), part + 1
    for step in range(1, _FAR - 1):  # adds `1 / (part + step)` to the fraction
        is_taken, term = whole > step, part + step
        above = b.select(is_taken, b.fma(above, term, below), above)
        below = b.select(is_taken, below * term, below)
    near = above / below - b.select(whole < 1, inverse, 0)
    rest = b.fma(inverse, horner(b, inverse * inverse, coefficients.DIGAMMA_FAR[dtype]), -0.5)
    return b.select(whole < _FAR, near, b.fma(inverse, rest, log(b, x)))


def _higher_polygamma(b: Emitter[R], x: R, order: int, dtype: DType) -> R:
    """The sum of `order! / (x + k)**(order + 1)`: its first terms, and the asymptotic series for the rest."""
    steps, bernoulli = (3 + order, _BERNOULLI[:5]) if dtype is float32 else (10 + order, _BERNOULLI)
    scale = math.factorial(order) ** (1 / (order + 1))  # inside the power, it keeps that within range
    far = x + steps
    inverse = 1 / far
    series = [number * math.comb(2 * k + order - 1, order - 1) for k, number in enumerate(bernoulli, 1)]
    rest = b.fma(inverse, b.fma(inverse, horner(b, inverse * inverse, series), order / 2), 1)
    with b.loop(
        0, steps, 1, [rest * (scale / order) * _whole_power(scale / far, order), x.like(steps - 1)]
    ) as term:
        total, step = term.values
        term.values = [total + _whole_power(scale / b.select(step > 0, x + step, x), order + 1), step - 1]
    return term.values[0] * float(-((-1) ** order) * math.factorial(order) / Fraction(scale) ** (order + 1))


def _cotangent_derivative(b: Emitter[R], offset: R, order: int) -> R:
    """Of `pi * cot(pi * x)`, within a half of 0. Each derivative is a polynomial in the cotangent."""
    terms = [0, 1]
    for _ in range(order):
        slope = [power * term for power, term in enumerate(terms)][1:]
        terms = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    size = b.intrinsic("fabs", offset)
    angle = b.select(size > 0.25, 0.5 - size, size) * math.pi
    sine, cosine = sin(b, angle), cos(b, angle)
    ratio = b.select(size > 0.25, sine, cosine) / b.select(size > 0.25, cosine, sine)
    return horner(b, b.intrinsic("copysign", ratio, offset), [t * math.pi ** (order + 1) for t in terms])


def erfinv(b: Emitter[R], x: R) -> R:
    dtype, x = x.dtype, x.to(float64)
    w = -log(b, b.fma(x, -x, 1))

    def far() -> R:
        ratio = horner(b, b.intrinsic("sqrt", w) - 4, coefficients.ERFINV_FAR[dtype])
        return b.select(w < math.inf, ratio, w)

    return (x * _where_rare(b, w > 6.25, far, horner(b, w - 2, coefficients.ERFINV[dtype]))).to(dtype)


def bessel_i(b: Emitter[R], x: R, order: int, scaled: bool) -> R:
    """The modified Bessel function of the first kind; if `scaled`, times `exp(-abs(x))`."""
    dtype, x = x.dtype, x.to(float64)
    size, reach = b.intrinsic("fabs", x), max(_FAR, order**2 / 2)
    near = _bessel_near(b, size, order, dtype, reach)

    def far() -> R:
        result = _scaled_bessel_far(b, size, order, dtype)
        if scaled:
            return result
        root = exp(b, size * 0.5)  # the whole power would overflow before the result does
        return b.select(size < math.inf, result * root * root, size)

    result = _where_rare(b, size > reach, far, near * exp(b, -size) if scaled else near)
    return (b.intrinsic("copysign", result, x) if order % 2 else result).to(dtype)


def _bessel_near(b: Emitter[R], x: R, order: int, dtype: DType, reach: float) -> R:
    """The power series, whose terms are all positive."""
    square, leading = x * x, _whole_power(x * 0.5, order)
    if order < 2:
        return leading * b.fma(square, horner(b, square, (coefficients.I0, coefficients.I1)[order][dtype]), 1)
    total = x.like(1)
    for k in range(int(reach / 2 + 5 * reach**0.5 + 5), 0, -1):
        total = b.fma(square * (0.25 / (k * (k + order))), total, 1)
    return leading * (1 / math.factorial(order)) * total


def _scaled_bessel_far(b: Emitter[R], x: R, order: int, dtype: DType) -> R:
    """Orders above 1 come from the recurrence, which is stable this far out."""
    step, tables = 2 / x, (coefficients.I0_FAR, coefficients.I1_FAR)
    values = [horner(b, b.fma(step, 8, -1), table[dtype]) for table in tables]
    for n in range(1, order):
        values.append(b.fma(step * -n, values[n], values[n - 1]))
    return values[order] / b.intrinsic("sqrt", x)
