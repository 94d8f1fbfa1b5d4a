"""Measures the errors of the native linear algebra beside those of SciPy's LAPACK.

    python benchmarks/matrix_accuracy.py

Errors are in units of the dtype's epsilon. Residuals are computed in long double, and divided by the Frobenius norms of
their terms, which makes them backward errors: a stable method keeps them near 1 or under it, whatever the condition.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg as lapack

import oarlock
from oarlock import linalg

SIZES = 3, 8, 40, 300
ONLY_SMALL = "qr", "eigvalsh", "svdvals"  # larger matrices are NumPy's
# The dtypes, each with a modest condition number and one that leaves few digits.
CONDITIONS = [(np.float32, 10), (np.float32, 1e5), (np.float64, 10), (np.float64, 1e13)]


class Problem(NamedTuple):
    """A matrix, a positive definite one with the same singular values, its triangular factor, and right sides."""

    general: np.ndarray
    definite: np.ndarray
    lower: np.ndarray
    sides: np.ndarray
    values: np.ndarray


def draw(rng: np.random.Generator, size: int, dtype: type, condition: float) -> Problem:
    u, v = np.linalg.qr(rng.normal(size=(2, size, size)))[0]
    values = np.geomspace(1, 1 / condition, size)
    lower = np.linalg.qr(u * values @ v, "r").T
    parts = u * values @ v, u * values @ u.T, lower, rng.normal(size=(size, 4))
    return Problem(*(part.astype(dtype) for part in parts), values)


def _residual(a: np.ndarray, x: np.ndarray, b: np.ndarray) -> float:
    a, x = a.astype(np.longdouble), x.astype(np.longdouble)
    return float(np.linalg.norm(a @ x - b) / np.linalg.norm(a) / np.linalg.norm(x))


def _log_determinant_error(problem: Problem, found: np.ndarray) -> float:
    """Over what rounding the entries, and the result, may do to it."""
    exact = np.log(problem.values).sum()
    return abs(float(found) - exact) / ((1 / problem.values).sum() + abs(exact))


def _spectrum_error(problem: Problem, found: np.ndarray) -> float:
    """Against the values that the matrix was made from, so it includes the rounding of its entries."""
    return float(abs(np.sort(found)[::-1] - problem.values).max())


class Method(NamedTuple):
    """Both forms take the `operands`, which are fields of a `Problem`. `error` takes that and a result."""

    operands: str
    ours: Callable[..., oarlock.Tensor]
    scipy: Callable[..., np.ndarray]
    error: Callable[[Problem, np.ndarray], float]


METHODS = {
    "solve": Method(
        "general sides",
        linalg.solve,
        lambda a, b: lapack.lu_solve(lapack.lu_factor(a), b),
        lambda p, x: _residual(p.general, x, p.sides),
    ),
    "triangular_solve": Method(
        "lower sides",
        lambda a, b: linalg.triangular_solve(a, b, upper=False),
        lambda a, b: lapack.solve_triangular(a, b, lower=True),
        lambda p, x: _residual(p.lower, x, p.sides),
    ),
    "inv": Method(
        "general",
        linalg.inv,
        lambda a: lapack.lu_solve(lapack.lu_factor(a), np.eye(len(a), dtype=a.dtype)),
        lambda p, x: _residual(p.general, x, np.eye(len(x))),
    ),
    "cholesky": Method(
        "definite",
        linalg.cholesky,
        lambda a: lapack.cholesky(a, lower=True),
        lambda p, x: _residual(x, x.T, p.definite),
    ),
    "slogdet": Method(
        "general",
        lambda a: linalg.slogdet(a)[1],
        lambda a: np.log(abs(lapack.lu_factor(a)[0].diagonal())).sum(),
        _log_determinant_error,
    ),
    "qr": Method(
        "general",
        lambda a: oarlock.stack(linalg.qr(a)),
        lambda a: np.stack(lapack.qr(a)),
        lambda p, x: _residual(x[0], x[1], p.general),
    ),
    "eigvalsh": Method("definite", linalg.eigvalsh, lapack.eigvalsh, _spectrum_error),
    "svdvals": Method("general", linalg.svdvals, lapack.svdvals, _spectrum_error),
}


def worst(name: str, dtype: type, condition: float, effort: int = 300) -> list[float]:
    """Our largest error and SciPy's, over `effort // size` matrices of each size."""
    rng, method, errors = np.random.default_rng(0), METHODS[name], []
    for size in SIZES[:2] if name in ONLY_SMALL else SIZES:
        for _ in range(effort // size):
            problem = draw(rng, size, dtype, condition)
            arrays = [getattr(problem, field) for field in method.operands.split()]
            results = method.ours(*map(oarlock.to_tensor, arrays)).numpy(), method.scipy(*arrays)
            errors.append([method.error(problem, result) / np.finfo(dtype).eps for result in results])
    return np.max(errors, 0).tolist()


def main() -> None:
    print("| Condition |", *(f"{dtype.__name__}, {condition:g} |" for dtype, condition in CONDITIONS))
    print("|---" * (1 + len(CONDITIONS)) + "|")
    for name in METHODS:
        print(f"| `{name}` |", *("{:.2f} ({:.2f}) |".format(*worst(name, *case)) for case in CONDITIONS))


if __name__ == "__main__":
    main()
