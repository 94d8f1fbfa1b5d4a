"""The elementary functions against more precise results. benchmarks/accuracy.py is the dense version."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest

from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops import elementary
from oarlock.runtime.ops.gamma import polygamma
from oarlock.runtime.plan.plan import Fault

accuracy = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "accuracy.py"))
FUNCTIONS = list(accuracy["REFERENCES"])
DTYPES = [np.float32, np.float64]


def edges(dtype):
    """The ends of the range, the points where results overflow or vanish, and the neighbours of all."""
    info = np.finfo(dtype)
    ends = [info.smallest_subnormal, info.tiny, info.max]
    points = np.array([0, *ends, *np.log(ends), 1, 4, 10, 20, 2**17, 2**40, math.inf, math.nan], dtype)
    points = np.concatenate([points, (np.arange(1, 200) ** 3 * (math.pi / 2)).astype(dtype)])
    with np.errstate(over="ignore"):
        points = np.concatenate([points, *(np.nextafter(points, dtype(end)) for end in (0, math.inf))])
    return np.concatenate([points, -points])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float32_is_within_the_bound(name, rng):
    chunks = [
        *accuracy["float32_sweep"](20011),
        edges(np.float32),
        rng.normal(0, 3, 50000).astype(np.float32),
    ]
    error, where = accuracy["worst"](name, chunks, np.float64)
    assert error <= 4, where


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="no type is more precise than float64 here")
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name != "erf"])
def test_float64_is_within_the_bound(name):
    chunks = [chunk[:5000] for chunk in accuracy["float64_draws"](1)] + [edges(np.float64)]
    error, where = accuracy["worst"](name, chunks, np.longdouble)
    assert error <= 4, where


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0, -1e9, 1e9], [1, 0, math.inf]),
        ("expm1", [-1e9, -0.0], [-1, -0.0]),
        ("log", [1], [0]),
        ("log2", [2.0**-140, 0.5, 8], [-140, -1, 3]),
        ("cos", [0, -0.0], [1, 1]),
        ("sigmoid", [0, 50, -1e9], [0.5, 1, 0]),
        ("tanh", [-30, 30, math.inf], [-1, 1, 1]),
        ("erf", [-7, 7, math.inf], [-1, 1, 1]),
    ],
)
def test_exact_points(name, x, expected, dtype):
    assert_same_bits(RUNNERS[getattr(elementary, name)](np.array(x, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["tanh", "erf", "sin"])
def test_odd_functions_are_odd_and_never_pass_one(name, dtype):
    x, run = np.linspace(0, 21, 100001, dtype=dtype), RUNNERS[getattr(elementary, name)]
    assert_same_bits(run(-x), -run(x))
    assert np.abs(run(x)).max() <= 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_a_huge_angle_does_not_change_its_neighbours(name, dtype, rng):
    x, run = rng.uniform(-100, 100, 999).astype(dtype), RUNNERS[getattr(elementary, name)]
    mixed = np.where(np.arange(999) % 3, x, dtype(1e30))
    assert_same_bits(run(mixed)[1::3], run(x)[1::3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_power_has_the_special_cases_of_c(dtype):
    sizes = np.array([0, 0.5, 1, 2, 3, 7, 2**25, math.inf, math.nan], dtype)
    x, y = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
        assert accuracy["ulps"](RUNNERS[elementary.power](x, y), expected).max() <= 0.51


def test_integer_powers():
    x, y = np.array([2, -2, 0, 5, 1, -1, -1, 3]), np.array([62, 3, 0, -1, -9, -3, -4, 41])
    assert RUNNERS[elementary.power](x, y).tolist() == [
        2**62,
        -8,
        1,
        0,
        1,
        -1,
        1,
        (3**41 + 2**63) % 2**64 - 2**63,
    ]
    with pytest.raises(Fault):
        RUNNERS[elementary.power](np.array([0, 1]), np.array([-1, 1]))


EULER, APERY = 0.5772156649015329, 1.2020569031595942


@pytest.mark.parametrize(
    ("order", "x", "expected"),
    [
        (0, 1, -EULER),
        (0, 0.25, -EULER - math.pi / 2 - math.log(8)),
        (0, -0.75, -EULER - math.pi / 2 - math.log(8) + 4 / 3),
        (0, 1e300, math.log(1e300)),
        (1, 1, math.pi**2 / 6),
        (1, -0.5, math.pi**2 / 2 + 4),
        (1, -3, math.inf),
        (2, 1, -2 * APERY),
        (3, -0.5, math.pi**4 + 96),
        (7, 1, 5040 * math.pi**8 / 9450),
    ],
)
def test_polygamma_closed_forms(order, x, expected):
    assert RUNNERS[polygamma](np.array(x, float), order=order) == pytest.approx(expected, rel=1e-13)
