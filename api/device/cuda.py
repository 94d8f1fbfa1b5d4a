"""Questions about GPUs."""

from oarlock.eager.core import placement
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime.cuda import machine

__all__ = ["device_count", "synchronize"]


def device_count() -> int:
    """The number of GPUs that CUDA sees; 0 without CuPy or a driver."""
    return machine.device_count()


def synchronize(device: PlaceLike | int = None) -> None:
    """Waits for all the work on a GPU, by default the one in use."""
    place = as_place("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)
    if not place.is_gpu_place():
        raise ValueError(f"cuda.synchronize takes a GPU, not {device!r}")
    placement.synchronize(place)
