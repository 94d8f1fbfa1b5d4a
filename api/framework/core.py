"""The parts of Paddle's native module that its users call."""

# ruff: noqa: F822
import types
from typing import Any

from oarlock.device import (
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from oarlock.eager import Tensor
from oarlock.runtime import dtypes
from oarlock.runtime.devices import CPUPlace, CUDAPlace, Place
from oarlock.runtime.importing import lazy_names

__all__ = [
    "CPUPlace", "CUDAPlace", "DataType", "DenseTensor", "Place", "Scope", "VarDesc", "call_vjp",
    "get_grad_op_desc", "grad_var_suffix", "has_vjp", "is_bfloat16_supported", "is_compiled_with_cuda",
    "is_compiled_with_custom_device", "is_compiled_with_rocm", "is_compiled_with_xpu", "is_float16_supported",
    "op_support_gpu", "set_prim_eager_enabled",
]  # fmt: skip

__getattr__ = lazy_names(
    __name__,
    {
        "oarlock.static.backward": "call_vjp has_vjp",
        "oarlock.jit.static.scope": "DenseTensor Scope",
        "oarlock.fluid.descriptions": "get_grad_op_desc",
        "oarlock.static.prim": """_is_all_prim_enabled _is_bwd_prim_enabled _is_fwd_prim_enabled
            _set_prim_all_enabled _set_prim_backward_enabled _set_prim_forward_enabled""",
    },
)

eager = types.SimpleNamespace(Tensor=Tensor)


class _Dtypes(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, dtypes.DType)


class DataType(metaclass=_Dtypes):
    """The dtypes, by the names of Paddle's enumeration."""

    BOOL, UINT8, INT8, INT16 = dtypes.bool_, dtypes.uint8, dtypes.int8, dtypes.int16
    INT32, INT64, COMPLEX64, COMPLEX128 = dtypes.int32, dtypes.int64, dtypes.complex64, dtypes.complex128
    FLOAT16, BFLOAT16, FLOAT32, FLOAT64 = dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64


class VarDesc:
    class VarType(DataType):
        """The dtypes by their older names, and the one kind of variable that there is."""

        FP16, BF16, FP32, FP64 = dtypes.float16, dtypes.bfloat16, dtypes.float32, dtypes.float64
        DENSE_TENSOR = LOD_TENSOR = Tensor.type


def grad_var_suffix() -> str:
    return "@GRAD"


def op_support_gpu(op_type: str) -> bool:
    """Whether an op can run on a GPU. Every op can, if there is one."""
    return is_compiled_with_cuda()


def is_float16_supported(place: Place) -> bool:
    """Whether `place` is a GPU. As in Paddle, the question is not about the CPU, which takes halves too."""
    return place.is_gpu_place()


is_bfloat16_supported = is_float16_supported


def set_prim_eager_enabled(value: bool, print_flag: bool = False) -> None:
    """Paddle needs this for gradients of higher order. Here they work with either value, and are the same."""
    if not isinstance(value, bool):
        raise TypeError(f"set_prim_eager_enabled takes True or False, not {value!r}")
    if print_flag:
        print("eager prim enabled:", value)
