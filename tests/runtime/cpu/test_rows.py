"""Indices that serve many lines of single elements, which the kernels move transposed."""

import numpy as np
import pytest

from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS, put_in_place
from oarlock.runtime.ops.indexed import put, take
from oarlock.runtime.plan.plan import Fault


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("shape", [(19, 21), (2, 3, 17, 21, 1)])
def test_many_lines(rng, dtype, add, shape):
    axis, index = shape.index(21), rng.integers(-21, 21, (5, 7))
    x = np.flip((rng.normal(size=shape) * 100).astype(dtype))
    picked = RUNNERS[take](x, index, axis=axis)
    assert_same_bits(picked, np.take(x, index, axis))
    rows = (rng.normal(size=picked.shape) * 100).astype(dtype)
    expected, table = put.kernel(np, x, index, rows, axis=axis, add=add), x.copy()
    assert_same_bits(RUNNERS[put](x, index, rows, axis=axis, add=add), expected)
    put_in_place(table, index, rows, axis=axis, add=add)
    assert_same_bits(table, expected)
    index[4, 6] = 21
    with pytest.raises(Fault):
        RUNNERS[take](x, index, axis=axis)
