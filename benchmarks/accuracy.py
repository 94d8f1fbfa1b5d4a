"""Measures the error of the native elementary and special functions, in units in the last place (ULP), and of the FFT.

    python benchmarks/accuracy.py [--stride N] [function ...]

float32 is swept over every Nth bit pattern and compared with float64 results; a stride of 1 tries them all.
float64 is tried on seeded random numbers and compared with long double results, where those are more precise.
The special functions are compared with SciPy's in float32, and with mpmath's in float64.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

import oarlock
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops import elementary

CHUNK = 1 << 16
BOUND, SPECIAL_BOUND = 4.0, 1.0  # the second is for the special functions in float32
REFERENCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: RUNNERS[elementary.erf](x),  # in float64, this is the C library's
}


class Special(NamedTuple):
    """`exact(mp, x)` is mpmath's form. The `bound` is for float64, on the errors of draws from each of the `ranges`.

    A function that `oscillates` has roots between its poles below 0, where its error is measured against 1 at least.
    """

    ours: Callable[[oarlock.Tensor], oarlock.Tensor]
    scipy: Callable[[np.ndarray], np.ndarray]
    exact: Callable
    ranges: tuple[tuple[float, float], ...]
    bound: float
    oscillates: bool = False


def _polygamma(order: int, x: np.ndarray) -> np.ndarray:
    """SciPy's steps through each whole number below 0, so those are reflected here."""
    direct = special.polygamma(order, np.where(x < 0, 1 - x, x))
    angle = np.pi * (x - np.rint(x))
    if order == 1:
        return np.where(x < 0, (np.pi / np.sin(angle)) ** 2 - direct, direct)
    reflected = np.where(angle == 0, np.nan, direct - 2 * (np.pi / np.sin(angle)) ** 3 * np.cos(angle))
    return np.where(x < 0, reflected, direct)


def _digamma(x: np.ndarray) -> np.ndarray:
    """SciPy's reflection loses the digits of a small negative number."""
    return np.where((x < 0) & (x > -0.5), special.digamma(1 + x) - 1 / x, special.digamma(x))


GAMMA, BESSEL = ((0, 1e-6), (0, 3), (3, 12), (12, 1e6), (-12, 0)), ((0, 1e-6), (-9, 9), (8, 40), (40, 713))
SPECIAL = {
    "lgamma": Special(
        oarlock.lgamma,
        lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
        lambda mp, x: mp.loggamma(x).real,
        GAMMA,
        10,
        oscillates=True,
    ),
    "digamma": Special(oarlock.digamma, _digamma, lambda mp, x: mp.digamma(x), GAMMA, 10, oscillates=True),
    **{
        f"polygamma({n})": Special(
            partial(oarlock.polygamma, n=n),
            partial(_polygamma, n),
            lambda mp, x, n=n: mp.psi(n, x),
            GAMMA,
            10,
            oscillates=n == 2,
        )
        for n in (1, 2)
    },
    "erfinv": Special(
        oarlock.erfinv,
        special.erfinv,
        lambda mp, x: mp.erfinv(x),
        ((0, 1e-6), (-1, 1), (0.998, 1), (1 - 1e-9, 1), (1 - 1e-14, 1 - 1e-16)),
        4,
    ),
    **{
        f"i{n}": Special(
            getattr(oarlock, f"i{n}"),
            lambda x, n=n: getattr(special, f"i{n}")(np.clip(x, -700, 700)),
            lambda mp, x, n=n: mp.besseli(n, x),
            BESSEL,
            8,
        )
        for n in (0, 1)
    },
    **{
        f"i{n}e": Special(
            getattr(oarlock, f"i{n}e"),
            getattr(special, f"i{n}e"),
            lambda mp, x, n=n: mp.besseli(n, x) * mp.exp(-abs(x)),
            (*BESSEL, (1e3, 1e12)),
            8,
        )
        for n in (0, 1)
    },
}
FFT_LENGTHS = 64, 360, 401, 4096, 127 * 127, 10007, 2**20


