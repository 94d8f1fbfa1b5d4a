"""What a tensor holds: an array, or a graph value while a tracer is at work."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place, gpu
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.types import TensorType

if TYPE_CHECKING:
    from .base import TensorBase

# NumPy's array or CuPy's. CuPy is optional and has the same interface, so NumPy's class stands for both.
Array = np.ndarray


def device_of(data: Array | Value) -> Place:
    if isinstance(data, Value):
        return data.tensor_type.device
    return gpu(machine.current().index) if machine.holds(data) else CPU


def array_in(x: TensorBase) -> Array:
    """What a real tensor holds."""
    if isinstance(x._data, Value):
        raise escaped()
    return x._data


def value_in(x: TensorBase) -> Value:
    """What a tensor made by a tracer holds."""
    assert isinstance(x._data, Value)
    return x._data


def type_of(array: Array) -> TensorType:
    return TensorType(array.shape, FROM_NUMPY[array.dtype])


def escaped() -> RuntimeError:
    """The error for a graph value that turns up where an array is needed."""
    return RuntimeError(
        "This tensor was made while a function was being captured and has no values. It was stored by code that "
        "capture does not follow, such as a function marked not_to_static in a model that is exported."
    )
