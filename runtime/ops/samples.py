"""The example inputs that stand beside each op's declaration, and from which its tests are generated."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# Makes an operand for the dtype under test.
Maker = Callable[[np.random.Generator, np.dtype], np.ndarray]


class Sample:
    """Operands and attributes. Not `differentiable`: finite differences mean nothing there."""

    def __init__(self, *makers: Maker, differentiable: bool = True, **attrs: object) -> None:
        self.makers, self.differentiable, self.attrs = makers, differentiable, attrs


def between(low: float, high: float, *shape: int) -> Maker:
    """Uniform values. Integers get four times the range, and complex numbers a small imaginary part."""

    def make(rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
        drawn: Any = rng.uniform(low, high, shape)
        if dtype.kind == "c":
            drawn = drawn + 1j * rng.uniform(0.1, 0.5, shape)
        elif dtype.kind == "b":
            drawn = drawn > (low + high) / 2
        elif dtype.kind in "iu":
            drawn = np.asarray(drawn * 4).astype(np.int64)
        return np.asarray(drawn).astype(dtype)

    return make


def mixed(*shape: int) -> Maker:
    return between(-2.0, 2.0, *shape)


def positive(*shape: int) -> Maker:
    return between(0.5, 2.0, *shape)


def fixed(values: ArrayLike, dtype: str | None = None) -> Maker:
    """These very values, whatever the dtype under test: indices, masks."""
    return lambda rng, _: np.array(values, dtype)


def extremes(*shape: int) -> Maker:
    """Zeros of both signs, infinities, NaN and the ends of the dtype's range, nine values in all."""

    def make(rng: np.random.Generator, dtype: np.dtype) -> np.ndarray:
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return (
                np.array([limits.min, limits.max, 1, 2, 3, 7, 100, -1, -7]).astype(dtype).reshape(shape or -1)
            )
        values = np.array([0.0, -0.0, 1.0, -1.5, np.inf, -np.inf, np.nan, 1e-40, 3e38])
        with np.errstate(all="ignore"):
            return values.astype(dtype).reshape(shape or -1)

    return make