def ulps(result: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The error of each result. A wrong NaN, infinity or sign is infinitely wrong."""
    info = np.finfo(result.dtype)
    exponent = np.where(exact == 0, info.minexp, np.maximum(np.frexp(exact)[1] - 1, info.minexp))
    error = np.ldexp(np.abs(result - exact), info.nmant - exponent)
    rounded = exact.astype(result.dtype)
    error = np.where(np.isinf(result) & (result == rounded), 0, error)
    error = np.where(np.isnan(error) | (np.signbit(result) != np.signbit(exact)), math.inf, error)
    return np.where(np.isnan(result) & np.isnan(exact), 0, error)


def float32_sweep(stride: int) -> Iterator[np.ndarray]:
    for start in range(0, 1 << 32, CHUNK * stride):
        yield (
            np.arange(start, min(start + CHUNK * stride, 1 << 32), stride).astype(np.uint32).view(np.float32)
        )


def float64_draws(rounds: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        yield rng.integers(1 << 64, size=CHUNK, dtype=np.uint64).view(np.float64)
        for reach in (1, 4, 40, 750, 1e12):
            yield rng.uniform(-reach, reach, CHUNK)


def worst(name: str, chunks: Iterator[np.ndarray], wide: type) -> tuple[float, str]:
    """The largest error, and where it is."""
    found = 0.0, ""
    for x in chunks:
        with np.errstate(all="ignore"):
            errors = ulps(RUNNERS[getattr(elementary, name)](x), REFERENCES[name](x.astype(wide)))
        found = max(found, (float(errors.max()), str(x[errors.argmax()])))
    return found


def worst_special_float32(name: str, chunks: Iterator[np.ndarray]) -> tuple[float, str]:
    function, found = SPECIAL[name], (0.0, "")
    for x in chunks:
        with np.errstate(all="ignore"):
            result, exact = function.ours(oarlock.to_tensor(x)).numpy(), function.scipy(x.astype(np.float64))
            near_root = function.oscillates & (x < 0) & (np.abs(exact) < 1)
            errors = np.where(near_root, np.abs(result - exact) * 2.0**23, ulps(result, exact))
        found = max(found, (float(np.nan_to_num(errors, nan=math.inf).max()), str(x[errors.argmax()])))
    return found


def worst_special_float64(name: str, draws: int) -> tuple[float, str]:
    import mpmath as mp

    function, rng = SPECIAL[name], np.random.default_rng(0)
    x = np.concatenate([rng.uniform(low, high, draws) for low, high in function.ranges])
    errors = []
    with mp.workdps(30):
        for point, result in zip(x.tolist(), function.ours(oarlock.to_tensor(x)).tolist()):
            exact = function.exact(mp, mp.mpf(point))
            unit = math.ulp(max(abs(exact), function.oscillates and point < 0))
            errors.append(
                (float(abs(result - exact) / unit) if math.isfinite(result) else math.inf, str(point))
            )
    return max(errors)


def fft_error(kind: str, length: int, dtype: type) -> float:
    """The norm of the error over that of the spectrum, for white noise, in units of the dtype's epsilon."""
    real, imag = np.random.default_rng(0).standard_normal((2, 1 + 20000 // length, length)).astype(dtype)
    x = real if kind == "rfft" else real + 1j * imag
    exact = getattr(np.fft, kind)(x.astype(np.result_type(x, np.longdouble)))
    error = getattr(oarlock.fft, kind)(oarlock.to_tensor(x)).numpy() - exact
    return float(np.linalg.norm(error) / np.linalg.norm(exact) / np.finfo(dtype).eps)


def show_fft() -> None:
    print("\n| Points |", *(f"{length:,} |" for length in FFT_LENGTHS))
    print("|---" * (1 + len(FFT_LENGTHS)) + "|")
    for kind in ("fft", "rfft"):
        for dtype in (np.float32, np.float64):
            cells = (f"{fft_error(kind, length, dtype):.2f} |" for length in FFT_LENGTHS)
            print(f"| `{kind}`, {dtype.__name__} |", *cells)


def main() -> int:
    names = [*REFERENCES, *SPECIAL, "fft"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("functions", nargs="*", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--stride", type=int, default=101, help="between float32 bit patterns (default: 101)")
    options = parser.parse_args()
    if options.stride < 1 or not set(options.functions) <= set(names):
        parser.error(f"the stride must be positive, and the functions among {', '.join(names)}")
    has_long_double = np.finfo(np.longdouble).nmant > 52
    chosen, failed = options.functions or names, False
    print("| Function | float32 | at | float64 | at |\n|---|---|---|---|---|")
    for name in (name for name in chosen if name != "fft"):
        if name in SPECIAL:
            cells = [
                worst_special_float32(name, float32_sweep(options.stride)),
                worst_special_float64(name, 1000),
            ]
            bounds = [SPECIAL_BOUND, SPECIAL[name].bound]
        else:
            cells, bounds = [worst(name, float32_sweep(options.stride), np.float64)], [BOUND, BOUND]
            if has_long_double and name != "erf":
                cells.append(worst(name, float64_draws(4), np.longdouble))
        failed |= any(error > bound for (error, _), bound in zip(cells, bounds))
        print(f"| `{name}` |", *(f"{error:.2f} | {x} |" for error, x in cells), flush=True)
    if "fft" in chosen and has_long_double:
        show_fft()
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
