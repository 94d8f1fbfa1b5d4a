"""Measures the error of the native elementary functions, in units in the last place (ULP).

    python benchmarks/accuracy.py [--stride N] [function ...]

float32 is swept over every Nth bit pattern and compared with float64 results; a stride of 1 tries them all.
float64 is tried on seeded random numbers and compared with long double results, where those are more precise.
"""

import argparse
import math
from collections.abc import Callable, Iterator

import numpy as np

from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops import elementary

CHUNK = 1 << 16
BOUND = 4.0
REFERENCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: RUNNERS[elementary.erf](x),  # in float64, this is the C library's
}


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("functions", nargs="*", help=f"of {', '.join(REFERENCES)} (default: all)")
    parser.add_argument("--stride", type=int, default=101, help="between float32 bit patterns (default: 101)")
    options = parser.parse_args()
    if options.stride < 1 or not set(options.functions) <= set(REFERENCES):
        parser.error(f"the stride must be positive, and the functions among {', '.join(REFERENCES)}")
    has_long_double = np.finfo(np.longdouble).nmant > 52
    largest = 0.0
    print("| Function | float32 | at | float64 | at |\n|---|---|---|---|---|")
    for name in options.functions or REFERENCES:
        cells = [worst(name, float32_sweep(options.stride), np.float64)]
        if has_long_double and name != "erf":
            cells.append(worst(name, float64_draws(4), np.longdouble))
        largest = max(largest, *(error for error, _ in cells))
        print(f"| `{name}` |", *(f"{error:.2f} | {x} |" for error, x in cells), flush=True)
    return int(largest > BOUND)


if __name__ == "__main__":
    raise SystemExit(main())
