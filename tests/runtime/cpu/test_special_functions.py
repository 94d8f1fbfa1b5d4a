"""The gamma, Bessel and inverse error functions against SciPy and mpmath, as in benchmarks/accuracy.py."""

import math
import runpy
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops.special import bessel_ie

accuracy = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "accuracy.py"))
SPECIAL = accuracy["SPECIAL"]


@pytest.mark.parametrize("name", SPECIAL)
def test_float32_is_within_one_unit(name, rng):
    draws = [rng.uniform(low, high, 2000).astype(np.float32) for low, high in SPECIAL[name].ranges]
    joints = np.arange(-20, 20, 0.5, np.float32)  # where one form hands over to the next
    near_joints = [np.nextafter(joints, np.float32(end)) for end in (-inf, inf)]
    error, where = accuracy["worst_special_float32"](
        name, [*accuracy["float32_sweep"](200003), *draws, *near_joints]
    )
    assert error <= 1, where


@pytest.mark.parametrize("name", SPECIAL)
def test_float64_is_within_its_bound(name):
    error, where = accuracy["worst_special_float64"](name, 40)
    assert error <= SPECIAL[name].bound, where


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("lgamma", [1, 2, 0, -0.0, -1, -1e30, inf, -inf, nan], [0, 0, inf, inf, inf, inf, inf, inf, nan]),
        ("digamma", [0, -0.0, -1, inf, -inf, nan], [-inf, inf, nan, inf, nan, nan]),
        ("polygamma(1)", [0, -0.0, -2, inf, nan], [inf, inf, inf, 0, nan]),
        ("polygamma(2)", [0, -0.0, -2, inf, nan], [-inf, inf, nan, -0.0, nan]),
        ("erfinv", [0, -0.0, 1, -1, 1.5, -inf, nan], [0, -0.0, inf, -inf, nan, nan, nan]),
        ("i0", [0, 800, -inf, nan], [1, inf, inf, nan]),
        ("i1", [0, -0.0, -800, inf, nan], [0, -0.0, -inf, inf, nan]),
        ("i0e", [0, inf, -inf, nan], [1, 0, 0, nan]),
        ("i1e", [0, inf, -inf, nan], [0, 0, -0.0, nan]),
    ],
)
def test_exact_points(name, x, expected, dtype):
    assert_same_bits(SPECIAL[name].ours(paddle.to_tensor(x, dtype)).numpy(), np.array(expected, dtype))


@pytest.mark.parametrize("name", SPECIAL)
def test_a_rare_form_does_not_change_its_neighbours(name, rng):
    x, function = rng.uniform(0.1, 0.9, 99), SPECIAL[name].ours
    mixed = np.where(np.arange(99) % 3, x, -0.99999 if name == "erfinv" else -20.3)
    assert_same_bits(function(paddle.to_tensor(mixed))[1::3], function(paddle.to_tensor(x))[1::3])


@pytest.mark.parametrize("order", [3, 7, 30, 100])
def test_polygamma_of_a_high_order(order):
    x = np.geomspace(0.3, 900, 200)
    np.testing.assert_allclose(
        paddle.polygamma(paddle.to_tensor(x), order), special.polygamma(order, x), 1e-13
    )


def test_polygamma_does_not_underflow_before_its_result():
    expected = -math.factorial(99) / 10**400 * (1 + 100 / 2e4 + 100 * 101 / 12e8)
    assert paddle.polygamma(paddle.to_tensor(1e4, "float64"), 100).item() == pytest.approx(expected, 1e-9, 0)


@pytest.mark.parametrize("order", [2, 3, 4, 5, 12, 36])
def test_the_bessel_functions_that_higher_derivatives_need(order):
    x = np.geomspace(1e-3, 3000, 400) * (-1) ** np.arange(400)
    np.testing.assert_allclose(RUNNERS[bessel_ie](x, order=order), special.ive(order, x), 2e-13)


def test_they_fuse_with_their_gradients():
    def step(x):
        y = x.lgamma() * x.i0e() + x.erfinv() * x.polygamma(2) - x.i1() * x.digamma()
        return y, paddle.grad(y, x, x)[0]

    x = paddle.linspace(-0.9, 0.9, 50).requires_grad_()
    function = paddle.jit.to_static(step, full_graph=True)
    with paddle.no_grad():
        forward = paddle.jit.to_static(lambda x: x.lgamma() * x.i0e() + x.erfinv() * x.polygamma(2))
        report = str(paddle.jit.explain(forward, x))
    assert "k1 " in report and "k2 " not in report
    assert_same_bits(function(x), step(x))
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)
