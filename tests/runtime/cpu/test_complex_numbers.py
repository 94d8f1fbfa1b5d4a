"""Complex numbers in machine code: their range, their special values, and what fuses."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits

in_both_dtypes = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


def drawn(dtype, *shape, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)


def over_the_whole_range(dtype):
    limits = np.finfo(dtype)
    sizes = [
        float(limits.smallest_subnormal) * 5,
        float(limits.tiny),
        1e-20,
        0.7,
        3e19,
        float(limits.max) * 0.9,
    ]
    return np.array([complex(a, -b * 0.83) for a in sizes for b in (0, *sizes)], dtype)


@in_both_dtypes
def test_a_quotient_that_is_in_range_is_accurate(dtype):
    values, limits = over_the_whole_range(dtype), np.finfo(dtype)
    found = (paddle.to_tensor(values[:, None]) / paddle.to_tensor(values)).numpy()
    checked = 0
    for (x, y), quotient in zip(itertools.product(values.tolist(), repeat=2), found.ravel().tolist()):
        a, b, c, d = map(Fraction, (x.real, x.imag, y.real, y.imag))
        real, imag = (a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)
        size = max(abs(real), abs(imag))
        if float(limits.tiny) < size < float(limits.max) / 2:
            error = max(abs(Fraction(quotient.real) - real), abs(Fraction(quotient.imag) - imag))
            assert error / size < 3 * float(limits.eps), (x, y)
            checked += 1
    assert checked > 1000


@in_both_dtypes
def test_the_modulus_neither_overflows_nor_underflows_early(dtype):
    values = over_the_whole_range(dtype)
    with np.errstate(over="ignore"):
        expected = np.hypot(values.real, values.imag)
    np.testing.assert_array_max_ulp(paddle.to_tensor(values).abs().numpy(), expected, 1)


@in_both_dtypes
def test_special_values_are_those_of_numpy(dtype):
    parts = [0.0, -0.0, 2.0, -1.0, np.inf, -np.inf, np.nan]
    values = np.array([complex(a, b) for a in parts for b in parts], dtype)
    x = paddle.to_tensor(values)
    with np.errstate(all="ignore"):
        expected = values[:, None] / values
    found = (x[:, None] / x).numpy()
    np.testing.assert_allclose(found.real, expected.real, rtol=1e-6)
    np.testing.assert_allclose(found.imag, expected.imag, rtol=1e-6)
    np.testing.assert_array_equal(x.abs().numpy(), np.hypot(values.real, values.imag))
    assert_same_bits(captured(lambda x: x * 1)(x), x * 1)


@in_both_dtypes
def test_arithmetic_and_its_sum_are_one_loop(dtype):
    def energy(x, y):
        z = (x * y.conj() + 2j) / (y - 0.5)
        return (z.abs() * z.imag() + z.real()).sum(-1)

    operands = [paddle.to_tensor(drawn(dtype, 5, 37, seed=seed)) for seed in (0, 1)]
    function = captured(energy)
    assert_same_bits(function(*operands), energy(*operands))
    report = str(paddle.jit.explain(function, *operands))
    assert "k1 " in report and "k2 " not in report


@in_both_dtypes
def test_views_joins_and_products_are_one_call_with_their_gradient(dtype):
    def step(x, w):
        y = paddle.concat([x.flip(1), x[:, ::2].conj()], 1)
        z = paddle.einsum("ij,kj->ik", y, w)
        z[1:3] = z[0] + z.sum()
        return z, *paddle.grad((z[:, :4].abs().sum() + z[:, 4:].imag().sum()), [x, w])

    x, w = (paddle.to_tensor(drawn(dtype, *shape), stop_gradient=False) for shape in ((9, 21), (19, 32)))
    function = captured(step)
    for found, expected in zip(function(x, w), step(x, w), strict=True):
        assert_same_bits(found, expected)
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


@in_both_dtypes
def test_a_loop_of_products_with_one_matrix(dtype):
    def evolve(state, matrix, turns):
        for _ in range(turns):
            state = matrix @ state @ matrix.T.conj()
        return state

    state, matrix = drawn(dtype, 11, 11), drawn(dtype, 11, 11, seed=1) / 4
    operands = [paddle.to_tensor(x) for x in (state, matrix, 3)]
    found = captured(evolve)(*operands)
    assert_same_bits(found, evolve(*operands))
    expected = evolve(state.astype(np.complex128), matrix.astype(np.complex128), 3)
    assert np.abs(found.numpy() - expected).max() < 8 * np.finfo(dtype).eps * np.abs(expected).max()
