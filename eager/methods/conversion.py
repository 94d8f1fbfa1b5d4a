"""The ways between a tensor and the rest of Python. Values are read only through `_array` and `_number`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.runtime.ir.symbolic import Shape, Sym, convert
from oarlock.runtime.ops import movement

from ..core.base import ShapeList, TensorBase
from ..core.mode import has_effects
from ..functions.creation import dlpack, queries
from ..functions.creation.arguments import as_size
from ..functions.printing import describe

_next_serial = itertools.count().__next__


class ElementCount(int):
    """`Tensor.size`: the number of elements. Called, it gives the shape, or the size of one axis."""

    _dims: Shape

    def __call__(self, dim: int | None = None) -> Any:
        if dim is not None and not -len(self._dims) <= dim < len(self._dims):
            raise IndexError(f"size: a tensor of the shape {list(self._dims)} has no axis {dim}")
        return ShapeList(self._dims) if dim is None else self._dims[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class ConversionMethods(TensorBase):
    __array_priority__ = 100  # makes `ndarray + tensor` the tensor's operation
    persistable = False
    block = None  # an eager tensor is in no program, but models call `initializer(param, param.block)`

    numel: Callable[..., Any] = queries.numel
    is_complex: Callable[..., bool] = queries.is_complex
    is_floating_point: Callable[..., bool] = queries.is_floating_point
    is_integer = queries.is_integer
    is_empty = queries.is_empty
    is_tensor: Callable[..., bool] = queries.is_tensor
    rank = queries.rank

    @functools.cached_property
    def name(self) -> str:
        """A label that can be set. One is made up when it is first asked for."""
        return f"generated_tensor_{_next_serial()}"

    @property
    def size(self) -> Any:
        """The number of elements; `size()` is the shape, and `size(axis)` one entry of it."""
        total = math.prod(self._dims)
        if type(total) is Sym:
            return total
        count = ElementCount(total)
        count._dims = self._dims
        return count

    def dim(self) -> int:
        """The number of axes."""
        return self.ndim

    ndimension = dim

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self.dtype.itemsize

    @has_effects
    def numpy(self) -> np.ndarray:
        """A copy of the values as a NumPy array."""
        return self._array("numpy()").copy()

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        return self._array("tolist()").tolist()

    def item(self, *args: int) -> Any:
        """The only element as a Python number, or the one at a flat position or at a full index."""
        if not args:
            return self._number("item()")
        source: Any = (
            self._apply(movement.reshape, self, shape=(math.prod(self._dims),)) if len(args) == 1 else self
        )
        if len(args) != source.ndim:
            raise ValueError(
                f"item() takes 1 or {self.ndim} indices for the shape {self.shape}, not {len(args)}"
            )
        index = [as_size("item()", at) for at in args]
        return source[tuple(index)]._number("item()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A tensor becomes a NumPy array only as a copy; from_dlpack shares memory")
        return np.array(self._array("conversion to a NumPy array"), dtype, order="C")

    def __bool__(self) -> bool:
        return bool(self._number("the truth of a tensor"))

    # Under capture, these conversions may give a symbolic number.

    def __int__(self) -> int:
        return convert(self._number("int()"), int)  # type: ignore[return-value]

    def __float__(self) -> float:
        return convert(self._number("float()"), float)  # type: ignore[return-value]

    def __complex__(self) -> complex:
        return complex(self._number("complex()"))

    def __index__(self) -> int:
        if not (self.dtype.is_integer or self.dtype.is_bool) or any(size != 1 for size in self._dims):
            raise TypeError(
                f"Only a tensor of one integer can be an index, not {self.dtype.label}{self.shape}"
            )
        return convert(self._number("use as an index"), int)  # type: ignore[return-value]

    def __len__(self) -> int:
        if not self._dims:
            raise TypeError("A 0-d tensor has no len()")
        return self._dims[0]  # type: ignore[return-value]  # capture's `len` takes a symbolic size too

    def __repr__(self) -> str:
        return describe(self)

    def __format__(self, format_spec: str) -> str:
        """A 0-d tensor formats as its number, and so does any tensor of one element if there is a format."""
        if self.ndim and not format_spec:
            return str(self)
        if any(size != 1 for size in self._dims):
            raise TypeError(
                f"The format {format_spec!r} takes one number, not a tensor of the shape {self.shape}"
            )
        return format(self._array("formatting a tensor").item(), format_spec)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return dlpack.export(self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.place)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        """Describes the memory of a tensor on a GPU, for other libraries to share."""
        return dlpack.cuda_array_interface(self)
