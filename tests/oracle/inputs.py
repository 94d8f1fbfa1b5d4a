"""Seeded NumPy values for the tensors that a case takes."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np


def generator(*keys):
    return np.random.default_rng([zlib.crc32(str(key).encode()) for key in keys])


@dataclass(frozen=True)
class Input:
    """`draw(rng)` gives the values. A real or complex input needs a gradient unless it is frozen."""

    draw: Callable
    dtype: str
    frozen: bool = False

    def map(self, function):
        """This input with a NumPy function applied to its values, such as `lambda a: a @ a.T`."""
        return replace(self, draw=lambda rng: function(self.draw(rng)))


def _parts(draw, dtype):
    return Input((lambda rng: draw(rng) + 1j * draw(rng)) if dtype.startswith("complex") else draw, dtype)


def normal(*shape, dtype="float32"):
    return _parts(lambda rng: rng.standard_normal(shape), dtype)


def uniform(*shape, low=0.0, high=1.0, dtype="float32"):
    return _parts(lambda rng: rng.uniform(low, high, shape), dtype)


def positive(*shape, dtype="float32"):
    return uniform(*shape, low=0.5, high=2.0, dtype=dtype)


def integers(*shape, low=0, high=10, dtype="int64"):
    """From `low` up to but not including `high`."""
    return Input(lambda rng: rng.integers(low, high, shape), dtype)


def booleans(*shape):
    return Input(lambda rng: rng.random(shape) < 0.5, "bool")


def array(values, dtype=None):
    """Fixed values. Python floats become float32; an array keeps its dtype."""
    given = np.asarray(values)
    narrowed = {"float64": "float32", "complex128": "complex64"} if given is not values else {}
    return Input(lambda rng: given, dtype or narrowed.get(given.dtype.name, given.dtype.name))


def frozen(item):
    """The same input with `stop_gradient=True`."""
    return replace(item, frozen=True)
