"""Modes and switches, under the paths that Paddle code imports them from."""

from oarlock.device import CPUPlace, CUDAPlace
from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.functions.creation import get_default_dtype, seed, set_default_dtype
from oarlock.eager.layers import ParamAttr

from . import core, random
from .flags import get_flags, set_flags
from .modes import disable_static, in_dygraph_mode, in_dynamic_mode, use_pir_api

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "core",
    "disable_static",
    "get_default_dtype",
    "get_flags",
    "grad",
    "in_dygraph_mode",
    "in_dynamic_mode",
    "no_grad",
    "random",
    "seed",
    "set_default_dtype",
    "set_flags",
    "use_pir_api",
]
