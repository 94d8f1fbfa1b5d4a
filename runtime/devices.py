"""Where a tensor lives. Inside oarlock there is one `Place` object for each device, so they compare by identity."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from . import gpu_libraries

# An array on either device. CuPy's has the interface of NumPy's, so it is annotated as that.
Array: TypeAlias = np.ndarray


@dataclass(frozen=True, repr=False, eq=False)
class Place:
    """A device. `kind` is "cpu" or "gpu"."""

    kind: str
    index: int = 0

    @property
    def name(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.kind}:{self.index}"

    def is_cpu_place(self) -> bool:
        return self.kind == "cpu"

    def is_gpu_place(self) -> bool:
        return self.kind == "gpu"

    def gpu_device_id(self) -> int:
        return self.index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and (self.kind, self.index) == (other.kind, other.index)

    def __hash__(self) -> int:
        return hash((self.kind, self.index))

    def __repr__(self) -> str:
        return f"Place({self.name})"


class CPUPlace(Place):
    """The host's memory and cores."""

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """An NVIDIA GPU. Where there is none of this number, the error says what is missing."""

    def __init__(self, device_id: int) -> None:
        super().__init__("gpu", device_id)
        gpu_libraries.require(device_id)


CPU = CPUPlace()


@functools.cache
def gpu(index: int) -> Place:
    return CUDAPlace(index)


def named(name: str) -> Place:
    """The place whose `name` this is."""
    return CPU if name == "cpu" else gpu(int(name.removeprefix("gpu:")))


def mixed_devices(op: str, operands: Sequence[tuple[object, Place]]) -> ValueError:
    """The error for an op whose operands, given by type and device, are not all on one device."""
    found = " and ".join(f"{kind} on {device.name}" for kind, device in operands)
    return ValueError(
        f"{op}: the operands are on different devices: {found}. Move one with .to(), .cuda() or .cpu()."
    )
