"""The further distributions and the changes of variable, inside their supports."""

import paddle
from paddle import distribution as D

from oracle import Cases, array, frozen, integers, normal, positive, uniform

cases = Cases(rtol=1e-4, atol=2e-5)
REAL, POSITIVE, CHANCE = normal(2, 3), positive(2, 3), uniform(2, 3, low=0.1, high=0.9)
COUNTS = integers(4, 1, 3, high=5, dtype="int64")
SHARES = positive(4, 1, 3).map(lambda x: x / x.sum(-1, keepdims=True))
MOMENTS = "mean variance entropy log_prob prob"
CRASHING = ("student_moments", "bernoulli", "binomial", "multinomial")  # Paddle does, in their gradients


def described(d, names, value):
    takes_value = lambda name: name not in ("mean", "variance", "stddev", "entropy")
    results = [getattr(d, name) for name in names.split()]
    results = [
        r(value) if takes_value(n) else r() if n == "entropy" else r for n, r in zip(names.split(), results)
    ]
    drawn = d.sample([4, 2])
    return results, list(d.batch_shape), list(d.event_shape), list(drawn.shape), str(drawn.dtype)


for name, (make, parameters, names, value) in {
    "laplace": (
        D.Laplace,
        [REAL, positive(3)],
        f"{MOMENTS} stddev cdf icdf",
        uniform(4, 1, 3, low=0.1, high=0.9),
    ),
    "cauchy": (D.Cauchy, [REAL, positive(3)], "entropy log_prob prob cdf", normal(4, 1, 3)),
    "gumbel": (D.Gumbel, [REAL, positive(3)], f"{MOMENTS} stddev cdf", uniform(4, 1, 3)),
    "student": (D.StudentT, [positive(3), REAL, POSITIVE], "entropy log_prob prob", normal(4, 1, 3)),
    "student_moments": (D.StudentT, [frozen(array([2.5, 3.0, 9.0])), REAL, POSITIVE], "mean variance", None),
    "lognormal": (D.LogNormal, [REAL, uniform(2, 3, low=0.3)], f"{MOMENTS} probs", positive(4, 1, 3)),
    "exponential": (D.Exponential, [POSITIVE], f"{MOMENTS} cdf icdf", uniform(4, 1, 3, high=0.9)),
    "gamma": (D.Gamma, [POSITIVE, positive(3)], MOMENTS, positive(4, 1, 3)),
    "chi2": (D.Chi2, [POSITIVE], MOMENTS, positive(4, 1, 3)),
    "beta": (D.Beta, [POSITIVE, positive(3)], MOMENTS, uniform(4, 1, 3, low=0.1, high=0.9)),
    "beta_of_one": (D.Beta, [positive(2, 1), positive(1)], "mean", None),
    "dirichlet": (D.Dirichlet, [POSITIVE], MOMENTS, SHARES),
    "bernoulli": (D.Bernoulli, [CHANCE], "mean variance log_prob prob cdf", frozen(array([0.0, 1.0, 0.3]))),
    "geometric": (D.Geometric, [CHANCE], "mean entropy pmf log_pmf cdf", frozen(array([0.0, 1.0, 4.0]))),
    "poisson": (D.Poisson, [POSITIVE], MOMENTS, COUNTS),
    "binomial": (lambda p: D.Binomial(5, p), [CHANCE], MOMENTS, COUNTS),
    "multinomial": (lambda p: D.Multinomial(5, p), [POSITIVE], MOMENTS, COUNTS),
    "independent": (lambda *ps: D.Independent(D.Laplace(*ps), 1), [REAL, POSITIVE], MOMENTS, normal(4, 1, 3)),
}.items():
    grad = int(name not in CRASHING)
    cases.add(
        name,
        lambda ps, x, make=make, names=names: described(make(*ps), names, x),
        parameters,
        value,
        grad=grad,
    )
    if (
        name
        in "laplace cauchy lognormal exponential gamma chi2 beta dirichlet bernoulli poisson binomial".split()
    ):
        cases.add(
            f"{name}_kl",
            lambda p, q, make=make: D.kl_divergence(make(*p), make(*q)),
            parameters,
            parameters,
            grad=int(name != "binomial"),
        )

# Paddle loses the gradients of these.
cases.add("bernoulli_entropy", lambda p: D.Bernoulli(p).entropy(), CHANCE, grad=0)
cases.add("geometric_spread", lambda p: (D.Geometric(p).variance, D.Geometric(p).stddev), CHANCE, grad=0)
cases.add("bernoulli_certain", lambda p: D.Bernoulli(p).log_prob(1 - p), array([0.0, 1.0]), grad=0)
cases.add(
    "student_without_moments",
    lambda df: described(D.StudentT(df, 0.0, 1.0), "mean variance", None),
    array([0.5, 1.0, 1.5, 2.0]),
    grad=0,
)
for name, args in {
    "Laplace": (1.0, 2.0), "Cauchy": (1, 2), "Gumbel": (1.0, 2.0), "StudentT": (3.0, 1.0, 2.0), "Gamma": (2.0, 3.0),
    "Exponential": (2.0,), "Chi2": ([2.0, 3.0],), "Bernoulli": (0.3,), "Geometric": (0.3,), "Poisson": (2,),
    "Binomial": (4, 0.3),
}.items():  # fmt: skip
    cases.add(
        f"{name}_numbers", lambda name, args: described(getattr(D, name)(*args), "entropy", None), name, args
    )


