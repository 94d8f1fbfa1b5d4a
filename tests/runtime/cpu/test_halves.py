"""float16 and bfloat16 in machine code: the conversions, and products in any layout."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from oarlock.runtime.dtypes import as_dtype

HALVES = pytest.mark.parametrize("half", ["float16", "bfloat16"])


def captured(function):
    return oarlock.jit.to_static(function, full_graph=True)


def every_half(half):
    return np.arange(1 << 16, dtype=np.uint16).view(as_dtype(half).numpy)


def near_ties(half, dtype):
    """Each half, each point midway between two, and their neighbours in `dtype`."""
    values = every_half(half).astype(np.float64)
    limit = 65520.0 if half == "float16" else 2.0**128 - 2.0**119
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [limit, -limit, 1e300, 1e-300]]).astype(
        dtype
    )
    odd_nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF], np.uint32).view(np.float32).astype(dtype)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), odd_nans])


@HALVES
def test_conversions_are_numpys(half):
    with np.errstate(all="ignore"):
        halves = every_half(half)
        assert_same_bits(oarlock.to_tensor(halves).astype("float32"), halves.astype(np.float32))
        integers = np.append(np.arange(-70000, 70000), 2**40 + 2**32 + 1)
        for values in near_ties(half, "float32"), near_ties(half, "float64"), integers:
            assert_same_bits(oarlock.to_tensor(values).astype(half), values.astype(halves.dtype))


@pytest.mark.parametrize("features", ["avx512", "avx512,f16c"])
def test_conversions_are_the_same_on_an_older_processor(features):
    code = (
        "import test_halves\nfor half in 'float16', 'bfloat16': test_halves.test_conversions_are_numpys(half)"
    )
    here = os.path.dirname(__file__)
    path = os.pathsep.join([here, os.path.dirname(os.path.dirname(here))])
    environment = {**os.environ, "OARLOCK_DISABLE_CPU_FEATURES": features, "PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@HALVES
def test_a_fused_loop_rounds_after_each_op(half):
    def formula(x, y):
        return (x * y + x) / y - 0.1

    x = every_half(half)
    y = np.random.default_rng(0).permutation(x)
    function = captured(formula)
    with np.errstate(all="ignore"):
        expected = (x * y + x) / y - x.dtype.type(0.1)
    assert_same_bits(function(oarlock.to_tensor(x), oarlock.to_tensor(y)), expected)
    assert_same_bits(formula(oarlock.to_tensor(x), oarlock.to_tensor(y)), expected)
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


@HALVES
def test_a_loop_on_halves_is_one_native_call(half):
    def grow(x, step):
        while x.sum() < 100:
            x = x * 1.1 + step
        return x, x[0].item()

    function, x = captured(grow), oarlock.ones([3], half)
    for step in 0.1, 0.2, 1 + 2.0**-11 + 2.0**-40:  # rounding the last through float32 would make it a tie
        assert_same_bits(function(x, step), grow(x, step))
    assert (function.stats.native_calls, function.stats.host_ops) == (3, 0)


@HALVES
def test_sums_are_rounded_once(half):
    def sums(x, index):
        table = oarlock.zeros([1], half).index_add(index, 0, x)
        return x.sum(), x.reshape([-1, 2]).sum(0), x.cumsum(0)[-1], table

    arguments = oarlock.ones([8192], half), oarlock.zeros([8192], "int64")
    for function in sums, captured(sums):
        assert [total.tolist() for total in function(*arguments)] == [8192, [4096, 4096], 8192, [8192]]


def layouts(array):
    """The same matrix by rows, by columns, and with gaps."""
    spaced = oarlock.to_tensor(np.repeat(array, 2, axis=1))[:, ::2]
    return oarlock.to_tensor(array), oarlock.to_tensor(array.T.copy()).T, spaced


@HALVES
@pytest.mark.parametrize("sizes", [(1, 7, 40), (37, 1, 1), (50, 301, 70), (9, 1283, 5), (33, 64, 1)], ids=str)
def test_a_product_is_accurate_and_has_the_same_bits_in_any_layout_and_mode(half, sizes):
    (m, k, n), rng, dtype = sizes, np.random.default_rng(1), as_dtype(half).numpy
    x, y = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
    x[-1, -1] = np.inf  # a padded term must not make that a NaN, or let it reach another row
    expected = oarlock.to_tensor(x) @ oarlock.to_tensor(y)
    exact = x.astype(np.float64) @ y.astype(np.float64)
    unit = 2.0**-11 if half == "float16" else 2.0**-8
    np.testing.assert_allclose(expected.numpy().astype(np.float64), exact, rtol=unit, atol=1e-4)
    for left, right in itertools.product(layouts(x), layouts(y)):
        assert_same_bits(left @ right, expected)

    def products(x, y, x_by_columns, y_by_columns):
        return x @ y, (x_by_columns.T @ y_by_columns.T) * 3 + 1

    arguments = map(oarlock.to_tensor, (x, y, x.T.copy(), y.T.copy()))
    assert_same_bits(captured(products)(*arguments), (expected, expected * 3 + 1))
