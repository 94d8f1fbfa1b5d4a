"""Tensors made from Python data, NumPy arrays and other tensors. Each result has memory of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime import dtypes
from oarlock.runtime.cuda import machine
from oarlock.runtime.dtypes import FROM_NUMPY, DType, DTypeLike, as_dtype
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ops import arithmetic, movement
from oarlock.runtime.ops.sources import full

from ...core.base import TensorBase
from ...core.dispatch import apply, from_array, wrap
from ...core.mode import has_effects, settings, state
from ...core.trees import SEQUENCES, leaves
from ...core.views import view, write
from .arguments import PlaceLike, as_place, as_tensor_argument, deliver
from .dlpack import borrow, from_dlpack

if TYPE_CHECKING:
    from ...tensor import Tensor


def _leaf_types(data: Any) -> set[type]:
    kinds = set(map(type, data))
    if any(issubclass(kind, list | tuple) for kind in kinds):
        for item in data:
            if isinstance(item, list | tuple):
                kinds |= _leaf_types(item)
    return kinds


def _python_dtype(found: np.dtype) -> DType:
    """The dtype for Python numbers, whose own width means nothing. Lists of narrow NumPy integers keep theirs."""
    if found in (np.uint8, np.int8, np.int16):
        return FROM_NUMPY[found]
    if found.kind in "biu":
        return dtypes.bool_ if found.kind == "b" else dtypes.int64
    if found.kind == "c":
        return dtypes.complex128 if settings.default_dtype is dtypes.float64 else dtypes.complex64
    return settings.default_dtype


def _as_array(name: str, data: Any) -> np.ndarray:
    if not isinstance(data, np.ndarray | np.generic | list | tuple | int | float | complex):
        kind = f"{type(data).__module__}.{type(data).__name__}".removeprefix("builtins.")
        raise TypeError(
            f"{name} takes a number, a list, a tuple, a NumPy array, a Tensor or an object with __dlpack__, "
            f"not a {kind}"
        )
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{name}: the nested lists are ragged, so they have no shape: {error}") from None
    if array.dtype.kind not in "biufc" and array.dtype != dtypes.bfloat16.numpy:
        raise ValueError(
            f"{name}: the data must be numbers of at most 64 bits, but NumPy reads it as {array.dtype}"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_values(name: str, data: Any, dtype: DType | None) -> Tensor:
    array = _as_array(name, data)
    if not isinstance(data, np.ndarray | np.generic):
        if dtype is None and array.dtype.kind == "u" and array.size and array.max() >= 2**63:
            raise OverflowError(f"{name}: {array.max()} does not fit in int64")
        dtype = dtype or _python_dtype(array.dtype)
    elif array.dtype == np.uint16 and dtype in (None, dtypes.bfloat16):
        array = array.view(dtypes.bfloat16.numpy)  # Paddle keeps bfloat16 in NumPy as its bits
    if dtype is None:
        if array.dtype not in FROM_NUMPY:
            raise TypeError(f"{name}: tensors cannot hold {array.dtype}; pass a dtype to convert to")
    elif array.dtype != dtype.numpy:
        if array.dtype.kind == "c" and not (dtype.is_complex or dtype.is_bool):
            array = array.real
        array = state.quietly(array.astype, dtype.numpy)
    return from_array(array)


def _own_dtype(item: Any) -> np.dtype:
    if isinstance(item, TensorBase):
        return item.dtype.numpy
    return np.dtype(item.kind) if type(item) is Sym else np.asarray(item).dtype


def _assemble(name: str, data: Any, dtype: DType) -> Tensor:
    """Nested lists that hold tensors or symbolic numbers, whose values a graph does not have."""
    if type(data) is Sym:
        data = apply(full, shape=(), value=data, dtype=FROM_NUMPY[np.dtype(data.kind)])
    if isinstance(data, TensorBase):
        return arithmetic.cast(apply(movement.detach, data), dtype=dtype)
    if not isinstance(data, list | tuple) or not data:
        return _from_values(name, data, dtype)
    rows = [_assemble(name, item, dtype) for item in data]
    for row in rows:
        if row.ndim != rows[0].ndim or row._dims != rows[0]._dims:
            raise ValueError(
                f"{name}: the nested lists are ragged: items of the shapes {rows[0].shape} and {row.shape}"
            )
    return movement.concat(*[movement.reshape(row, shape=(1, *row._dims)) for row in rows], axis=0)


def _convert(name: str, data: Any, dtype: DType | None) -> Tensor:
    if isinstance(data, TensorBase):
        return _assemble(name, data, dtype or data.dtype)
    if not isinstance(data, np.ndarray | np.generic) and hasattr(data, "__dlpack__"):
        borrowed, _ = borrow(name, data)
        return arithmetic.cast(borrowed, dtype=dtype or borrowed.dtype)
    if hasattr(data, "__cuda_array_interface__"):
        as_place("gpu")
        if state.tracer is not None:
            state.tracer.refuse(f"{name} reads another library's array on the GPU")
        array = machine.current().from_interface(data)
        own = as_dtype(array.dtype)
        return arithmetic.cast(wrap(array), dtype=dtype or own)
    if type(data) is Sym:
        return _assemble(name, data, dtype or _python_dtype(_own_dtype(data)))
    if isinstance(data, list | tuple):
        kinds = _leaf_types(data)
        has_tensors = any(issubclass(kind, TensorBase) for kind in kinds)
        if has_tensors or Sym in kinds:
            if dtype is None:
                common = np.result_type(*{_own_dtype(item) for item in leaves(data, SEQUENCES)})
                dtype = as_dtype(common) if has_tensors else _python_dtype(common)
            return _assemble(name, data, dtype)
    return _from_values(name, data, dtype)


def to_tensor(
    data: Any, dtype: DTypeLike | None = None, place: PlaceLike = None, stop_gradient: bool = True
) -> Tensor:
    """A new leaf tensor with a copy of `data`. Python floats take the default dtype; arrays keep theirs."""
    result = _convert("to_tensor", data, None if dtype is None else as_dtype(dtype))
    return deliver("to_tensor", result, None, place or settings.device, not stop_gradient)


def as_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """`to_tensor` with PyTorch's argument names."""
    return deliver("as_tensor", to_tensor(data, dtype, device), None, None, requires_grad, pin_memory)