def multivariate(loc, root, form):
    square = root @ root.mT + paddle.eye(3)
    matrix = paddle.linalg.cholesky(square) if form == "scale_tril" else square
    return D.MultivariateNormal(loc, **{form: matrix})


for form, batch in {"covariance_matrix": (2,), "precision_matrix": (), "scale_tril": (2,)}.items():
    ROOT = normal(*batch, 3, 3)
    if form == "precision_matrix":  # Paddle's gradient for it is of the order of 1e16
        ROOT = frozen(ROOT)
    cases.add(
        form, lambda *a: described(multivariate(*a[:3]), MOMENTS, a[3]), REAL, ROOT, form, normal(4, 1, 3)
    )
    cases.add(
        f"{form}_kl",
        lambda p, q: D.kl_divergence(multivariate(*p), multivariate(*q)),
        *[[REAL, ROOT, form]] * 2,
    )


def changed(t, x):
    y = t(x)
    shapes = list(t.forward_shape(x.shape)), list(t.inverse_shape(y.shape))
    return y, t.inverse(y), t.forward_log_det_jacobian(x), t.inverse_log_det_jacobian(y), shapes


TRANSFORMS = {
    "exp": lambda a: D.ExpTransform(),
    "sigmoid": lambda a: D.SigmoidTransform(),
    "tanh": lambda a: D.TanhTransform(),
    "affine": lambda a: D.AffineTransform(a[0], -a),
    "power": D.PowerTransform,
    "stick": lambda a: D.StickBreakingTransform(),
    "reshape": lambda a: D.ReshapeTransform((2, 3), (6,)),
    "independent": lambda a: D.IndependentTransform(D.ExpTransform(), 1),
    "stack": lambda a: D.StackTransform([D.ExpTransform(), D.TanhTransform(), D.PowerTransform(a[0])], 1),
    "chain": lambda a: D.ChainTransform([D.TanhTransform(), D.StickBreakingTransform(), D.ExpTransform()]),
}
for name, make in TRANSFORMS.items():
    cases.add(
        f"transform_{name}", lambda a, x, make=make: changed(make(a), x), positive(3), CHANCE, atol=2e-4
    )


@cases.case(REAL, POSITIVE)
def not_injective(x, y):
    softmax, absolute = D.SoftmaxTransform(), D.AbsTransform()
    return (
        softmax(x),
        softmax.inverse(y),
        absolute(x),
        absolute.inverse(y),
        absolute.inverse_log_det_jacobian(y),
    )


@cases.case(
    REAL,
    POSITIVE,
    uniform(4, 1, 3, low=-0.9, high=0.9),
    positive(2, 4).map(lambda x: x / x.sum(-1, keepdims=True)),
)
def transformed(loc, scale, squashed, shares):
    base = D.Normal(loc, scale)
    policy = D.TransformedDistribution(base, [D.AffineTransform(loc, scale), D.TanhTransform()])
    return described(policy, "log_prob", squashed), described(
        D.StickBreakingTransform()(base), "log_prob", shares
    )


class Gaussian(D.ExponentialFamily):
    _mean_carrier_measure = -0.9189385

    def __init__(self, loc, scale):
        super().__init__(loc.shape)
        self.loc, self.scale = loc, scale

    @property
    def _natural_parameters(self):
        return self.loc / self.scale**2, -0.5 / self.scale**2

    def _log_normalizer(self, x, y):
        return -0.25 * x * x / y - 0.5 * (-2 * y).log()


@cases.case(REAL, POSITIVE, REAL, POSITIVE, grad=0)
def own_family(*parameters):
    p, q = Gaussian(*parameters[:2]), Gaussian(*parameters[2:])
    return p.entropy(), D.kl_divergence(p, q)


for name, (call, error, match) in {
    "cauchy_mean": (lambda x: D.Cauchy(x, x).mean, ValueError, "no mean"),
    "chi2_df": (lambda x: D.Chi2(-x), ValueError, "df"),
    "student_scale": (lambda x: D.StudentT(x, x, -x), ValueError, "scale"),
    "dirichlet_0d": (lambda x: D.Dirichlet(x.sum()), ValueError, "axis"),
    "multinomial_count": (lambda x: D.Multinomial(0, x), ValueError, "total_count"),
    "two_matrices": (lambda x: D.MultivariateNormal(x, x, x), ValueError, "exactly one"),
    "independent_rank": (lambda x: D.Independent(D.Normal(x, x), 3), ValueError, "3 axes"),
    "softmax_determinant": (
        lambda x: D.SoftmaxTransform().forward_log_det_jacobian(x),
        NotImplementedError,
        "injective",
    ),
    "stack_size": (lambda x: D.StackTransform([D.ExpTransform()])(x), ValueError, "does not fit"),
    "reshape_size": (lambda x: D.ReshapeTransform([2], [3]), ValueError, "differ"),
    "affine_number": (lambda x: D.AffineTransform(1.0, x), TypeError, "float"),
}.items():
    cases.add(name, call, POSITIVE, raises=error, match=match)
