"""Sharing memory with other array libraries. The tape cannot see the writes that they make to it."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ops import movement

from ...core.base import TensorBase
from ...core.dispatch import wrap
from ...core.mode import state
from ...core.placement import placed
from ...core.views import shareable, view
from .arguments import PlaceLike, as_place, as_tensor_argument

if TYPE_CHECKING:
    from ...tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]

_ON_CPU, _ON_GPU = 1, 2  # DLPack's kinds of device


def device_code(place: Place) -> tuple[int, int]:
    return _ON_GPU if place.is_gpu_place() else _ON_CPU, place.index


def shared_memory(x: Tensor) -> Any:
    x._memory("sharing memory with another library")
    return shareable(placed(x, x.place))._data


def export(x: Tensor, **options: Any) -> Any:
    return shared_memory(x).__dlpack__(**options)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule that shares the memory of `x`."""
    return export(as_tensor_argument("to_dlpack", x))


def _from_capsule(capsule: Any) -> np.ndarray:
    """A bare capsule cannot say that its memory is writable, which it is, so NumPy assumes otherwise."""
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (_ON_CPU, 0))
    array = np.from_dlpack(producer)
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _capsule_device(capsule: Any) -> tuple[int, int]:
    """Reads DLPack's own structures: a tensor begins with its address, and a versioned one has 32 bytes before it."""
    is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for name, offset in ((b"dltensor", 8), (b"dltensor_versioned", 40)):
        if is_named(("PyCapsule_IsValid", ctypes.pythonapi))(capsule, name):
            address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
            kind, index = (ctypes.c_int32 * 2).from_address(address + offset)
            return kind, index
    return _ON_CPU, 0  # it has been used up, which NumPy reports


def _shared_array(producer: Any) -> Any:
    is_capsule = type(producer).__name__ == "PyCapsule"
    if not (is_capsule or hasattr(producer, "__dlpack__")):
        raise TypeError(
            f"from_dlpack takes a capsule or an object with __dlpack__, not a {type(producer).__name__}"
        )
    if is_capsule:
        kind, index = _capsule_device(producer)
    else:
        kind, index = producer.__dlpack_device__() if hasattr(producer, "__dlpack_device__") else (_ON_CPU, 0)
    if kind == _ON_GPU:
        as_place(f"gpu:{index}")
        return machine.current().from_dlpack(producer)
    return _from_capsule(producer) if is_capsule else np.from_dlpack(producer)


def from_dlpack(dlpack: Any, *, device: PlaceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a capsule or of an object with `__dlpack__`.

    Memory that is read-only, not dense or not on `device` is copied, unless `copy=False` makes that an error.
    """
    if isinstance(dlpack, TensorBase):
        shared, usable = view(movement.detach, as_tensor_argument("from_dlpack", dlpack)), True
    else:
        if state.tracer is not None:
            state.tracer.refuse("from_dlpack shares memory with an object outside the graph")
        array = _shared_array(dlpack)
        as_dtype(array.dtype)
        shared, flags = wrap(array), array.flags
        usable = flags.c_contiguous and (machine.holds(array) or (flags.writeable and flags.aligned))
    target = shared.place if device is None else as_place(device)
    if copy is False and not (usable and target is shared.place):
        raise BufferError(
            "from_dlpack: the memory is read-only, not dense or on another device, so copy=False cannot be honoured"
        )
    if target is not shared.place:
        return placed(shared, target)
    return shared if usable and not copy else movement.copy(shared)
