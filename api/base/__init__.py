"""Older paths to names that Paddle code still imports from `paddle.base`."""

import sys

from oarlock import framework
from oarlock.framework import CPUPlace, CUDAPlace, ParamAttr, core, get_flags, in_dygraph_mode, set_flags
from oarlock.runtime.importing import lazy_names
from oarlock.utils import unique_name

from . import dygraph, param_attr, wrapped_decorator

__all__ = [
    "BuildStrategy", "CPUPlace", "CUDAPlace", "CompiledProgram", "DataFeeder", "Executor", "ParamAttr",
    "Program", "Scope", "Variable", "core", "cpu_places", "default_main_program", "default_startup_program",
    "device_guard", "dygraph", "framework", "get_flags", "global_scope", "gradients", "in_dygraph_mode",
    "is_compiled_with_cuda", "name_scope", "param_attr", "program_guard", "scope_guard", "set_flags",
    "unique_name", "wrapped_decorator",
]  # fmt: skip

__getattr__ = lazy_names(
    __name__,
    {
        "oarlock.static": """BuildStrategy CompiledProgram Executor Program Scope Variable cpu_places
            default_main_program default_startup_program device_guard global_scope gradients name_scope
            program_guard scope_guard""",
        "oarlock.base.data_feeder": "DataFeeder",
    },
    submodules="backward data_feeder executor libpaddle",
)

is_compiled_with_cuda = core.is_compiled_with_cuda

# `from paddle.base.core import ...` has to find the same modules.
sys.modules.update({f"{__name__}.{name}": globals()[name] for name in ("core", "framework", "unique_name")})
