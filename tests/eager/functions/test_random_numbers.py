"""Random functions against their distributions, within five standard errors."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits

N = 40_000
DRAWS = {  # the draw, its mean and its variance
    "rand": (lambda: paddle.rand([N]), 0.5, 1 / 12),
    "rand_float64": (lambda: paddle.rand_like(paddle.ones([N], "float64")), 0.5, 1 / 12),
    "uniform": (lambda: paddle.uniform([N], min=-3, max=1), -1, 16 / 12),
    "uniform_": (lambda: paddle.zeros([N]).uniform_(2, 3), 2.5, 1 / 12),
    "randn": (lambda: paddle.randn([N]), 0, 1),
    "randn_float16": (lambda: paddle.randn_like(paddle.ones([N], "float16")), 0, 1),
    "standard_normal": (lambda: paddle.standard_normal([N], "float64"), 0, 1),
    "normal": (lambda: paddle.normal(2, 3, [N]), 2, 9),
    "normal_of_tensors": (lambda: paddle.normal(paddle.ones([N]), paddle.to_tensor(2.0)), 1, 4),
    "normal_": (lambda: paddle.zeros([N]).normal_(-1, 0.5), -1, 0.25),
    "randint": (lambda: paddle.randint(-2, 4, [N]), 0.5, 35 / 12),
    "randint_like": (lambda: paddle.randint_like(paddle.ones([N]), 3), 1, 8 / 12),
    "bernoulli": (lambda: paddle.bernoulli(paddle.full([N], 0.2)), 0.2, 0.16),
    "bernoulli_": (lambda: paddle.zeros([N]).bernoulli_(0.7), 0.7, 0.21),
    "multinomial": (lambda: paddle.multinomial(paddle.to_tensor([1.0, 0, 3, 0]), N, True), 1.5, 0.75),
    "multinomial_once": (lambda: paddle.multinomial(paddle.to_tensor([1.0, 0, 3]).expand([N, 3])), 1.5, 0.75),
}


@pytest.mark.parametrize("name", DRAWS)
def test_moments_and_independence(name):
    draw, mean, variance = DRAWS[name]
    z, again = ((draw().numpy().astype("float64").ravel() - mean) / variance**0.5 for _ in range(2))
    for statistic in (z, z * z - 1, z[1:] * z[:-1], z * again):
        assert abs(statistic.mean()) < 5 * statistic.std() / N**0.5


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_or_a_saved_state_repeats_the_numbers(name):
    draw = DRAWS[name][0]
    paddle.seed(3)
    first, state, second = draw(), paddle.get_rng_state(), draw()
    paddle.seed(3)
    assert_same_bits(draw(), first)
    paddle.seed(4)
    assert draw().tolist() != first.tolist()
    paddle.set_rng_state(state)
    assert_same_bits(draw(), second)


def test_the_normal_distribution_has_its_shape():
    values = paddle.randn([N]).numpy()
    for bound, share in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (0.5, 0.69146), (3, 0.99865)]:
        assert abs((values < bound).mean() - share) < 5 * (share * (1 - share) / N) ** 0.5


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rand_never_gives_one(dtype):
    values = paddle.rand([N], dtype).numpy()
    assert values.min() >= 0 and values.max() < 1


def test_a_seed_argument_leaves_the_generator_alone():
    state = paddle.get_rng_state()
    assert_same_bits(paddle.uniform([4], seed=5), paddle.uniform([4], seed=5))
    assert paddle.get_rng_state() == state


def test_orders_are_permutations_and_all_occur():
    orders = {tuple(paddle.randperm(3).tolist()) for _ in range(100)}
    assert len(orders) == 6 and all(sorted(order) == [0, 1, 2] for order in orders)
    drawn = paddle.multinomial(paddle.to_tensor([[1e-30, 0, 5, 1]] * 50), 3).numpy()
    assert (np.sort(drawn) == [0, 2, 3]).all()


def test_gradients_reach_the_mean_and_the_deviation():
    mean, std = (paddle.full([3], value, requires_grad=True) for value in (1, 2))
    sample = paddle.normal(mean, std)
    dmean, dstd = paddle.grad(sample, [mean, std])
    assert dmean.tolist() == [1, 1, 1]
    np.testing.assert_allclose(dstd, (sample.numpy() - 1) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paddle.randint(3, 3), "less than high"),
        (lambda: paddle.randint(0, 2**40, [1], "int32"), "do not fit int32"),
        (lambda: paddle.randperm(-1), "negative"),
        (lambda: paddle.normal(), "shape"),
        (lambda: paddle.bernoulli(paddle.to_tensor([0.5, 2])), "between 0 and 1"),
        (lambda: paddle.bernoulli(paddle.to_tensor([np.nan])), "between 0 and 1"),
        (lambda: paddle.multinomial(paddle.to_tensor([-1.0, 2])), "not negative"),
        (lambda: paddle.multinomial(paddle.to_tensor([0.0, 2]), 2), "too few"),
        (lambda: paddle.multinomial(paddle.zeros([2]), 2, True), "too few"),
        (lambda: paddle.set_rng_state([3]), "get_rng_state"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
