"""Draws that take an unknown number of tries. NumPy's generator makes them, seeded by the operand `key`.

Parameters and results are float64. A parameter outside its range gives NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import float64, int64
from ..ir.types import TensorType
from .elementwise import broadcast, common_dtype
from .op import Op
from .samples import Sample, fixed

_LARGEST = 2.0**62  # NumPy counts in int64


def _drawn(name: str, key: TensorType, *parameters: TensorType) -> TensorType:
    if key.rank or key.dtype is not int64:
        raise TypeError(f"{name}: the key must be one int64, not {key}")
    dtype = common_dtype(name, ("float64", lambda dtype: dtype is float64), *parameters)
    return TensorType(broadcast(name, *parameters), dtype)


def _seeded(draw: Callable[..., Array]) -> Callable[..., Array]:
    def kernel(xp: ModuleType, key: Array, *parameters: Array) -> Array:
        return draw(np.random.Generator(np.random.PCG64(int(key) % 2**64)), *parameters)

    return kernel


def _poisson(rng: np.random.Generator, rate: Array) -> Array:
    """A rate beyond the largest is its own draw, to nine digits."""
    is_usual = (rate >= 0) & (rate < _LARGEST)
    return np.where(is_usual, rng.poisson(np.where(is_usual, rate, 0)), np.where(rate > 0, rate, np.nan))


def _gamma(rng: np.random.Generator, shape: Array) -> Array:
    is_usual = (shape > 0) & (shape < np.inf)
    drawn = rng.standard_gamma(np.where(is_usual, shape, 1))
    return np.where(is_usual, drawn, np.where(shape >= 0, shape, np.nan))


def _binomial(rng: np.random.Generator, count: Array, chance: Array) -> Array:
    is_valid = (count >= 0) & (count <= _LARGEST) & (chance >= 0) & (chance <= 1)
    drawn = rng.binomial(np.where(is_valid, count, 0).astype(np.int64), np.where(is_valid, chance, 0))
    return np.where(is_valid, drawn, np.nan)


# The samples are parameters that leave no choice.
_CERTAIN = [Sample(fixed(-7), fixed([0.0, np.inf, -1.0, np.nan])), Sample(fixed(1), fixed(0.0))]
draw_poisson = Op(
    "draw_poisson",
    infer=lambda key, rate: _drawn("poisson", key, rate),
    kernel=_seeded(_poisson),
    samples=_CERTAIN,
)
draw_gamma = Op(
    "draw_gamma",
    infer=lambda key, shape: _drawn("standard_gamma", key, shape),
    kernel=_seeded(_gamma),
    samples=_CERTAIN,
)
draw_binomial = Op(
    "draw_binomial",
    infer=lambda key, count, chance: _drawn("binomial", key, count, chance),
    kernel=_seeded(_binomial),
    samples=[Sample(fixed(3), fixed([[0.0], [5.0]]), fixed([0.0, 1.0, np.nan]))],
)
