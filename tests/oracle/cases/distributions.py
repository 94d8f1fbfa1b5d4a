"""Probability distributions."""

import numpy as np
from paddle.distribution import Categorical, Normal, Uniform, kl_divergence

from oracle import Cases, array, frozen, integers, normal, positive, uniform

cases = Cases()


def drawn(distribution):
    return [(list(x.shape), str(x.dtype)) for x in (distribution.sample(), distribution.sample([4, 1]))]


@cases.case(normal(2, 3), positive(3), normal(4, 1, 3), grad=2, rtol=1e-4, atol=1e-5)
def normal_density(loc, scale, value):
    d = Normal(loc, scale)
    return d.log_prob(value), d.probs(value), d.prob(value), d.entropy(), d.variance, list(d.batch_shape)


@cases.case(normal(2, 3), positive(3), normal(3), positive(2, 1))
def normal_kl(*parameters):
    return kl_divergence(Normal(*parameters[:2]), Normal(*parameters[2:]))


@cases.case(uniform(3, low=-1, high=0), positive(3), frozen(uniform(2, 3, high=0.5)))
def uniform_density(low, high, value):
    d = Uniform(low, high)
    return d.log_prob(value), d.probs(value), d.entropy()


@cases.case(array([-1.0, 0.0, 1.0, 2.0, 3.0]), grad=0)
def uniform_ends(value):
    return Uniform(0, 2).log_prob(value), Uniform(0, 2).probs(value)


for family in (Normal, Uniform):
    for name, parameters in {
        "numbers": (0, 2),
        "list": ([0.0, 0.25], 2.0),
        "arrays": (np.array([0.0, 0.25]), np.array([[1.0], [2.0]])),
    }.items():

        def from_python(value, family=family, parameters=parameters):
            d = family(*parameters)
            return d.entropy(), d.log_prob(value), list(d.batch_shape), drawn(d)

        cases.add(f"{family.__name__}_{name}", from_python, array([0.5]), grad=0)

for name, (logits, value) in {
    "vector": (positive(4), integers(2, 3, high=4)),
    "shared_classes": (positive(2, 4), integers(3, high=4)),
    "own_classes": (positive(2, 4), integers(2, 1, high=4)),
    "two_batch_axes": (positive(3, 2, 4), integers(2, high=4)),
}.items():

    def categorical(logits, value):
        d = Categorical(logits)
        return d.probs(value), d.log_prob(value), d.entropy(), d.kl_divergence(Categorical(-logits)), drawn(d)

    cases.add(f"categorical_{name}", categorical, logits, value, atol=1e-5)

cases.add("mixed_parameters", lambda x: Normal(x, 1.0), normal(2), raises=ValueError, match="Tensor")
cases.add("integer_value", lambda x: Normal(0, 1).log_prob(x), integers(2), atol=1e-5)
cases.add("unknown_kl", lambda: kl_divergence(Uniform(0, 1), Normal(0, 1)), raises=NotImplementedError)
