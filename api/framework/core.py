"""The parts of Paddle's native module that its users call."""

from oarlock.device import (
    CPUPlace,
    CUDAPlace,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.runtime.devices import Place

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "Place",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "op_support_gpu",
    "set_prim_eager_enabled",
]


def op_support_gpu(op_type: str) -> bool:
    """Whether an op can run on a GPU. None can."""
    return is_compiled_with_cuda()


def set_prim_eager_enabled(value: bool, print_flag: bool = False) -> None:
    """Paddle needs this for gradients of higher order. Here they work with either value, and are the same."""
    if not isinstance(value, bool):
        raise TypeError(f"set_prim_eager_enabled takes True or False, not {value!r}")
    if print_flag:
        print("eager prim enabled:", value)
