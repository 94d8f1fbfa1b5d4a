"""Probability distributions, as composites of tensor functions."""

# ruff: noqa: F403, F405
from . import transform
from .base import Distribution, ExponentialFamily
from .derived import Independent, LogNormal, TransformedDistribution
from .discrete import Bernoulli, Binomial, Categorical, Geometric, Multinomial, Poisson
from .kl import kl_divergence, register_kl
from .location import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from .multivariate import MultivariateNormal
from .positive import Beta, Chi2, Dirichlet, Exponential, Gamma
from .transform import *

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Distribution",
    "Exponential", "ExponentialFamily", "Gamma", "Geometric", "Gumbel", "Independent", "Laplace", "LogNormal",
    "Multinomial", "MultivariateNormal", "Normal", "Poisson", "StudentT", "TransformedDistribution", "Uniform",
    "kl_divergence", "register_kl",
]  # fmt: skip
__all__ += transform.__all__
