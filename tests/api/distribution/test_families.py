"""Draws and the edges of supports, against SciPy, and what Paddle gets wrong."""

import math

import numpy as np
import pytest
from scipy import stats

import oarlock as paddle
from bits import assert_same_bits
from oarlock import distribution as D
from oarlock.testing import check_gradient

COUNT = 20_000
# Ours and SciPy's from the same parameters, and those.
CONTINUOUS = {
    "laplace": (D.Laplace, stats.laplace, (1.0, 2.0)),
    "cauchy": (D.Cauchy, stats.cauchy, (1.0, 2.0)),
    "gumbel": (D.Gumbel, stats.gumbel_r, (1.0, 2.0)),
    "student": (D.StudentT, stats.t, (7.0, 1.0, 2.0)),
    "lognormal": (D.LogNormal, lambda loc, scale: stats.lognorm(scale, scale=math.exp(loc)), (0.3, 0.5)),
    "exponential": (D.Exponential, lambda rate: stats.expon(scale=1 / rate), (2.0,)),
    "gamma": (D.Gamma, lambda a, rate: stats.gamma(a, scale=1 / rate), (0.4, 2.0)),
    "gamma_1": (D.Gamma, lambda a, rate: stats.gamma(a, scale=1 / rate), (1.0, 2.0)),
    "chi2": (D.Chi2, stats.chi2, (30.0,)),
    "beta": (D.Beta, stats.beta, (1.0, 2.5)),
}
DISCRETE = {
    "bernoulli": (D.Bernoulli, stats.bernoulli, (0.3,)),
    "geometric": (D.Geometric, lambda p: stats.geom(p, loc=-1), (0.3,)),
    "poisson": (D.Poisson, stats.poisson, (2.5,)),
    "binomial": (D.Binomial, stats.binom, (4.0, 0.3)),
}
FAMILIES = CONTINUOUS | DISCRETE


def leaves(values, dtype="float64"):
    return [paddle.to_tensor(value, dtype, stop_gradient=False) for value in values]


def drawn(draw, values, dtype="float64"):
    """The draws, and the gradients of their mean. Both have to be the same when captured."""
    results = []
    for call in (draw, paddle.jit.to_static(draw, full_graph=True)):
        paddle.seed(1)
        draws = call(*(parameters := leaves(values, dtype)))
        grads = [] if draws.stop_gradient else paddle.grad(draws.mean(), parameters)
        results.append([draws, *grads])
    assert_same_bits(*results)
    return [result.numpy() for result in results[0]]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_draws_and_their_gradients(name):
    ours, theirs, values = CONTINUOUS[name]
    draws, *grads = drawn(lambda *parameters: ours(*parameters).rsample([COUNT]), values)
    assert stats.kstest(draws, theirs(*values).cdf).pvalue > 1e-3
    if name != "cauchy":
        steps = 1e-5 * np.eye(len(values))
        slopes = [
            (theirs(*(values + step)).mean() - theirs(*(values - step)).mean()) / 2e-5 for step in steps
        ]
        np.testing.assert_allclose(grads, slopes, rtol=0.03, atol=0.03)


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws(name):
    ours, theirs, values = DISCRETE[name]
    (draws,) = drawn(lambda *parameters: ours(*parameters).sample([COUNT]), values)
    shares = np.bincount(draws.astype(int)) / COUNT
    np.testing.assert_allclose(shares, theirs(*values).pmf(range(len(shares))), atol=0.012)


