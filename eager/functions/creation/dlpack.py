"""Sharing memory with other array libraries. The tape cannot see the writes that they make to it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ops import movement

from ...core.base import TensorBase
from ...core.dispatch import wrap
from ...core.mode import state
from ...core.views import shareable, view
from .arguments import PlaceLike, as_place, as_tensor_argument

if TYPE_CHECKING:
    from ...tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]

CPU_DEVICE = (1, 0)


def export(x: Tensor, **options: Any) -> Any:
    x._array("DLPack")
    return shareable(x)._data.__dlpack__(**options)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule that shares the memory of `x`."""
    return export(as_tensor_argument("to_dlpack", x))


def _from_capsule(capsule: Any) -> np.ndarray:
    """A bare capsule cannot say that its memory is writable, which it is, so NumPy assumes otherwise."""
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: CPU_DEVICE)
    array = np.from_dlpack(producer)
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def from_dlpack(dlpack: Any, *, device: PlaceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a capsule or of an object with `__dlpack__`.

    Memory that is read-only or not dense is copied, unless `copy=False` makes that an error.
    """
    as_place(device)
    if isinstance(dlpack, TensorBase):
        shared = view(movement.detach, as_tensor_argument("from_dlpack", dlpack))
        return movement.copy(shared) if copy else shared
    if state.tracer is not None:
        state.tracer.refuse("from_dlpack shares memory with an object outside the graph")
    if hasattr(dlpack, "__dlpack__"):
        array = np.from_dlpack(dlpack)
    elif type(dlpack).__name__ == "PyCapsule":
        array = _from_capsule(dlpack)
    else:
        raise TypeError(
            f"from_dlpack takes a capsule or an object with __dlpack__, not a {type(dlpack).__name__}"
        )
    as_dtype(array.dtype)
    usable = array.flags.c_contiguous and array.flags.writeable and array.flags.aligned
    if copy is False and not usable:
        raise BufferError(
            "from_dlpack: the memory is read-only or not dense, so copy=False cannot be honoured"
        )
    return wrap(array if usable and not copy else array.copy())
