"""The less common layers, where they are random, or where Paddle is wrong or has no kernel for a CPU."""

import math

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.testing import check_gradient


def drawn(function, x):
    """The result, which has to be the same when captured."""
    results = []
    for call in (function, paddle.jit.to_static(function, full_graph=True)):
        paddle.seed(3)
        results.append(call(x))
    assert_same_bits(*results)
    return results[0].numpy()


def test_random_slopes_are_uniform():
    slopes = -drawn(nn.RReLU(0.2, 0.4), -paddle.ones([5000]))
    np.testing.assert_allclose(np.quantile(slopes, [0, 0.25, 0.5, 1]), [0.2, 0.25, 0.3, 0.4], atol=0.01)


@pytest.mark.parametrize("function", [lambda x: F.dropout1d(x, 0.25), nn.FeatureAlphaDropout(0.25)])
def test_each_sample_loses_whole_channels_of_its_own(function):
    out = drawn(function, paddle.ones([60, 50, 2]))
    dropped = out[..., 0] <= 0
    assert (out[..., 0] == out[..., 1]).all() and (dropped[0] != dropped[1]).any()
    assert dropped.mean() == pytest.approx(0.25, abs=0.03)


def test_rms_norm(rng):
    x, weight = rng.normal(size=(2, 2, 3, 4)), rng.normal(size=(3, 4))
    factors = 1 / np.sqrt((x * x).mean((2, 3), keepdims=True) + 0.1)
    norm = lambda x, weight: F.rms_norm(x, [3, 4], weight, 0.1)
    out, given = norm(*(tensors := [paddle.to_tensor(x), paddle.to_tensor(weight)]))
    np.testing.assert_allclose(out.numpy(), x * factors * weight)
    np.testing.assert_allclose(given.numpy(), factors.ravel())
    assert_same_bits(paddle.jit.to_static(norm, full_graph=True)(*tensors), (out, given))
    check_gradient(lambda *args: norm(*args)[0], [x, weight])


def test_a_variance_has_a_gradient_even_below_epsilon():
    variance = paddle.to_tensor([0.0, 2.0], stop_gradient=False)
    F.gaussian_nll_loss(
        paddle.ones([2]), paddle.zeros([2]), variance, epsilon=0.5, reduction="sum"
    ).backward()
    assert variance.grad.tolist() == [-1, 0.125]


def test_gradients_at_zero_are_finite():
    x = paddle.zeros([1, 1, 4], requires_grad=True)
    (F.lp_pool1d(x, 2, 2).sum() + F.poisson_nll_loss(x, x, full=True)).backward()
    assert x.grad.flatten().tolist() == [0.25] * 4


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: F.multi_margin_loss(x, y[:, 0], reduction="none"),
        lambda x, y: F.multi_label_margin_loss(x, y, "none"),
        lambda x, y: F.multi_label_soft_margin_loss(x, y, reduction="none"),
        lambda x, y: F.bilinear(x, x, paddle.ones([1, 3, 3]))[:, 0],
    ],
)
def test_an_empty_batch_and_nan(loss):
    assert loss(paddle.zeros([0, 3]), paddle.zeros([0, 3], "int64")).shape == [0]
    scores = paddle.to_tensor([[0.0, math.nan, 1.0], [0.0, 1.0, 2.0]])
    assert loss(scores, paddle.zeros([2, 3], "int64")).isnan().tolist() == [True, False]


def test_a_beam_search_is_one_graph_for_any_batch_and_length():
    cell, embedding = nn.GRUCell(4, 4), nn.Embedding(4, 4)
    decoder = nn.BeamSearchDecoder(cell, 0, 1, 2, embedding)
    search = lambda state: nn.dynamic_decode(decoder, state, 6, return_length=True)
    fast = paddle.jit.to_static(search, [paddle.static.InputSpec([None, 4])], full_graph=True)
    with paddle.no_grad():
        for batch in (3, 1, 5, 0):
            state = paddle.randn([batch, 4]) * 3
            assert_same_bits(fast(state), search(state))
    assert (fast.stats.captures, fast.stats.host_ops) == (1, 0)
