"""DLPack's capsules, to and from arrays.

NumPy and CuPy make and own them. This file adds what those leave out: bfloat16 on the CPU, the read-only flag, and
copies. For that it reads the C structures in place, which are valid only while the capsule or its array lives.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from .devices import Array
from .dtypes import FROM_NUMPY, DType, as_dtype, bfloat16

# DLPack's codes for kinds of device, for kinds of number, and for flags.
ON_CPU, ON_GPU, PINNED, MANAGED = 1, 2, 3, 13
_UNSIGNED, _BFLOAT = 1, 4
_NUMBERS = {0: "int", _UNSIGNED: "uint", 2: "float", _BFLOAT: "bfloat", 5: "complex", 6: "bool"}
READ_ONLY, IS_COPIED = 1, 2
VERSION = (1, 0)


class _DLTensor(ctypes.Structure):
    """The first fields of a `DLTensor`, with which an unversioned capsule begins."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_kind", ctypes.c_int32),
        ("device_index", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("number_kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
    ]


class Header(ctypes.Structure):
    """The first fields of a `DLManagedTensorVersioned`."""

    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    ]


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def header(capsule: object) -> Header | SimpleNamespace:
    """The `tensor` and the `flags` of an unused capsule. An unversioned one has no flags, and is writable."""
    if _is_named(capsule, b"dltensor"):
        return SimpleNamespace(tensor=_DLTensor.from_address(_address(capsule, b"dltensor")), flags=0)
    if not _is_named(capsule, b"dltensor_versioned"):
        raise ValueError("The capsule is not one of DLPack, or it has been used: each can be used only once")
    found = Header.from_address(_address(capsule, b"dltensor_versioned"))
    if found.major > VERSION[0]:
        raise BufferError(f"The capsule is of DLPack {found.major}, but oarlock reads version {VERSION[0]}")
    return found


def dtype_of(capsule: object) -> DType:
    tensor = header(capsule).tensor
    number = _NUMBERS.get(tensor.number_kind, f"DLPack's type {tensor.number_kind} of ")
    name = f"{number}{tensor.bits}" if tensor.lanes == 1 else f"{number}{tensor.bits}x{tensor.lanes}"
    return as_dtype("bool" if name == "bool8" else name)


def to_capsule(array: Array, **options: Any) -> object:
    """`array.__dlpack__(**options)`, for any dtype that a tensor has."""
    if not isinstance(array, np.ndarray) or FROM_NUMPY[array.dtype] is not bfloat16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    header(capsule).tensor.number_kind = _BFLOAT
    return capsule


def to_numpy(capsule: object) -> np.ndarray:
    """Uses up a capsule of the host's memory. The array is writable, whatever the capsule's flags say."""
    tensor, dtype = header(capsule).tensor, dtype_of(capsule)
    number_kind = tensor.number_kind
    if dtype is bfloat16:
        tensor.number_kind = _UNSIGNED
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (ON_CPU, 0))
    try:
        array = np.from_dlpack(producer)
    finally:
        tensor.number_kind = number_kind  # the structure is the producer's
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)).view(dtype.numpy)
