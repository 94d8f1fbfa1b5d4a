"""Fits the polynomials of runtime/plan/formulas.py, and prints runtime/plan/coefficients.py.

    python tools/fit_formulas.py > runtime/plan/coefficients.py && make format

Each fit minimises the largest relative error of the whole function, by Lawson's reweighted least squares.
Coefficients are rounded one at a time, and those left are fitted again to make up for it. What is fitted is
the small difference from an exact Taylor polynomial, so float64 arithmetic suffices to fit for float64.
"""

import math
from collections.abc import Callable
from fractions import Fraction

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


if __name__ == "__main__":
    main()
