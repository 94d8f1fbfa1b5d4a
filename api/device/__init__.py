"""Choosing a device. There is one: the CPU."""

from oarlock.eager import Tensor
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime.devices import CPUPlace, Place

from . import cuda

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "cuda",
    "get_all_custom_device_type",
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


class CUDAPlace(Place):
    """A GPU. Asking for one is an error, because GPUs are not supported."""

    def __init__(self, device_id: int) -> None:
        super().__init__("gpu", device_id)
        as_place(self)


def set_device(device: PlaceLike) -> Place:
    """Chooses where new tensors live. Any device but "cpu" is an error."""
    return as_place(device)


def get_device(input: Tensor | None = None) -> str | int:
    """The name of the current device. Given a tensor, the number of its GPU, which is -1 on the CPU."""
    return "cpu" if input is None else -1


def synchronize(device: PlaceLike = None) -> None:
    """Waits for the work on `device`. On the CPU, every call has finished when it returns."""
    as_place(device)


def is_compiled_with_cuda() -> bool:
    """Whether there is a back end for this kind of hardware or compiler: there is none."""
    return False


is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_ipu = is_compiled_with_cuda
is_compiled_with_cinn = is_compiled_with_distribute = is_compiled_with_cuda


def get_all_custom_device_type() -> list[str]:
    """The kinds of plug-in device, of which there are none."""
    return []


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether there is a plug-in for `device_type`."""
    return device_type in get_all_custom_device_type()
