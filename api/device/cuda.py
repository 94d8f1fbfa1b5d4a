"""Questions about GPUs."""

from oarlock.eager.core import placement
from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.runtime import gpu_libraries
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import Place

__all__ = [
    "device_count",
    "empty_cache",
    "get_device_capability",
    "max_memory_allocated",
    "max_memory_reserved",
    "synchronize",
]


def device_count() -> int:
    """The number of GPUs that CUDA sees; 0 without CuPy or a driver."""
    return gpu_libraries.device_count()


def empty_cache() -> None:
    """Gives the GPU back the memory that no tensor is using, and that captured functions work in."""
    if (gpu := machine.started()) is not None:
        gpu.empty_cache()


def _gpu_place(name: str, device: PlaceLike | int) -> Place:
    place = as_place("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)
    if not place.is_gpu_place():
        raise ValueError(f"cuda.{name} takes a GPU, not {device!r}")
    return place


def synchronize(device: PlaceLike | int = None) -> None:
    """Waits for all the work on a GPU, by default the one in use."""
    placement.synchronize(_gpu_place("synchronize", device))


def get_device_capability(device: PlaceLike | int = None) -> tuple[int, int]:
    """The major and minor numbers of a GPU's compute capability."""
    index = _gpu_place("get_device_capability", device).index
    return divmod(int(gpu_libraries.require(index).cuda.Device(index).compute_capability), 10)


def max_memory_reserved(device: PlaceLike | int = None) -> int:
    """The most bytes that this process's pool has held on a GPU."""
    index, gpu = _gpu_place("max_memory_reserved", device).index, machine.started()
    return gpu.most_reserved() if gpu is not None and gpu.index == index else 0


def max_memory_allocated(device: PlaceLike | int = None) -> int:
    """An upper bound on the bytes that tensors have taken at once: the pool records only what it has held."""
    return max_memory_reserved(device)