def asarray(
    obj: object,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`as_tensor`, which copies. With `copy=False` the result shares the memory of `obj`, or it is a ValueError."""
    if copy is None or copy:
        return as_tensor(obj, dtype, device, requires_grad)
    if not hasattr(obj, "__dlpack__"):
        raise ValueError(f"asarray: copy=False takes a tensor or an array, not a {type(obj).__name__}")
    shared = view(movement.detach, obj) if isinstance(obj, TensorBase) else from_dlpack(obj, copy=False)  # type: ignore[arg-type]
    if shared.dtype is not as_dtype(dtype or shared.dtype) or shared.place is not as_place(
        device or shared.place
    ):
        raise ValueError("asarray: another dtype or device takes a copy, but copy=False")
    if requires_grad:
        shared.stop_gradient = False
    return shared


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor with a copy of a NumPy array, as in Paddle. `from_dlpack` shares the memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not a {type(ndarray).__name__}")
    return to_tensor(ndarray)


def tolist(x: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return as_tensor_argument("tolist", x).tolist()


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` that gradients flow through."""
    return apply(movement.copy, as_tensor_argument("clone", x))


@has_effects
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of `x`, written into `output` if given. Python data takes NumPy's dtypes; a number is 1-d."""
    if isinstance(x, TensorBase):
        result = apply(movement.copy, x)
    else:
        data = [x] if isinstance(x, int | float | complex | np.generic) else x
        found = (
            {_own_dtype(item) for item in leaves(data, SEQUENCES)} if isinstance(data, list | tuple) else None
        )
        result = _convert("assign", data, as_dtype(np.result_type(*found)) if found else None)
    if output is None:
        return result
    overwrite("assign", as_tensor_argument("assign", output), result, recorded=output.stop_gradient)
    return output


def overwrite(name: str, target: Tensor, new: Tensor, recorded: bool = False) -> None:
    """Writes `new` into `target`. Unless `recorded`, a leaf takes the values alone and stays a leaf."""
    enabled = state.grad_enabled
    state.grad_enabled = enabled and bool(recorded or not target.is_leaf)
    try:
        write(target, new, name)
    finally:
        state.grad_enabled = enabled


def replace(name: str, x: Tensor, new: Tensor) -> Tensor:
    """Writes `new` into `x`, and gives `x`. It stays on the tape; what it held gets a gradient of zeros."""
    write(x, apply(movement.connect, new, x), name)
    return x
