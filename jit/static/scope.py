"""Scopes: where persistable variables keep their numbers between runs.

An array in a scope is replaced and never written to, since a run may give one array for several variables.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime.cuda import machine
from oarlock.runtime.dtypes import DType, as_dtype
from oarlock.runtime.ir.types import TensorType

from .operations import declared_shape

# The kinds of Python numbers that a kind of dtype takes, unless it is a float.
_NUMBERS_FOR = {"b": "biu", "i": "biu", "u": "biu", "c": "biufc"}


def as_array(given: object, kind: TensorType, title: str) -> np.ndarray:
    """A copy of `given` that fits `kind`. Python numbers take its dtype; arrays must have it."""
    has_dtype = hasattr(given, "__array__")
    try:
        array = np.array(given, order="C")
    except ValueError as error:
        raise ValueError(f"{title} is not an array: {error}") from None
    wanted, shape = kind.dtype.numpy, declared_shape(kind)
    if array.dtype == np.uint16 and kind.dtype.label == "bfloat16":  # Paddle keeps it in NumPy as its bits
        array = array.view(wanted)
    elif not has_dtype and array.dtype.kind in _NUMBERS_FOR.get(wanted.kind, "biuf"):
        numbers, array = array, array.astype(wanted)
        if wanted.kind in "biu" and (lost := numbers[numbers != array]).size:
            raise ValueError(f"{title} must be {kind.dtype.label}{shape}, which cannot hold {lost[0]}")
    fits = array.ndim == len(shape) and all(size in (-1, n) for size, n in zip(shape, array.shape))
    if not fits or array.dtype != wanted:
        raise ValueError(
            f"{title} must be {kind.dtype.label}{shape}, but is {array.dtype}{list(array.shape)}"
        )
    return array


def _element_access(
    dtype: str,
) -> tuple[Callable[[DenseTensor, int], float], Callable[[DenseTensor, int, float], None]]:
    def checked(self: DenseTensor) -> np.ndarray:
        if self._values().dtype != dtype:
            raise TypeError(f"this tensor holds {self._values().dtype}, not {dtype}")
        return self._values()

    def get(self: DenseTensor, index: int) -> float:
        return checked(self).flat[index].item()

    def put(self: DenseTensor, index: int, value: float) -> None:
        array = checked(self).copy()
        array.flat[index] = value
        self.array = array

    return get, put


class DenseTensor:
    """The numbers of a variable. `np.array(tensor)` reads them."""

    def __init__(self, array: np.ndarray | None = None) -> None:
        self.memory = array  # NumPy's, or CuPy's since a run on a GPU

    @property
    def array(self) -> np.ndarray | None:
        """The numbers on the host."""
        return machine.current().download(self.memory) if machine.holds(self.memory) else self.memory

    @array.setter
    def array(self, array: np.ndarray | None) -> None:
        self.memory = array

    def get_tensor(self) -> DenseTensor:
        """A variable of a scope is its tensor."""
        return self

    def set(self, array: ArrayLike, place: PlaceLike = None) -> None:
        """Takes a copy of `array`, whatever its shape and dtype."""
        as_place(place)
        copy = np.array(array, order="C")
        as_dtype(copy.dtype)
        self.array = copy

    def _values(self) -> np.ndarray:
        if self.memory is None:
            raise RuntimeError("this tensor has not been set")
        return cast(np.ndarray, self.array)

    def _is_initialized(self) -> bool:
        return self.memory is not None

    def shape(self) -> list[int]:
        return list(self._values().shape)

    def _dtype(self) -> DType:
        return as_dtype(self._values().dtype)

    _get_float_element, _set_float_element = _element_access("float32")
    _get_double_element, _set_double_element = _element_access("float64")

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values(), dtype, order="C")

    def __repr__(self) -> str:
        return f"DenseTensor({self.array!r})"


class Scope:
    """Variables by name. One that a scope lacks is looked for in its parent."""

    def __init__(self) -> None:
        self._tensors: dict[str, DenseTensor] = {}
        self._parent: Scope | None = None

    def var(self, name: str) -> DenseTensor:
        """The variable of this name in this very scope, which is made if need be."""
        return self._tensors.setdefault(name, DenseTensor())

    def find_var(self, name: str) -> DenseTensor | None:
        """The variable of this name, or None."""
        return self._tensors.get(name) or (self._parent.find_var(name) if self._parent else None)

    def new_scope(self) -> Scope:
        """A scope whose parent is this one."""
        child = Scope()
        child._parent = self
        return child

    def local_var_names(self) -> list[str]:
        return list(self._tensors)

    def erase(self, names: list[str]) -> None:
        """Removes these variables, if they are here."""
        for name in names:
            self._tensors.pop(name, None)

    def held(self, name: str) -> DenseTensor:
        found = self.find_var(name)
        if found is None or found.memory is None:
            raise RuntimeError(f"{name!r} is not in the scope; run the startup program first")
        return found

    def store(self, name: str, array: np.ndarray) -> None:
        (self.find_var(name) or self.var(name)).array = array

    def load(self, entries: Mapping[str, tuple[TensorType, object]]) -> None:
        """Stores a copy of each array. If one does not fit its type, none is stored."""
        arrays = {name: as_array(given, kind, repr(name)) for name, (kind, given) in entries.items()}
        for name, array in arrays.items():
            self.store(name, array)


_scopes = [Scope()]


def global_scope() -> Scope:
    """The scope that an executor uses unless it is given one."""
    return _scopes[-1]


@contextlib.contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global one inside a `with` block."""
    if not isinstance(scope, Scope):
        raise TypeError(f"scope_guard takes a Scope, not a {type(scope).__name__}")
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
