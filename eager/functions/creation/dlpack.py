"""Sharing memory with other array libraries. The tape cannot see the writes that they make to it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oarlock.runtime import capsules
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import bfloat16
from oarlock.runtime.ops import movement

from ...core.arrays import array_in
from ...core.base import TensorBase
from ...core.dispatch import wrap
from ...core.gaps import EVERYWHERE
from ...core.mode import state
from ...core.origin import warn_user
from ...core.placement import placed
from ...core.tape import Storage
from ...core.views import shareable, view
from .arguments import PlaceLike, as_place, as_tensor_argument

if TYPE_CHECKING:
    from ...tensor import Tensor


# The storages that have been exported or imported. Unlike any others, two of these may be the same memory.
exchanged: weakref.WeakSet[Storage] = weakref.WeakSet()


def exchanges_overlap(written: Sequence[Tensor], everything: Sequence[Tensor]) -> bool:
    """Whether a write to one of `written` may reach another of `everything` by way of another library."""
    return bool(exchanged) and any(
        y is not x and y.place is x.place and machine.may_share_memory(array_in(x), array_in(y))
        for x in written
        if x._storage in exchanged
        for y in everything
        if y._storage in exchanged
    )


def _exchange(x: Tensor) -> Tensor:
    storage = shareable(x)._storage
    assert storage is not None
    exchanged.add(storage)
    return x


def device_code(place: Place) -> tuple[int, int]:
    return capsules.ON_GPU if place.is_gpu_place() else capsules.ON_CPU, place.index


def _shared_memory(x: Tensor) -> Any:
    x._memory("sharing memory with another library")
    return _exchange(placed(x, x.place))._data


def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    """Raises `AttributeError` where there is none, since other libraries ask with `hasattr`."""
    if not x.place.is_gpu_place():
        raise AttributeError("Only a tensor on a GPU has __cuda_array_interface__")
    if x.dtype is bfloat16:
        raise AttributeError("__cuda_array_interface__ has no type for bfloat16. Use DLPack, which has.")
    return _shared_memory(x).__cuda_array_interface__


def export(x: Tensor, copy: bool | None = None, **options: Any) -> Any:
    """No capsule has a negative stride: given one, PyTorch aborts the process."""
    array = _shared_memory(x)
    reversed_axes = [axis for axis, stride in enumerate(array.strides) if stride < 0]
    if not copy and array.size and any(array.shape[axis] > 1 for axis in reversed_axes):
        problem = "A view with a negative step cannot share its memory through DLPack"
        if copy is not None:
            raise BufferError(f"{problem}, so copy=False cannot be honoured")
        warn_user(f"{problem}, so it is copied. Export its contiguous(), or pass copy=True.")
        copy = True
    if copy:
        capsule = capsules.to_capsule(array_in(movement.copy(wrap(array))), **options)
        capsules.header(capsule).flags |= capsules.IS_COPIED
        return capsule
    if reversed_axes:  # they are too short to have an order
        array = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    return capsules.to_capsule(array, copy=copy, **options)


def to_dlpack(x: Tensor) -> Any:
    """A DLPack capsule that shares the memory of `x`. A view with a negative step is copied, with a warning."""
    return export(as_tensor_argument("to_dlpack", x))


def _gpu_for(kind: int, index: int) -> machine.Gpu | None:
    """The GPU that has memory of this kind, ready for work, or None for the host."""
    if kind in (capsules.ON_CPU, capsules.PINNED):
        return None
    if kind not in (capsules.ON_GPU, capsules.MANAGED):
        raise BufferError(f"The memory is on a device of DLPack's kind {kind}: not the CPU or an NVIDIA GPU")
    as_place(f"gpu:{index}" if kind == capsules.ON_GPU else "gpu")  # managed memory need not give its GPU
    machine.current().enter()
    return machine.current()


def _request(producer: Any, copy: bool | None) -> Any:
    """Asks for a capsule whose memory is ready for the work that oarlock queues from now on."""
    if hasattr(producer, "resolve_neg") and producer.is_neg():  # PyTorch would export it with the wrong sign
        raise BufferError(
            "The tensor is a negated view, which DLPack cannot describe. Pass its resolve_neg()."
        )
    gpu = _gpu_for(*producer.__dlpack_device__()) if hasattr(producer, "__dlpack_device__") else None
    options = {} if gpu is None else {"stream": gpu.stream().ptr or 1}  # DLPack calls the default stream 1
    try:
        return producer.__dlpack__(max_version=capsules.VERSION, copy=copy, **options)
    except TypeError:  # from before DLPack 1.0
        return producer.__dlpack__(**options)


def _is_capsule(item: Any) -> bool:
    return type(item).__name__ == "PyCapsule"


def _overlaps_itself(array: Any) -> bool:
    """Whether two elements may have one address, as in a broadcast."""
    extent = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape)):
        if size > 1 and stride < extent:
            return array.size > 0
        extent += stride * (size - 1)
    return False


def borrow(name: str, source: Any, copy: bool | None = None) -> tuple[Tensor, str | None]:
    """A tensor over the memory of a capsule or its producer, and why it may only be read, if that is so."""
    if state.tracer is not None:
        state.tracer.refuse(f"{name} reads the memory of an object outside the graph")
    capsule = source if _is_capsule(source) else _request(source, copy)
    header = capsules.header(capsule)
    is_read_only = header.flags & capsules.READ_ONLY
    capsules.dtype_of(capsule)  # CuPy would take dtypes that no tensor has
    gpu = _gpu_for(header.tensor.device_kind, header.tensor.device_index)
    array = capsules.to_numpy(capsule) if gpu is None else gpu.from_dlpack(capsule)
    if array.size and machine.address_of(array) % array.dtype.alignment:
        if gpu is not None:
            raise BufferError(f"{name}: the GPU's memory is not aligned for {array.dtype}")
        return wrap(array.copy()), "is not aligned"
    borrowed = wrap(array)
    borrowed._gaps = 0 if array.flags.c_contiguous else EVERYWHERE
    if is_read_only:
        return borrowed, "is read-only"
    return borrowed, "has elements that overlap" if _overlaps_itself(array) else None


def from_dlpack(dlpack: Any, *, device: PlaceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a capsule or of an object with `__dlpack__`, with the same strides.

    Memory that is read-only, not aligned, broadcast or not on `device` is copied, unless `copy=False` makes that
    an error.
    """
    target = None if device is None else as_place(device)
    if isinstance(dlpack, TensorBase):
        shared, obstacle = view(movement.detach, as_tensor_argument("from_dlpack", dlpack)), None
    elif _is_capsule(dlpack) or hasattr(dlpack, "__dlpack__"):
        shared, obstacle = borrow("from_dlpack", dlpack, False if copy is False else None)
        _exchange(shared)
    else:
        raise TypeError(
            f"from_dlpack takes a capsule or an object with __dlpack__, not a {type(dlpack).__name__}"
        )
    target = target or shared.place
    if copy is False and (obstacle or target is not shared.place):
        reason = obstacle or "is on another device"
        raise BufferError(f"from_dlpack: the memory {reason}, so copy=False cannot be honoured")
    if target is not shared.place:
        return placed(shared, target)
    return movement.copy(shared) if copy or obstacle else shared
