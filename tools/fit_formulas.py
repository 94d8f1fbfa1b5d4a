"""Fits the polynomials of formulas.py and special_formulas.py, and prints runtime/plan/coefficients.py.

    python tools/fit_formulas.py > runtime/plan/coefficients.py && make format

Each fit minimises the largest relative error of the whole function, by Lawson's reweighted least squares.
Coefficients are rounded one at a time, and those left are fitted again to make up for it. What is fitted is
the small difference from an exact Taylor polynomial, so float64 arithmetic suffices to fit for float64.

The special functions are worked out in float64 for either dtype. Theirs are Chebyshev series of mpmath's values, cut
where the rest is far below the dtype's rounding.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import mpmath as mp
import numpy as np

TERMS = 30  # of each Taylor series
Curve = Callable[[np.ndarray], np.ndarray]


def nodes(low: float, high: float) -> np.ndarray:
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(2000) + 0.5) / 2000)) / 2


def minimax(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The combination of `columns` whose largest distance from `target` is least."""
    norms, weights = np.linalg.norm(columns, axis=0), np.ones(len(target))
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(columns / norms * root[:, None], target * root)[0] / norms
        weights = weights * np.abs(columns @ solution - target) + 1e-300
        weights /= weights.max()
    return solution


def fit(
    start: list[Fraction], at: np.ndarray, rest: np.ndarray, weight: np.ndarray, dtype: type
) -> tuple[list[float], float]:
    """A polynomial close to `start` plus `rest` at these points, and its largest weighted error."""
    columns, rest = np.vander(at, len(start), increasing=True) * weight[:, None], rest * weight
    found = []
    for power, exact in enumerate(start):
        found.append(dtype(float(exact + Fraction(minimax(columns[:, power:], rest)[0]))))
        rest = rest - columns[:, power] * float(Fraction(float(found[-1])) - exact)
    return found, np.abs(rest).max()


def economise(
    series: list[Fraction], count: int, at: np.ndarray, weight: Curve, dtype: type
) -> tuple[list[float], float]:
    tail = sum(float(c) * at**power for power, c in enumerate(series) if power >= count)
    return fit(series[:count], at, np.asarray(tail), np.abs(weight(at)), dtype)


def inverse_factorials(first: int, step: int = 1, sign: int = 1) -> list[Fraction]:
    return [Fraction(sign ** (k + 1), math.factorial(first + step * k)) for k in range(TERMS)]


def tanh_series() -> list[Fraction]:
    """Of `(tanh(r) / r - 1) / r**2` in `r**2`, from `tanh' = 1 - tanh**2`."""
    odd = [Fraction(1)]
    for k in range(1, TERMS):
        odd.append(-sum(a * b for a, b in zip(odd, reversed(odd))) / Fraction(2 * k + 1))
    return odd[1:]


def fit_erf(count: int) -> tuple[list[float], float]:
    x = nodes(0, 4)
    erf, erfc = (np.array([function(v) for v in x]) for function in (math.erf, math.erfc))
    inverse = np.log1p(2 * erf / erfc) / 2
    # Large results carry less rounding error from the tanh, so they can take more from the fit.
    weight = x * erfc * (1 + erf) / erf * np.where(erf < 0.55, 2, 1)
    return fit([Fraction(0)] * count, x * x, inverse / x - 1, weight, np.float32)


HALF_STEP = math.log(2) / 2 * 1.001  # rounding can leave a reduced argument just outside its range
AROUND_ZERO, OCTANT = nodes(-HALF_STEP, HALF_STEP), nodes(0, 0.8**2)
# For each polynomial P: what it stands for, its series, its lengths in float32 and float64, the points to fit
# at, and the relative error of the function for each unit of error in P.
FITS = {
    "EXP": ("exp(r) = 1 + r * P(r)", inverse_factorials(1), (5, 11), AROUND_ZERO, lambda r: r / np.exp(r)),
    "EXPM1": (
        "expm1(r) = r + r**2 * P(r)",
        inverse_factorials(2),
        (5, 11),
        AROUND_ZERO,
        lambda r: r * r / np.expm1(r),
    ),
    "TANH": (
        "tanh(r) = r * (1 + r**2 * P(r**2))",
        tanh_series(),
        (2, 6),
        nodes(0, (HALF_STEP / 2) ** 2),
        lambda z: z,
    ),
    "LOG": (
        "log((1 + s) / (1 - s)) = 2 * s + s**3 * P(s**2)",
        [Fraction(2, 2 * k + 3) for k in range(TERMS)],
        (3, 7),
        nodes(0, (3 - 8**0.5) ** 2),
        lambda z: z / 2,
    ),
    "SIN": (
        "sin(r) = r + r**3 * P(r**2)",
        inverse_factorials(3, 2, -1),
        (3, 6),
        OCTANT,
        lambda z: z / np.sinc(z**0.5 / np.pi),
    ),
    "COS": (
        "cos(r) = 1 + r**2 * P(r**2)",
        inverse_factorials(2, 2, -1),
        (4, 7),
        OCTANT,
        lambda z: z / np.cos(z**0.5),
    ),
}


