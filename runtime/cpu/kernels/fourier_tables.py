"""The constants of Fourier transforms. Each is computed in float64, and shared for as long as a plan holds it."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Hashable

import numpy as np

from ...dtypes import DType
from ...memory import aligned_copy

_tables: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def _table(make: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """The decorated function takes the complex dtype first, and then whether the transform is an inverse."""

    @functools.wraps(make)
    def find(dtype: DType, inverse: bool, *sizes: int) -> np.ndarray:
        key = make, dtype, inverse, sizes
        table = _tables.get(key)
        if table is None:
            values = make(*sizes).astype(dtype.numpy)
            table = _tables[key] = aligned_copy(values.conj() if inverse else values)
        return table

    return find


def root(power: np.ndarray, order: int) -> np.ndarray:
    """`exp(-2j * pi * power / order)`. Whole right angles come off in integers, so they round nothing."""
    quarters = (8 * power + order) // (2 * order)
    angle = (quarters * order - 4 * power) / order * (np.pi / 2)
    return (np.cos(angle) + 1j * np.sin(angle)) * np.array([1, -1j, -1, 1j])[quarters & 3]


@_table
def roots(order: int, count: int) -> np.ndarray:
    return root(np.arange(count), order)


@_table
def twiddles(rows: int, columns: int) -> np.ndarray:
    """What lies between the transforms down the columns and those along the rows, of a signal laid out as a matrix."""
    return root(np.outer(np.arange(rows), np.arange(columns)), rows * columns)


def _chirp(length: int) -> np.ndarray:
    return root(np.arange(length) ** 2 % (2 * length), 2 * length)


chirp = _table(_chirp)


def padded_length(length: int) -> int:
    """One that is quick to transform, and leaves room for a convolution of `length` points."""
    return min(odd << (math.ceil(2 * length / odd) - 1).bit_length() for odd in (1, 3, 5, 7, 9))


@_table
def chirp_spectrum(length: int) -> np.ndarray:
    """Of the conjugate chirp, wrapped round both ways. It is scaled for the inverse transform that follows."""
    wrapped = np.zeros(padded_length(length), np.complex128)
    wrapped[:length] = _chirp(length).conj()
    wrapped[:-length:-1] = wrapped[1:length]
    return np.fft.fft(wrapped, norm="forward")
