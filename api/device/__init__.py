"""Choosing a device: the CPU, or an NVIDIA GPU."""

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime.devices import Place

from . import cuda

__all__ = [
    "cuda",
    "get_all_custom_device_type",
    "get_cudnn_version",
    "get_device",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "synchronize",
]


def set_device(device: PlaceLike) -> Place:
    """Chooses where new tensors live: "cpu", "gpu" or "gpu:N". If a GPU cannot be used, the error says why."""
    place = as_place(device)
    placement.set_default(place)
    return place


def get_device(input: Tensor | None = None) -> str | int:
    """The name of the current device. Given a tensor, the number of its GPU, which is -1 on the CPU."""
    if input is None:
        return placement.default().name
    return input.get_device()


def get_cudnn_version() -> None:
    """None, as cuDNN is not used."""


def synchronize(device: PlaceLike = None) -> None:
    """Waits for the work on `device`, by default on the GPU if one is in use. The CPU's is always finished."""
    placement.synchronize(None if device is None else as_place(device))


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used: CuPy is installed, and finds one."""
    return cuda.device_count() > 0


def is_compiled_with_rocm() -> bool:
    """Whether there is a back end for this kind of hardware or compiler: there is none."""
    return False


is_compiled_with_xpu = is_compiled_with_ipu = is_compiled_with_rocm
is_compiled_with_cinn = is_compiled_with_distribute = is_compiled_with_rocm


def get_all_custom_device_type() -> list[str]:
    """The kinds of plug-in device, of which there are none."""
    return []


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether there is a plug-in for `device_type`."""
    return device_type in get_all_custom_device_type()
