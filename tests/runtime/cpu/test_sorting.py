"""Sorting, selection and bisection give the positions of NumPy's stable sort, at every size of block and merge."""

import os
import subprocess
import sys

import numpy as np
import pytest

import oarlock as paddle
from oarlock.eager.core.dispatch import apply
from oarlock.runtime.ops.searching import argsort_part

LENGTHS = [2, 7, 8, 9, 16, 17, 32, 33, 64, 65, 97, 200, 1024, 3001]


def rows(length, dtype):
    """Random, with ties, in order, reversed, constant, periodic, and for floats with each special value."""
    rng, ramp = np.random.default_rng(length), np.arange(length)
    lines = [*rng.normal(0, 100, (24, length)), rng.integers(-2, 3, length), ramp, -ramp, ramp * 0]
    lines += [ramp % max(length // 32, 2), np.minimum(ramp, ramp[::-1])]
    if np.dtype(dtype).kind == "f":
        return np.array(
            [*lines, rng.choice([np.nan, -np.nan, 0.0, -0.0, np.inf, -np.inf, 1e-40], length)], dtype
        )
    ends = rng.choice(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), length)
    return np.vstack([np.array(lines, np.int64).astype(dtype), ends])


def stable_order(a, descending=False):
    ranks = np.unique(a, return_inverse=True)[1].reshape(a.shape)
    return np.argsort(-ranks if descending else ranks, -1, kind="stable")


def check_ranks(dtype, descending, lengths):
    for length in lengths:
        a = rows(length, dtype)
        x, order = paddle.to_tensor(a), stable_order(a, descending)
        np.testing.assert_array_equal(x.argsort(descending=descending).numpy(), order)
        for first, count in (0, 1), (length - 1, 1), (length // 2 - 1, 2), (0, length // 5), (1, length - 1):
            part = apply(argsort_part, x, axis=1, descending=descending, first=first, count=count)
            np.testing.assert_array_equal(part.numpy(), order[:, first : first + count])


@pytest.mark.parametrize(
    "dtype, descending",
    [
        ("float32", False),
        ("float32", True),
        ("float64", False),
        ("int64", True),
        ("int32", False),
        ("uint8", True),
    ],
)
def test_every_range_of_ranks_is_that_of_a_stable_sort(dtype, descending):
    check_ranks(dtype, descending, LENGTHS)


def test_a_graph_selects_along_any_axis_with_sizes_that_vary():
    @paddle.jit.to_static(full_graph=True)
    def ranked(x, k):
        return x.topk(k, axis=0, largest=False)[1], x.argsort(0), x.median(0, mode="min")[1]

    for length, k in (200, 3), (97, 97), (5, 0), (1024, 300):
        a = rows(length, "float32")
        least, whole, middle = ranked(paddle.to_tensor(a.T), paddle.to_tensor(k))
        order = stable_order(a)
        np.testing.assert_array_equal(least.numpy().T, order[:, :k])
        np.testing.assert_array_equal(whole.numpy().T, order)
        is_nan = np.isnan(a)
        expected = np.where(is_nan.any(1), is_nan.argmax(1), order[:, (length - 1) // 2])
        np.testing.assert_array_equal(middle.numpy(), expected)
    assert ranked.stats.host_ops == 0


def test_a_size_that_depends_on_the_data_may_be_zero():
    @paddle.jit.to_static(full_graph=True)
    def ranked(x):
        rows = x[x[:, 0] > 0]
        return (
            rows.sort(),
            rows.sort(0),
            rows.topk(2)[0],
            paddle.searchsorted(rows, rows),
            paddle.bucketize(x, rows[:, 0]),
        )

    *empty, buckets = ranked(paddle.zeros([3, 100]))
    assert [x.shape for x in empty] == [[0, 100], [0, 100], [0, 2], [0, 100]] and not buckets.any()


@pytest.mark.parametrize("shares", [[0.3], [0.0, 0.1, 0.5, 0.99, 1.0]], ids=["selected", "sorted"])
@pytest.mark.parametrize("length", [1, 2, 200])
def test_quantiles(length, shares):
    a = np.random.default_rng(0).normal(size=(3, length))
    found = paddle.quantile(paddle.to_tensor(a), shares, 1).numpy()
    np.testing.assert_allclose(found.reshape(-1, 3), np.quantile(a, shares, 1), rtol=1e-12)


@pytest.mark.parametrize("first, count", [(-1, 1), (0, -1), (3, 2)])
def test_ranks_outside_the_axis_are_refused(first, count):
    with pytest.raises(ValueError, match="has no .* ranks"):
        apply(argsort_part, paddle.ones([4]), axis=0, descending=False, first=first, count=count)


@pytest.mark.parametrize("dtype, side", [("float32", "left"), ("float64", "right"), ("int64", "left")])
def test_bisection(dtype, side):
    for length in (2, 7, 33, 200):
        values = rows(length, dtype)
        for size in (0, 1, length):
            lines = np.sort(values[:, :size])
            found = paddle.searchsorted(paddle.to_tensor(lines), paddle.to_tensor(values), side=side)
            expected = [np.searchsorted(line, row, side) for line, row in zip(lines, values)]
            np.testing.assert_array_equal(found.numpy(), expected)


def test_selection_without_avx512():
    code = f"import runpy; runpy.run_path({__file__!r})['check_ranks']('float32', True, [200, 1024])"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"OARLOCK_DISABLE_CPU_FEATURES": "avx512"}, check=True
    )