def test_draws_of_vectors():
    weights, covariance = np.array([[0.2, 0.0, 0.8], [2.0, 1.0, 1.0]]), [[2.0, -0.6], [-0.6, 0.5]]
    (counts,) = drawn(lambda p: D.Multinomial(6, p).sample([COUNT]), [weights])
    assert (counts.sum(-1) == 6).all()
    np.testing.assert_allclose(counts.mean(0), [[1.2, 0, 4.8], [3, 1.5, 1.5]], atol=0.04)
    shares, slopes = drawn(lambda a: D.Dirichlet(a).rsample([COUNT])[:, 0], [weights[1]])
    assert stats.kstest(shares, stats.beta(2, 2).cdf).pvalue > 1e-3
    np.testing.assert_allclose(slopes, [0.125, -0.125, -0.125], atol=0.005)
    points, *_ = drawn(
        lambda loc, c: D.MultivariateNormal(loc, c).rsample([COUNT]), [[1.0, -1.0], covariance]
    )
    np.testing.assert_allclose([points.mean(0), *np.cov(points.T)], [[1, -1], *covariance], atol=0.06)
    logits, _ = drawn(lambda p: D.Bernoulli(p).rsample([COUNT], 0.5), [0.3])
    assert stats.kstest(logits, stats.logistic(2 * math.log(3 / 7), 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    "make",
    [lambda a: D.Gamma(a, 1.0), lambda a: D.Beta(a, 3 * a), lambda a: D.Dirichlet(paddle.stack([a, 3 * a]))],
)
def test_a_tiny_concentration_gives_draws_inside_the_support(make):
    (a,) = leaves([1e-4], "float32")
    draws = make(a).rsample([COUNT])
    assert make(a).log_prob(draws).isfinite().all() and paddle.grad(draws.sum(), a)[0].isfinite()
    np.testing.assert_allclose(draws.mean(0).numpy(), make(a).mean.numpy(), atol=0.015)


def test_a_concentration_that_is_no_number_or_negative_gives_nan():
    assert D.Gamma([math.nan, -1.0], 1.0).sample().isnan().all()
    assert D.Beta([math.nan, -1.0], 1.0).sample().isnan().all()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_edges_of_the_support(name):
    ours, theirs, values = FAMILIES[name]
    points, parameters = np.array([-math.inf, -1, 0, 1, 5, math.inf, math.nan]), leaves(values)
    d, reference = ours(*parameters), theirs(*values)
    with np.errstate(all="ignore"):
        expected = (reference.logpdf if name in CONTINUOUS else reference.logpmf)(points)
    expected[[0, 5]] = -math.inf
    np.testing.assert_allclose(d.log_prob(paddle.to_tensor(points)).numpy(), expected, rtol=1e-9)
    if hasattr(d, "cdf"):
        np.testing.assert_allclose(d.cdf(paddle.to_tensor(points)).numpy(), reference.cdf(points), rtol=1e-9)
    grads = paddle.grad(d.log_prob(paddle.to_tensor([-1, 0.5], "float64")).exp().sum(), parameters)
    assert all(grad.isfinite() for grad in grads)


@pytest.mark.parametrize("name", FAMILIES)
def test_empty_batches(name):
    d = FAMILIES[name][0](*[paddle.full([0, 2], value) for value in FAMILIES[name][2]])
    assert (d.log_prob(d.sample([3])).shape, d.entropy().shape) == ([3, 0, 2], [0, 2])
    assert FAMILIES[name][0](*leaves(FAMILIES[name][2])).sample([0, 2]).shape == [0, 2]


def test_entropies_of_counts():
    rates, totals = np.array([0, 1e-3, 99, 101, 1000]), np.array([0, 2, 50])
    expected = [stats.entropy(stats.poisson(rate).pmf(range(2000))) for rate in rates]
    np.testing.assert_allclose(D.Poisson(paddle.to_tensor(rates)).entropy().numpy(), expected, atol=1e-9)
    np.testing.assert_allclose(
        D.Binomial(paddle.to_tensor(totals), 0.3).entropy().numpy(),
        stats.binom(totals, 0.3).entropy(),
        atol=1e-6,
    )
    assert D.Geometric(1.0).entropy().item() == D.Multinomial(3, [0.0, 1.0]).entropy().item() == 0


@pytest.mark.parametrize(
    "function",
    [
        lambda p, x: D.Bernoulli(p).entropy() + D.Bernoulli(p).log_prob(x / 3) + D.Geometric(p).variance,
        lambda p, x: D.Binomial(3, p).log_prob(x) + D.Binomial(3, p).entropy(),
        lambda p, x: D.Binomial(3, p).kl_divergence(D.Binomial(4, x / 3)),
        lambda p, x: D.Multinomial(3, p).log_prob(x) + D.Multinomial(3, p).entropy(),
        lambda p, x: D.MultivariateNormal(p, precision_matrix=x.diag() + p.outer(p)).log_prob(x),
        lambda p, x: D.StudentT(p + 3, x, x).variance + D.Poisson(300 * p).entropy(),
    ],
)
def test_gradients_that_paddle_lacks(function):
    check_gradient(function, [np.array([0.2, 0.7]), np.array([1.0, 2.0])])


def test_no_draws_of_vectors():
    assert D.Multinomial(2, paddle.ones([0, 3])).sample([4]).shape == [4, 0, 3]
    normal = D.MultivariateNormal(paddle.ones([3]), paddle.eye(3))
    assert normal.log_prob(normal.sample([4, 0])).shape == [4, 0]


def test_divergences_of_counts():
    counts = np.arange(400)
    expected = stats.entropy(stats.geom(0.3).pmf(counts), stats.geom(0.6).pmf(counts))
    assert D.kl_divergence(D.Geometric(0.3), D.Geometric(0.6)).item() == pytest.approx(expected, rel=1e-5)
    assert D.kl_divergence(D.Binomial(3, 0.5), D.Binomial(2, 0.5)).item() == math.inf
    assert D.kl_divergence(D.Poisson(0), D.Poisson(2)).item() == 2


def test_one_scale_counts_for_each_element_of_an_event():
    doubling = D.AffineTransform(paddle.zeros([]), paddle.full([], 2.0))
    x, ones = paddle.randn([2, 3]), paddle.ones([3])
    density = lambda d: d.log_prob(x).numpy()
    stretched = doubling(D.Independent(D.Normal(0 * ones, ones), 1))
    np.testing.assert_allclose(density(stretched), density(D.Normal(0 * ones, 2 * ones)).sum(-1), rtol=1e-5)


def test_the_nearest_registration_is_chosen(monkeypatch):
    monkeypatch.setattr(D.kl, "_registered", {})
    D.register_kl(D.Distribution, D.Distribution)(lambda p, q: p.mean * 0 + 7)
    D.register_kl(D.Gamma, D.Normal)(lambda p, q: p.mean * 0 + 8)

    def divergences(x):
        chi2, normal = D.Chi2(x), D.Normal(x, x)
        return [D.kl_divergence(*pair) for pair in [(normal, chi2), (chi2, normal), (normal, normal)]]

    for call in (divergences, paddle.jit.to_static(divergences, full_graph=True)):
        assert [result.item() for result in call(paddle.ones([]))] == [7, 8, 0]


def test_an_exponential_family_of_one_s_own_has_gradients():
    class Waiting(D.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            super().__init__(rate.shape)
            self.rate = rate

        @property
        def _natural_parameters(self):
            return [-self.rate]

        def _log_normalizer(self, x):
            return -(-x).log()

    check_gradient(
        lambda a, b: Waiting(a).entropy() * Waiting(a).kl_divergence(Waiting(b)),
        [np.array([0.5]), np.array([2.0])],
        order=2,
    )


def test_one_graph_serves_any_batch():
    def policy(a):
        d = D.TransformedDistribution(D.Independent(D.Beta(a, a + 1), 1), [D.TanhTransform()])
        other = D.MultivariateNormal(a, paddle.eye(2))
        return (
            d.log_prob(d.rsample([2])) + other.log_prob(other.sample()) + D.Multinomial(2, a).sample()[:, 0]
        )

    fast = paddle.jit.to_static(policy, [paddle.static.InputSpec([None, 2])], full_graph=True)
    for batch in (1, 3, 0):
        a, results = paddle.rand([batch, 2]) + 0.5, []
        for call in (policy, fast):
            paddle.seed(batch)
            results.append(call(a))
        assert_same_bits(*results)
    assert fast.stats.captures == 1
