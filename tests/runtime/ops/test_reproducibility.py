"""The order of additions depends on an op's logical shape alone, and long sums stay accurate."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from op_table import strided

import oarlock
from bits import assert_same_bits

DTYPES = ["float32", "float64"]
REDUCTIONS = {
    "sum": oarlock.sum,
    "mean": oarlock.mean,
    "prod": lambda x, axis: oarlock.prod(1 + x / 64, axis),
    "logsumexp": oarlock.logsumexp,
    "var": oarlock.var,
    "cumsum": oarlock.cumsum,
}


def layouts(array):
    """Tensors of the same values that lie differently in memory."""
    backwards = list(range(array.ndim))[::-1]
    shifted = oarlock.to_tensor(np.concatenate([array[..., :1], array], -1))[..., 1:]
    return [oarlock.to_tensor(array.T.copy()).transpose(backwards), strided(array), shifted]


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, 1, 2, None])
def test_reductions_ignore_layout(rng, name, axis):
    array = rng.standard_normal((3, 1100, 21)).astype("float32")
    expected = REDUCTIONS[name](oarlock.to_tensor(array), axis)
    for x in layouts(array):
        assert_same_bits(REDUCTIONS[name](x, axis), expected)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("length", [5, 16, 1025, 5000])
def test_a_row_reduces_alike_alone_among_others_and_as_a_column(rng, name, length):
    array, reduce = rng.standard_normal((35, length)).astype("float32"), REDUCTIONS[name]
    expected = reduce(oarlock.to_tensor(array), 1).numpy()
    assert_same_bits(reduce(oarlock.to_tensor(array[7]), 0), expected[7])
    assert_same_bits(reduce(oarlock.to_tensor(array[3:6]), 1), expected[3:6])
    assert_same_bits(reduce(oarlock.to_tensor(array.T.copy()), 0).numpy().T, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows, inner, columns", [(37, 19, 70), (13, 700, 5), (130, 1100, 131)])
def test_matmul_ignores_layout_and_the_other_rows_and_columns(rng, dtype, rows, inner, columns):
    a, b = (
        rng.standard_normal((rows, inner)).astype(dtype),
        rng.standard_normal((inner, columns)).astype(dtype),
    )
    x, y = oarlock.to_tensor(a), oarlock.to_tensor(b)
    expected = (x @ y).numpy()
    for left, right in zip(layouts(a), layouts(b)):
        assert_same_bits([left @ y, x @ right, left @ right], [expected] * 3)
    for part in (slice(4, 5), slice(1, 4), 2):
        assert_same_bits(x[part] @ y, expected[part])
        assert_same_bits(x @ y[:, part], expected[:, part])
    assert_same_bits((oarlock.stack([x * 2, x]) @ oarlock.stack([y, y]))[1], expected)


_DIGEST = """
import hashlib
import numpy as np
import oarlock

rng = np.random.default_rng(0)
x, y = (oarlock.to_tensor(rng.standard_normal(shape, "float32")) for shape in [(700, 1500), (1500, 90)])
for result in (x.sum(), x.sum(0), x.sum(1), x.cumsum(0), x.logsumexp(1), x @ y, x[:1] @ y, x.T @ x[:, :3]):
    print(hashlib.sha256(result.numpy().tobytes()).hexdigest())
a, linalg = x[:, :700], oarlock.linalg
for result in (linalg.inv(a), linalg.cholesky(x @ x.T), linalg.inv(x.reshape([-1, 10, 10]))):
    print(hashlib.sha256(result.numpy().tobytes()).hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    def digests(threads):
        environment = {**os.environ, "OARLOCK_NUM_THREADS": str(threads)}
        command = [sys.executable, "-c", _DIGEST]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, check=True
        ).stdout.split()

    alone = digests(1)
    assert len(set(alone)) == 11
    assert digests(2) == alone
    assert digests(3) == alone


TERMS = {
    "uniform": lambda rng, count: rng.random(count),
    "constant": lambda rng, count: np.full(count, 0.1),
    "cancelling": lambda rng, count: rng.standard_normal(count) * 10.0 ** rng.integers(-3, 4, count),
}


@pytest.mark.parametrize("kind", TERMS)
@pytest.mark.parametrize("shape, axis", [((3_000_017,), 0), ((1_000_003, 3), 0), ((2, 1_000_003), 1)])
def test_long_sums_are_as_accurate_as_pairwise_ones(rng, kind, shape, axis):
    """Pairwise sums err by at most log2(n) roundings of the sum of magnitudes; a plain loop by thousands."""
    array = TERMS[kind](rng, math.prod(shape)).reshape(shape).astype("float32")
    bound = math.log2(shape[axis]) * 2.0**-24 * np.abs(array).sum(axis, "float64")
    x = oarlock.to_tensor(array)
    for total in (x.sum(axis).numpy(), x.cumsum(axis).numpy().take(-1, axis)):
        assert np.all(np.abs(total - array.sum(axis, "float64")) <= bound)
