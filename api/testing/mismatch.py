"""Finding where two arrays differ, and what all the checks share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import memory_id
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.generator import generator
from oarlock.runtime.cuda import machine


class Mismatch(AssertionError, RuntimeError):
    """A check has failed. It is both a `RuntimeError` and an `AssertionError`, since Paddle's checkers raise either.

    Example:
        >>> import numpy as np
        >>> import oarlock as paddle
        >>> paddle.testing.check_gradient(lambda x: x * x.detach(), [np.array([3.0])])
        Traceback (most recent call last):
        oarlock.testing.mismatch.Mismatch: Gradient mismatch of order 1 for input 0 at [0]: ...
    """


def index_of(flat: int, shape: tuple[int, ...]) -> list[int]:
    return [int(at) for at in np.unravel_index(flat, shape)]


def widened(array: Any) -> np.ndarray:
    array = np.asarray(array)
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def worst_miss(actual: Any, expected: Any, atol: float, rtol: float, equal_nan: bool = False) -> int | None:
    """The flat position that is furthest outside the tolerance, or None."""
    actual, expected = widened(actual), widened(expected)
    missed = ~np.isclose(actual, expected, rtol, atol, equal_nan)
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(abs(actual - expected), nan=np.inf)
    return int(np.argmax(np.where(missed, distance, -1))) if missed.any() else None


def bits(array: np.ndarray) -> np.ndarray:
    """A row of bytes for each element, the same for every NaN."""
    parts = (
        np.array([array.real, array.imag]).reshape(2, -1).T
        if array.dtype.kind == "c"
        else array.reshape(-1, 1)
    )
    parts = np.array(parts, order="C")
    with np.errstate(invalid="ignore"):
        if (is_nan := parts != parts).any():
            parts[is_nan] = np.nan
    return parts.view(np.uint8)


def bit_difference(actual: np.ndarray, expected: np.ndarray) -> tuple[str, str, str] | None:
    """Where the two first differ and what each has there, or None."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return "in type", f"{actual.dtype}{list(actual.shape)}", f"{expected.dtype}{list(expected.shape)}"
    differing = np.flatnonzero((bits(actual) != bits(expected)).any(axis=1))
    if not differing.size:
        return None
    at = int(differing[0])
    return f"at {index_of(at, actual.shape)}", repr(actual.flat[at].item()), repr(expected.flat[at].item())


def shared_memory(values: Mapping[str, Any]) -> dict[str, str]:
    """For each two of the tensors among `values` that have an element in common, how they are related."""
    found = {}
    tensors = [(title, x) for title, x in values.items() if isinstance(x, Tensor)]
    by_owner: dict[int, list[tuple[str, Tensor]]] = {}
    for title, x in tensors:
        by_owner.setdefault(memory_id(x), []).append((title, x))
    for group in by_owner.values():
        for (first, a), (second, b) in itertools.combinations(group, 2):
            overlap = np.shares_memory if isinstance(a._data, np.ndarray) else machine.may_share_memory
            if a is b or overlap(array_in(a), array_in(b)):
                found[f"the memory of {first} and {second}"] = "one tensor" if a is b else "shared"
    return dict(sorted(found.items()))


def same_draws() -> Callable[[], None]:
    """A function that takes the random generator back to where it is now, so that dropout repeats its mask."""
    state = generator.get_state()
    return lambda: generator.set_state(*state)


def slopes(evaluate: Callable[[np.ndarray], Any], x: np.ndarray, step: float) -> Iterator[np.ndarray]:
    """The central difference of `evaluate` for each element of `x`, over the step that its dtype can hold."""
    if x.dtype.kind == "c":
        raise NotImplementedError("this check takes real inputs; check_gradient takes complex ones too")
    for at in range(x.size):
        above, below = x.copy(), x.copy()
        above.flat[at], below.flat[at] = float(x.flat[at]) + step, float(x.flat[at]) - step
        width = float(above.flat[at]) - float(below.flat[at])
        if not width:
            raise ValueError(f"a step of {step} is lost in the {x.dtype} value {x.flat[at]}; use float64")
        yield (widened(evaluate(above)) - widened(evaluate(below))) / width
