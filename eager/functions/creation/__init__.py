"""Functions that make tensors: from data, of one value, evenly spaced, and at random."""

from .defaults import get_default_dtype, get_rng_state, seed, set_default_dtype, set_rng_state
from .discrete import bernoulli, bernoulli_, multinomial, randint, randint_like, randperm
from .dlpack import from_dlpack, to_dlpack
from .filled import empty, empty_like, full, full_like, ones, ones_like, zeros, zeros_like
from .from_data import as_tensor, assign, clone, to_tensor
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
from .ranges import arange, eye, linspace

__all__ = [
    "arange",
    "as_tensor",
    "assign",
    "bernoulli",
    "bernoulli_",
    "clone",
    "empty",
    "empty_like",
    "eye",
    "finfo",
    "from_dlpack",
    "full",
    "full_like",
    "get_default_dtype",
    "get_rng_state",
    "iinfo",
    "is_complex",
    "is_empty",
    "is_floating_point",
    "is_integer",
    "is_tensor",
    "linspace",
    "multinomial",
    "normal",
    "normal_",
    "numel",
    "ones",
    "ones_like",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "rank",
    "seed",
    "set_default_dtype",
    "set_rng_state",
    "shape",
    "standard_normal",
    "to_dlpack",
    "to_tensor",
    "uniform",
    "zeros",
    "zeros_like",
]
