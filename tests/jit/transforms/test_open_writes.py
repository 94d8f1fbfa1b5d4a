"""Writes into tensors whose sizes are open."""

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.static import InputSpec


def test_a_shape_whose_product_has_many_terms():
    """The number of elements is then no polynomial, and only a graph that is being built can name it."""
    pad = lambda x, amounts: F.pad(x, amounts, data_format="NCDHW")
    x, amounts = paddle.ones([1, 1, 1, 2, 2]), paddle.to_tensor([1, 0, 0, 2, 1, 1])
    fast = paddle.jit.to_static(pad, [InputSpec([None] * 5), InputSpec([6], "int64")], full_graph=True)
    assert fast(x, amounts).tolist() == pad(x, amounts).tolist()
