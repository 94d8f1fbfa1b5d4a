"""oarlock: eager tensors with PaddlePaddle's API, and a JIT that gives the same answers bit for bit."""

# ruff: noqa: F401, F403, F405, I001
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

# First, so that `fork` waits for imports last: a thread that holds the compiler's locks may need one.
from oarlock.runtime.importing import load as _load
from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.eager.core.base import ShapeList as Size
from oarlock.eager.core import fusing as _fusing
from oarlock.eager.functions import creation as _creation, linalg as _linalg
from oarlock.eager.functions import math as _math, structure as _structure
from oarlock.eager.functions.creation import *
from oarlock.eager.functions.linalg import *
from oarlock.eager.functions.math import *
from oarlock.eager.functions.printing import set_printoptions
from oarlock.eager.functions.structure import *
from oarlock.eager.layers import ParamAttr, create_parameter
from oarlock.runtime.devices import CPUPlace, CUDAPlace
from oarlock.runtime.dtypes import DType as dtype
from oarlock.runtime.dtypes import bool_ as bool
from oarlock.runtime.dtypes import bfloat16, complex64, complex128, float16, float32, float64
from oarlock.runtime.dtypes import int8, int16, int32, int64, uint8
from oarlock.runtime.mpi.faults import watch as _watch_for_faults

from .device import get_cudnn_version, get_device, set_device
from .device import is_compiled_with_cinn, is_compiled_with_cuda, is_compiled_with_custom_device
from .device import is_compiled_with_distribute, is_compiled_with_rocm, is_compiled_with_xpu
from .framework import disable_static, enable_static, get_flags, in_dynamic_mode, set_flags
from .framework.flags import disable_signal_handler
from .framework.random import get_cuda_rng_state, set_cuda_rng_state

__version__ = "0.2.0"

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64  # as in Paddle, a star import leaves these out
newaxis = None

_watch_for_faults()  # a rank may fail before it connects to the others
_fusing.compiler.take = lambda *composite: _load("oarlock.jit.calling.composites").Composite(*composite).run

# Any subpackage is imported when it is first used, and so are these names, from the modules given.
_LAZY_NAMES: dict[str, str] = {
    "DataParallel": "oarlock.distributed",
    "Model": "oarlock.hapi",
    "flops": "oarlock.hapi",
    "summary": "oarlock.hapi",
    "load": "oarlock.jit.formats.checkpoints",
    "save": "oarlock.jit.formats.checkpoints",
    **dict.fromkeys(
        "autocast get_autocast_cpu_dtype get_autocast_dtype get_autocast_gpu_dtype is_autocast_enabled".split(),
        "oarlock.amp",
    ),
    **dict.fromkeys(
        "adaptive_avg_pool1d conv1d conv2d conv3d group_norm layer_norm".split(), "oarlock.nn.functional"
    ),
}

__all__ = [
    "CPUPlace", "CUDAPlace", "DataParallel", "Model", "ParamAttr", "Size", "Tensor", "adaptive_avg_pool1d",
    "autocast", "bfloat16", "bool", "cdouble", "cfloat", "complex128", "complex64", "conv1d", "conv2d",
    "conv3d", "create_parameter", "disable_signal_handler", "disable_static", "double", "dtype", "e",
    "enable_grad", "enable_static", "float", "float16", "float32", "float64", "flops",
    "get_autocast_cpu_dtype", "get_autocast_dtype", "get_autocast_gpu_dtype", "get_cuda_rng_state",
    "get_cudnn_version", "get_device", "get_flags", "grad", "group_norm", "half", "in_dynamic_mode", "inf",
    "int16", "int32", "int64", "int8", "is_autocast_enabled", "is_compiled_with_cinn",
    "is_compiled_with_cuda", "is_compiled_with_custom_device", "is_compiled_with_distribute",
    "is_compiled_with_rocm", "is_compiled_with_xpu", "is_grad_enabled", "layer_norm", "load", "nan",
    "newaxis", "no_grad", "pi", "save", "set_cuda_rng_state", "set_device", "set_flags", "set_grad_enabled",
    "set_printoptions", "summary", "uint8",
]  # fmt: skip
__all__ += _creation.__all__
__all__ += _linalg.__all__
__all__ += _math.__all__
__all__ += _structure.__all__

# Star imports hide builtins such as `sum` and `bool` in this module, so code here must not rely on them.
if _TYPE_CHECKING:
    from . import func, inference
    from . import amp, autograd, base, callbacks, compat, distributed, distribution, fft, fluid, hapi
    from . import geometric, incubate, io, jit, linalg, metric, nn, onnx, optimizer, pir, pir_utils, profiler
    from . import regularizer, signal, static, tensor, testing, utils, version, vision
    from .amp import (
        autocast,
        get_autocast_cpu_dtype,
        get_autocast_dtype,
        get_autocast_gpu_dtype,
        is_autocast_enabled,
    )
    from .distributed import DataParallel
    from .nn.functional import adaptive_avg_pool1d, conv1d, conv2d, conv3d, group_norm, layer_norm
    from .hapi import Model, flops, summary
    from oarlock.jit.formats.checkpoints import load, save
else:

    def __getattr__(name: str) -> _Any:
        if name in _LAZY_NAMES:
            value = globals()[name] = getattr(_load(_LAZY_NAMES[name]), name)
            return value
        if name.isidentifier() and not name.startswith("__") and name in _submodules():
            return _load(f"oarlock.{name}")
        if name == "paddle":  # Paddle imports itself, and code in the wild relies on that
            return _load("sys").modules.get("paddle") or _load("oarlock")
        raise AttributeError(f"module 'oarlock' has no attribute {name!r}: oarlock lacks this Paddle name")


def _submodules() -> list[str]:
    return ["jit", *(module.name for module in _load("pkgutil").iter_modules(__path__))]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES, *_submodules()} - {"__main__"})
