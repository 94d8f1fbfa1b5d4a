"""Functions that make tensors: from data, of one value, evenly spaced, and at random."""

from .defaults import (
    Generator,
    get_default_dtype,
    get_rng_state,
    manual_seed,
    seed,
    set_default_dtype,
    set_rng_state,
)
from .discrete import bernoulli, bernoulli_, multinomial, randint, randint_like, randperm
from .dlpack import from_dlpack, to_dlpack
from .filled import empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like
from .from_data import as_tensor, asarray, assign, clone, from_numpy, to_tensor, tolist
from .queries import (
    finfo,
    iinfo,
    is_complex,
    is_empty,
    is_floating_point,
    is_integer,
    is_tensor,
    numel,
    rank,
    shape,
)
from .random import normal, normal_, rand, rand_like, randn, randn_like, standard_normal, uniform
from .ranges import arange, eye, linspace, logspace
from .ranges import closed_range as range
from .sampling import binomial, cauchy_, geometric_, log_normal, log_normal_, poisson, standard_gamma

__all__ = [
    "Generator", "arange", "as_tensor", "asarray", "assign", "bernoulli", "bernoulli_", "binomial", "cauchy_",
    "clone", "empty", "empty_like", "eye", "finfo", "from_dlpack", "from_numpy", "full", "full_like",
    "geometric_", "get_default_dtype", "get_rng_state", "iinfo", "is_complex", "is_empty",
    "is_floating_point", "is_integer", "is_tensor", "linspace", "log_normal", "log_normal_", "logspace",
    "manual_seed", "multinomial", "normal", "normal_", "numel", "ones", "ones_like", "poisson", "rand",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "range", "rank", "seed",
    "set_default_dtype", "set_rng_state", "shape", "standard_gamma", "standard_normal", "to_dlpack",
    "to_tensor", "tolist", "uniform", "zeros", "zeros_like",
]  # fmt: skip
