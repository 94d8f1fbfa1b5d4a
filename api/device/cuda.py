"""Questions about GPUs."""

from oarlock.eager.core import placement
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime import gpu_libraries
from oarlock.runtime.cuda import machine

__all__ = ["device_count", "empty_cache", "synchronize"]


def device_count() -> int:
    """The number of GPUs that CUDA sees; 0 without CuPy or a driver."""
    return gpu_libraries.device_count()


def empty_cache() -> None:
    """Gives the GPU back the memory that no tensor is using, and that captured functions work in."""
    if (gpu := machine.started()) is not None:
        gpu.empty_cache()


def synchronize(device: PlaceLike | int = None) -> None:
    """Waits for all the work on a GPU, by default the one in use."""
    place = as_place("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)
    if not place.is_gpu_place():
        raise ValueError(f"cuda.synchronize takes a GPU, not {device!r}")
    placement.synchronize(place)
