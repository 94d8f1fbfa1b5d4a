"""The handles through which a predictor's inputs are set and its outputs read."""

from __future__ import annotations

import enum
from collections.abc import Sequence

import numpy as np

from oarlock import eager
from oarlock.eager.core import placement
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import eagerly
from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DType, as_dtype


class DataType(enum.IntEnum):
    """The dtypes that Paddle's handles have."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    """The kinds of device that Paddle has."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """The size of one element."""
    return as_dtype(DataType(dtype).name.lower()).itemsize


class Tensor:
    """An input or an output of one predictor. It keeps its value until it is set again, or the next run."""

    def __init__(self, name: str, shape: Sequence[int], dtype: DType, device: Place) -> None:
        self._name, self._shape, self._dtype, self._device = name, list(shape), dtype, device
        self._value: eager.Tensor | None = None

    def reshape(self, shape: Sequence[int]) -> None:
        """Announces the shape of the next value, and drops a present one of another shape."""
        self._shape = [int(size) for size in shape]
        if self._value is not None and self._value.shape != self._shape:
            self._value = None

    def copy_from_cpu(self, data: np.ndarray) -> None:
        """Takes a copy of an array, in the array's own shape and dtype."""
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, not a {type(data).__name__}")
        copy = np.array(data, as_dtype(data.dtype.newbyteorder("=")).numpy, order="C")
        with eagerly():
            self._value = placement.placed(wrap(copy), self._device)

    def share_external_data(self, data: eager.Tensor) -> None:
        """Uses the tensor itself, so a run sees later writes to it."""
        if not isinstance(data, eager.Tensor):
            raise TypeError(f"share_external_data takes a Tensor, not a {type(data).__name__}")
        self._value = data

    def copy_to_cpu(self) -> np.ndarray:
        """A copy of the value."""
        with eagerly():
            return self._held().numpy()

    def _held(self) -> eager.Tensor:
        if self._value is None:
            raise RuntimeError(
                f"{self._name!r} has no value yet: an input gets one from copy_from_cpu, and an output from run"
            )
        return self._value

    def shape(self) -> list[int]:
        """That of the value. Before there is one, an open size is -1."""
        return list(self._shape if self._value is None else self._value.shape)

    def type(self) -> DataType:
        label = (self._dtype if self._value is None else self._value.dtype).label
        if label.upper() not in DataType.__members__:
            raise TypeError(f"{self._name!r} is {label}, for which Paddle has no DataType")
        return DataType[label.upper()]

    def lod(self) -> list[list[int]]:
        """Empty, since no tensor here has levels of detail."""
        return []

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Takes only an empty list."""
        if lod:
            raise NotImplementedError(
                "set_lod: oarlock has no LoD tensors; pad the sequences, and pass their lengths"
            )
