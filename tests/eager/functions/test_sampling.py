"""Draws from the further distributions: their laws, their edges, and that a graph draws the same numbers."""

import math

import numpy as np
import pytest
from scipy import stats

import oarlock as paddle
from bits import assert_same_bits

LAWS = {
    "poisson": (lambda x: paddle.poisson(x + 30), stats.poisson(30)),
    "standard_gamma": (lambda x: paddle.standard_gamma(x + 0.3), stats.gamma(0.3)),
    "binomial": (lambda x: paddle.binomial(paddle.to_tensor(20), x + 0.3), stats.binom(20, 0.3)),
    "log_normal": (lambda x: paddle.log_normal(x + 1, 0.5), stats.lognorm(0.5, scale=math.e)),
    "log_normal_": (lambda x: x.clone().log_normal_(0, 2), stats.lognorm(2)),
    "exponential_": (lambda x: x.clone().exponential_(4), stats.expon(scale=0.25)),
    "geometric_": (lambda x: x.clone().geometric_(0.2).ceil(), stats.geom(0.2)),
    "cauchy_": (lambda x: x.clone().cauchy_(1, 3), stats.cauchy(1, 3)),
    "random_": (lambda x: x.clone().random_(-2, 7), stats.randint(-2, 7)),
    "randn_real": (lambda x: paddle.randn(x.shape, "complex64").real(), stats.norm(0, 0.5**0.5)),
    "randn_angle": (
        lambda x: paddle.randn_like(x, "complex128").angle(),
        stats.uniform(-math.pi, 2 * math.pi),
    ),
    "normal_complex": (lambda x: paddle.normal(1 + 2j, 2.0, x.shape).imag(), stats.norm(2, 2**0.5)),
}


@pytest.mark.parametrize("name", LAWS)
def test_the_law_and_the_same_numbers_in_a_graph(name):
    (draw, law), x = LAWS[name], paddle.zeros([20000])
    captured, found = paddle.jit.to_static(draw, full_graph=True), []
    for function in (draw, captured):
        paddle.seed(1)
        found.append([function(x), function(x)])
    assert_same_bits(*found)
    first, second = (drawn.numpy() for drawn in found[0])
    marks = law.ppf(np.linspace(0.02, 0.98, 13))
    np.testing.assert_allclose((first[:, None] <= marks).mean(0), law.cdf(marks), atol=0.015)
    assert abs(stats.spearmanr(first, second).statistic) < 0.03


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_draw_has_the_dtype_of_its_parameter(dtype):
    x = paddle.to_tensor([0.0, -1.0, math.nan], dtype, stop_gradient=False)
    for drawn in (paddle.poisson(x), paddle.standard_gamma(x)):
        assert_same_bits(drawn, np.array([0, math.nan, math.nan], dtype))
        assert drawn.stop_gradient
    assert paddle.poisson(x[:0]).shape == [0] and paddle.standard_gamma(x[0]).shape == []
    assert_same_bits(paddle.binomial(paddle.to_tensor(2**24 + 1), x[0] + 1), np.int64(2**24 + 1))


@pytest.mark.parametrize(
    ("dtype", "end"), [("bool", 2), ("int8", 127), ("bfloat16", 256), ("float32", 2**24)]
)
def test_random_fills_what_the_dtype_counts(dtype, end):
    drawn = paddle.zeros([3000], dtype).random_(generator=paddle.seed(0)).float64()
    assert 0 <= drawn.min() <= 0.01 * end and 0.99 * (end - 1) <= drawn.max() < end


@pytest.mark.parametrize(
    ("call", "kind", "match"),
    [
        (lambda x: paddle.poisson(x.int64()), TypeError, "floating-point"),
        (lambda x: paddle.binomial(x, x * 2), ValueError, "prob"),
        (lambda x: paddle.binomial(-x, x), ValueError, "count"),
        (lambda x: x.exponential_(0), ValueError, "lam"),
        (lambda x: x.geometric_(0), ValueError, "probs"),
        (lambda x: x.random_(3, 3), ValueError, "less than"),
        (lambda x: x.random_(generator=1), TypeError, "Generator"),
    ],
)
def test_a_bad_parameter_is_named_and_nothing_is_written(call, kind, match):
    with pytest.raises(kind, match=match):
        call(x := paddle.ones([2]))
    assert x.tolist() == [1, 1]


def test_every_generator_is_the_one_that_draws():
    generator = paddle.Generator("cpu").manual_seed(5)
    state, first = generator.get_state(), paddle.rand([3])
    paddle.set_cuda_rng_state(paddle.get_cuda_rng_state())
    assert generator.seed() == paddle.Generator().initial_seed() != 5
    generator.set_state(state)
    assert_same_bits(paddle.rand([3]), first)
    assert paddle.manual_seed(5).get_state() == state
