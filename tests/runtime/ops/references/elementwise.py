"""References for the ops that work element by element."""

import math
from functools import partial

import numpy as np
from scipy import special

from .precision import each, wide, widely


def _power(x, y):
    def of_integers(bits, base, exponent):
        return (
            pow(base, exponent, 2**bits)
            if exponent >= 0
            else int((1 / base) ** (2 + exponent % 2)) * (abs(base) == 1)
        )

    return each(of_integers)(x, y) if x.dtype.kind in "iu" else np.power(wide(x), wide(y))


def _lgamma(_, x):
    return math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x)


def _polygamma(x, *, order):
    """The defining series, with the midpoint rule for its tail."""
    x, count = wide(x), 20000
    terms = np.sum((x[..., None] + np.arange(count)) ** -(order + 1), axis=-1)
    far = x + (count - 0.5)
    tail = (far**-order / order if order else -np.log(far)) - (order + 1) / 24 * far ** -(order + 2)
    total = np.where(x == -np.inf, np.inf, terms + tail)  # every large negative float is a pole
    return (-1) ** (order + 1) * math.factorial(order) * total


def _bessel(x, *, order, scaled):
    """The power series; and for a huge number, the leading term of the asymptotic one."""
    x = wide(x)
    terms = [(x / 2) ** order / math.factorial(order)]
    for k in range(1, 80):
        terms.append(terms[-1] * x * x / (4 * k * (k + order)))
    near, far = sum(terms), np.sign(x) ** order / np.sqrt(2 * math.pi * np.abs(x))
    if scaled:
        return np.where(np.abs(x) > 1e20, far, near * np.exp(-np.abs(x)))
    return np.where(np.abs(x) > 1e20, np.copysign(np.inf, far), near)


def _split_mix(_, key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        z = (z ^ z >> shift) * factor % 2**64
    return z


def _cast(x, *, dtype):
    if dtype.is_bool:
        return wide(x) != 0
    values = wide(x).real if x.dtype.kind == "c" and not dtype.is_complex else wide(x)
    if dtype.is_integer and values.dtype.kind == "f":
        return np.frompyfunc(int, 1, 1)(np.clip(np.nan_to_num(values), -(2**63), 2**63 - 1))
    return values


def _complex(x, y):
    return np.frompyfunc(complex, 2, 1)(x, y)


def _shift_right(bits, x, y):
    return x >> (y if 0 <= y < bits else bits)


def _nextafter(x, y):
    """Floats of one sign are in the order of their bits."""
    x, y = np.broadcast_arrays(x, y)
    start = np.where(wide(x) == 0, np.copysign(x, y), x)
    step = np.where((wide(x) == 0) | ((wide(y) > wide(x)) == (wide(x) > 0)), 1, -1)
    kind = f"int{8 * x.dtype.itemsize}"
    moved = wide(np.asarray(start.view(kind) + step).astype(kind).view(x.dtype))
    return np.where(np.isnan(wide(x)) | np.isnan(wide(y)), np.nan, np.where(x == y, wide(y), moved))


def _certain_draw(key, parameter):
    """The samples leave no choice. tests/eager/functions has the tests of the distributions."""
    return np.where(parameter >= 0, parameter, np.nan)


REFERENCES = {
    "gcd": each(lambda _, x, y: math.gcd(x, y)),
    "nextafter": _nextafter,
    "mantissa": each(lambda _, x: math.frexp(x)[0]),
    "gammainc": each(lambda _, a, x: special.gammainc(a, x)),
    "gammaincc": each(lambda _, a, x: special.gammaincc(a, x)),
    "draw_poisson": _certain_draw,
    "draw_gamma": _certain_draw,
    "draw_binomial": lambda key, count, chance: count * chance,
    "multiply": widely(np.multiply),
    "square": widely(np.square),
    "abs": widely(np.abs),
    "sign": widely(np.sign),
    "floor": widely(np.floor),
    "ceil": widely(np.ceil),
    "trunc": widely(np.trunc),
    "rint": widely(np.rint),
    "maximum": widely(np.maximum),
    "minimum": widely(np.minimum),
    "floor_divide": widely(np.floor_divide),
    "remainder": widely(np.remainder),
    "less": widely(np.less),
    "less_equal": widely(np.less_equal),
    "signbit": widely(np.signbit),
    "copysign": widely(np.copysign),
    "clip": widely(lambda x, low, high: np.minimum(np.maximum(x, low), high)),
    "relu": widely(lambda x: np.maximum(x, 0)),
    "sigmoid": widely(lambda x: 1 / (1 + np.exp(-x))),
    "atan2": widely(np.arctan2),
    "erf": each(lambda _, x: math.erf(x)),
    "lgamma": each(_lgamma),
    "polygamma": _polygamma,
    "erfinv": each(lambda _, x: special.erfinv(x)),
    "bessel_i": partial(_bessel, scaled=False),
    "bessel_ie": partial(_bessel, scaled=True),
    "power": _power,
    "cast": _cast,
    "conjugate": widely(lambda x: 2 * x.real - x),
    "imag": widely(lambda x: (x * -1j).real),
    "real_view": widely(lambda x: ((x + x.conj()) / 2).real),
    "imag_view": widely(lambda x: (x * -1j).real),
    "pairs_view": widely(lambda x: np.stack([x, x * -1j], -1).real),
    "complex_view": lambda x: _complex(x[..., 0], x[..., 1]),
    "complex": _complex,
    "shift_left": each(lambda bits, x, y: x << y if 0 <= y < bits else 0),
    "shift_right": each(_shift_right),
    "shift_right_unsigned": each(lambda bits, x, y: _shift_right(bits, x % 2**bits, y)),
    "random_bits": each(_split_mix),
    "wrap_index": each(lambda _, index, size: range(size)[index]),
}