def chebyshev(function: Callable, low: float, high: float) -> dict[type, tuple[list[float], float]]:
    """For each dtype, the shortest series that serves, in powers of the function's own variable."""
    angles = [mp.pi * (k + 0.5) / 64 for k in range(64)]
    values = [function(low + (high - low) * (1 + mp.cos(angle)) / 2) for angle in angles]
    series = [mp.fdot(values, [mp.cos(n * a) for a in angles]) / (32 if n else 64) for n in range(64)]
    unit = np.polynomial.Polynomial(np.array([-mp.mpf(low) - high, 2], object) / (mp.mpf(high) - low))
    errors = [float(mp.fsum(series[n:], absolute=True) / min(map(abs, values))) for n in range(64)]
    fits = {}
    for dtype, bound in ((np.float32, 2.0**-28), (np.float64, 2.0**-55)):
        count = next(n for n, error in enumerate(errors) if error < bound)
        powers = np.polynomial.Chebyshev(np.array(series[:count], object))(unit)
        fits[dtype] = [float(c) for c in powers.coef], errors[count]
    return fits


def stirling_rest(w: mp.mpf) -> mp.mpf:
    x = w**-0.5
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def erfinv_ratio(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def bessel_near(order: int, y: mp.mpf) -> mp.mpf:
    x = mp.sqrt(y)
    return (mp.besseli(order, x) / (x / 2) ** order - 1) / y


def bessel_far(order: int, u: mp.mpf) -> mp.mpf:
    x = 16 / (u + 1)
    return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)


# For each polynomial P: what it stands for, itself as a function, and its range.
SPECIAL_FITS = {
    "LGAMMA": ("lgamma(2 + z) = z * P(z)", lambda z: mp.loggamma(2 + z) / z, -0.5, 0.5),
    "LGAMMA_FAR": ("lgamma(x) = Stirling's formula + P(1 / x**2) / x", stirling_rest, 0, 1 / 7.5**2),
    "DIGAMMA": (
        "digamma(t) = (t - root) * P(t - 1.5) / t",
        lambda z: mp.digamma(z + 1.5) * (z + 1.5) / (z + 1.5 - mp.findroot(mp.digamma, 1.46)),
        -0.5,
        0.5,
    ),
    "DIGAMMA_FAR": (
        "digamma(x) = log(x) - 0.5 / x + P(1 / x**2) / x**2",
        lambda w: (mp.digamma(w**-0.5) + mp.log(w) / 2 + mp.sqrt(w) / 2) / w,
        0,
        1 / 8**2,
    ),
    "ERFINV": ("erfinv(x) = x * P(w - 2), with w = -log(1 - x**2)", lambda v: erfinv_ratio(v + 2), -2, 4.25),
    "ERFINV_FAR": ("erfinv(x) = x * P(sqrt(w) - 4)", lambda v: erfinv_ratio((v + 4) ** 2), -1.5, 2.01),
    "I0": ("i0(x) = 1 + x**2 * P(x**2)", lambda y: bessel_near(0, y), 0, 64),
    "I1": ("i1(x) = x / 2 * (1 + x**2 * P(x**2))", lambda y: bessel_near(1, y), 0, 64),
    "I0_FAR": ("i0e(x) = P(16 / x - 1) / sqrt(x)", lambda u: bessel_far(0, u), -1, 1),
    "I1_FAR": ("i1e(x) = P(16 / x - 1) / sqrt(x)", lambda u: bessel_far(1, u), -1, 1),
}


def show(name: str, meaning: str, fits: dict[type, tuple[list[float], float]]) -> None:
    errors = " and ".join(f"{error:.1e}" for _, error in fits.values())
    print(f"# {meaning}, fitted to {errors}\n{name} = {{")
    for dtype, (found, _) in fits.items():
        print(f"    {dtype.__name__}: ({', '.join(map(str, found))}),")
    print("}")


def main() -> None:
    print('"""Polynomials, from the constant term up. tools/fit_formulas.py writes this file."""')
    print("\nfrom ..dtypes import float32, float64\n")
    for name, (meaning, series, counts, at, weight) in FITS.items():
        dtypes = zip((np.float32, np.float64), counts)
        show(name, meaning, {dtype: economise(series, count, at, weight, dtype) for dtype, count in dtypes})
    show("ERF", "erf(x) = tanh(x + x * P(x**2)) up to 4", {np.float32: fit_erf(8)})
    mp.mp.dps = 50
    for name, (meaning, function, low, high) in SPECIAL_FITS.items():
        show(name, meaning, chebyshev(function, low, high))


if __name__ == "__main__":
    main()
