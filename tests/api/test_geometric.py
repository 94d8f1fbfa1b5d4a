"""Message passing, on what Paddle refuses, gets wrong or crashes on."""

import math

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import geometric as G
from oarlock.static import InputSpec

HOW = ["sum", "mean", "max", "min"]


@pytest.mark.parametrize("how", HOW)
def test_any_number_of_unsorted_ids_in_one_graph(how, rng):
    segment = getattr(G, f"segment_{how}")
    fast = paddle.jit.to_static(
        lambda x, ids: segment(x, ids), [InputSpec([None, 2]), InputSpec([None], "int64")], full_graph=True
    )
    for count in (30, 1, 0):
        x, ids = rng.normal(size=(count, 2)).astype("float32"), rng.permutation(count) % 4
        out = segment(*(tensors := [paddle.to_tensor(x), paddle.to_tensor(ids)]))
        expected = [getattr(x[ids == at], how)(0) for at in range(min(count, 4))]
        np.testing.assert_allclose(out.numpy(), np.reshape(expected, (-1, 2)), atol=1e-5)
        assert_same_bits(fast(*tensors), out)
    assert fast.stats.captures == 1


@pytest.mark.parametrize("how", HOW)
def test_nan_and_infinities_stay_in_their_segments(how):
    x = paddle.to_tensor([1.0, math.nan, 2.0, math.inf, -math.inf])
    out = getattr(G, f"segment_{how}")(x, paddle.to_tensor([0, 0, 0, 1, 3]))
    np.testing.assert_array_equal(out.numpy(), [math.nan, math.inf, 0, -math.inf])


def test_tied_messages_pass_on_one_gradient():
    x = paddle.ones([2], requires_grad=True)
    G.send_u_recv(x, paddle.to_tensor([0, 1, 0]), paddle.to_tensor([0, 0, 0]), "max").sum().backward()
    assert x.grad.sum().item() == 1


@pytest.mark.parametrize(
    ("source", "target", "role"), [(2, 0, "src_index"), (-1, 0, "src_index"), (0, 2, "dst_index")]
)
def test_a_node_that_does_not_exist(source, target, role):
    with pytest.raises(IndexError, match=f"{role} must lie between 0 and 1"):
        G.send_u_recv(paddle.ones([2, 3]), paddle.to_tensor([source]), paddle.to_tensor([target]))
