"""Ways to compute with more precision than any tensor has."""

from functools import partial

import numpy as np

from oarlock.runtime.dtypes import as_dtype


def wide(array):
    dtype = as_dtype(array.dtype)
    if dtype.is_floating_point:
        return array.astype(np.float64).astype(np.longdouble)
    return array.astype(np.clongdouble if dtype.is_complex else object if dtype.is_integer else bool)


def widely(function):
    return lambda *arrays, **attrs: function(*map(wide, arrays), **attrs)


def each(function):
    """Applies a function of Python numbers element by element. It also gets the operands' width, in bits."""
    return lambda *arrays: np.frompyfunc(partial(function, 8 * arrays[0].itemsize), len(arrays), 1)(
        *[array.astype(np.float64 if array.dtype.kind in "fV" else object) for array in arrays]
    )


def build(shape, element):
    """The array that has `element(*position)` at each position."""
    out = np.empty(shape, object)
    for at in np.ndindex(*shape):
        out[at] = element(*at)
    return out
