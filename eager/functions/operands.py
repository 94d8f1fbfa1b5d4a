"""Brings the operands of an elementwise op to one dtype, by Paddle's rules.

Kinds rank bool < integer < float < complex. A Python number, and in arithmetic a 0-d tensor too, changes the
result's dtype only if its kind ranks higher. Between tensors with axes, only floats of different widths mix,
and complex numbers with anything.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from oarlock.runtime.dtypes import (
    FROM_NUMPY,
    DType,
    as_dtype,
    bool_,
    complex64,
    complex128,
    float32,
    float64,
    int16,
    int64,
)
from oarlock.runtime.ir.symbolic import Bool, Shape, Sym, require
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.op import Op

from ..core.base import TensorBase
from ..core.dispatch import apply, from_array, scalar
from ..core.mode import settings, state

if TYPE_CHECKING:
    from ..tensor import Tensor

# What an elementwise function takes: a tensor, an ndarray, or a Python, NumPy or symbolic number.
Operand: TypeAlias = "Tensor | np.ndarray | np.generic | complex | Sym"
OPERAND_TYPES = (TensorBase, float, int, complex, np.ndarray, np.number, np.bool_)

_NUMBER_DTYPES = (bool_, int64, float32, complex64)  # by rank of kind


def _rank(dtype: DType) -> int:
    return 2 if dtype.is_floating_point else 1 if dtype.is_integer else 3 if dtype.is_complex else 0


def _number_rank(number: object) -> int:
    if isinstance(number, float):
        return 2
    if isinstance(number, bool):
        return 0
    return 1 if isinstance(number, int) else 3


def promote_types(a: DType, b: DType) -> DType:
    """The dtype in which values of both dtypes meet."""
    if a is b:
        return a
    if _rank(a) != _rank(b):
        higher = a if _rank(a) > _rank(b) else b
        return complex128 if higher is complex64 and float64 in (a, b) else higher
    if a.itemsize == b.itemsize:  # the two halves, or the two bytes
        return float32 if a.is_floating_point else int16
    return a if a.itemsize > b.itemsize else b


def with_number(dtype: DType, number: Any) -> DType:
    """The dtype of arithmetic between a tensor of `dtype` and a Python number."""
    rank = _number_rank(number)
    return dtype if rank <= _rank(dtype) else promote_types(dtype, _NUMBER_DTYPES[rank])


def checked(name: str, x: Any) -> Tensor:
    """`x`, which the function `name` needs to be a tensor."""
    if not isinstance(x, TensorBase):
        raise ValueError(f"{name} takes a Tensor, not {type(x).__name__}")
    return x  # type: ignore[return-value]


def ensure(test: Bool | Tensor, message: str) -> None:
    """A ValueError unless `test` holds: a number, or a tensor that has to be true throughout."""
    holds = test.all()._number(message) if isinstance(test, TensorBase) else test
    require(holds, lambda: ValueError(message), standalone=True)


def ensure_shape(given: Shape, wanted: Shape, error: Callable[[], Exception]) -> None:
    """Raises `error()` unless the shapes are equal. Unlike a shape rule's check, it counts on no op to repeat it."""
    require(len(given) == len(wanted), error)
    for size, due in zip(given, wanted):
        require(size == due, error, standalone=True)


def tensor_or_number(name: str, x: object) -> Any:
    """An ndarray becomes a tensor, and a NumPy scalar a Python number."""
    if isinstance(x, np.number | np.bool_):
        return x.item()
    if isinstance(x, np.ndarray):
        as_dtype(x.dtype)  # raises for a dtype that tensors do not have
        return from_array(x)
    if not isinstance(x, OPERAND_TYPES):
        raise ValueError(f"{name} takes tensors and numbers, not {type(x).__name__}")
    return x


def converted(x: Any, dtype: DType) -> Tensor:
    """A tensor or a Python number as an operand of `dtype`. The result may be `x` itself, or shared."""
    if not isinstance(x, TensorBase):
        return scalar(x, dtype)
    return x if x.dtype is dtype else apply(cast, x, dtype=dtype)  # type: ignore[return-value]


def inexact(name: str, x: Tensor) -> Tensor:
    """`x`, as float32 if it holds integers or bools."""
    return x if checked(name, x).dtype.differentiable else apply(cast, x, dtype=float32)


def result_dtype(name: str, x: Any, y: Any, axes_win: bool = True) -> DType:
    """The dtype for two results of `tensor_or_number`. `axes_win` lets a 0-d tensor count as a number."""
    if not isinstance(x, TensorBase):
        if not isinstance(y, TensorBase):
            dtype = with_number(with_number(bool_, x), y)
            return settings.default_dtype if dtype is float32 else dtype
        return with_number(y.dtype, x)
    if not isinstance(y, TensorBase):
        return with_number(x.dtype, y)
    a, b = x.dtype, y.dtype
    if a is b:
        return a
    if x.ndim and y.ndim:
        if not (a.is_complex or b.is_complex or (a.is_floating_point and b.is_floating_point)):
            raise TypeError(
                f"{name}: type promotion mixes only floating-point or complex tensors, "
                f"not {a.label} and {b.label}. Convert one of them with astype()."
            )
    elif axes_win and (x.ndim or y.ndim) and _rank(a) == _rank(b):
        return a if x.ndim else b
    return promote_types(a, b)


def unify(
    name: str, x: object, y: object, axes_win: bool = True, to_inexact: bool = False
) -> tuple[Tensor, Tensor]:
    """Both operands as tensors of one dtype, which with `to_inexact` is float32 for integers and bools."""
    if state.tracer is None and isinstance(x, TensorBase):
        held = x._data.dtype
        if isinstance(y, TensorBase):
            if y._data.dtype is held and (held.kind == "f" or not to_inexact):
                return x, y  # type: ignore[return-value]
        elif held.kind == "f" and type(y) in (float, int):
            return x, scalar(y, FROM_NUMPY[held])  # type: ignore[return-value]
    x, y = tensor_or_number(name, x), tensor_or_number(name, y)
    dtype = result_dtype(name, x, y, axes_win)
    if to_inexact and not dtype.differentiable:
        dtype = float32
    return converted(x, dtype), converted(y, dtype)


def comparable(name: str, x: Operand, y: Operand) -> tuple[Tensor, Tensor]:
    """As `unify`, but an integer that the other operand's dtype cannot hold does not wrap around."""
    if state.tracer is None and isinstance(x, TensorBase) and x._data.dtype.kind == "f":
        return unify(name, x, y)
    x, y = tensor_or_number(name, x), tensor_or_number(name, y)
    dtype = result_dtype(name, x, y)
    if dtype.is_integer and not all(isinstance(t, TensorBase) and t.dtype is dtype for t in (x, y)):
        dtype = int64
    return converted(x, dtype), converted(y, dtype)


def binary(op: Op, x: Operand, y: Operand) -> Tensor:
    """`op(x, y)` after promotion."""
    x, y = unify(op.name, x, y)
    return apply(op, x, y)
