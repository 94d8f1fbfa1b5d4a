"""A graph reduces many short rows with its vectors across them, and gets eager mode's bits."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits


@pytest.mark.parametrize("dtype, length", [("float32", 2), ("float32", 3), ("float64", 4), ("bfloat16", 3)])
def test_short_rows(dtype, length):
    def reduce(x):
        return (
            ((x[:70, None] - x[None]) ** 2).sum(-1),
            x.sum(-1),
            x.max(-1),
            (x * x).prod(-1),
            (x > 0).any(-1),
        )

    rng = np.random.default_rng(0)
    points = rng.normal(size=(1100, length)) * 10.0 ** rng.integers(-3, 3, (1100, length))
    points[:2], points[2, 1] = -0.0, np.nan
    x = paddle.to_tensor(points).astype(dtype)
    assert_same_bits(paddle.jit.to_static(reduce, full_graph=True)(x), reduce(x))
