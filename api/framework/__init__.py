"""Modes and switches, under the paths that Paddle code imports them from."""

import contextlib

from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.functions.creation import get_default_dtype, seed, set_default_dtype
from oarlock.eager.layers import ParamAttr
from oarlock.runtime.devices import CPUPlace, CUDAPlace
from oarlock.runtime.importing import lazy_names

from . import core, random
from .flags import get_flags, set_flags
from .modes import (
    disable_static,
    enable_static,
    in_dygraph_mode,
    in_dynamic_mode,
    in_dynamic_or_pir_mode,
    in_pir_mode,
    use_pir_api,
)

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "core",
    "disable_static",
    "enable_static",
    "get_default_dtype",
    "get_flags",
    "grad",
    "in_dygraph_mode",
    "in_dynamic_mode",
    "in_dynamic_or_pir_mode",
    "in_pir_mode",
    "no_grad",
    "random",
    "seed",
    "set_default_dtype",
    "set_flags",
    "use_pir_api",
]

__getattr__ = lazy_names(
    __name__,
    {
        "oarlock.static": "Program Variable default_main_program default_startup_program name_scope program_guard",
        "oarlock.static.program": "Block",
        "oarlock.base.backward": "grad_var_name",
        "oarlock.eager.layers.parameter": "EagerParamBase Parameter",
        "oarlock.jit.formats.checkpoints": "load save",
    },
    submodules="io",
)

# These silence Paddle's warning that its graphs treat views otherwise than eager mode does. Ours do not.
_no_check_dy2st_diff = _stride_in_no_check_dy2st_diff = contextlib.nullcontext
