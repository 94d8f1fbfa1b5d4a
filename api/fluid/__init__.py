"""`paddle.fluid`, the spelling of Paddle 1 and 2: a thin adapter over the rest of the library."""

import sys

from oarlock import regularizer
from oarlock.base import (
    CPUPlace,
    CUDAPlace,
    ParamAttr,
    backward,
    core,
    executor,
    framework,
    get_flags,
    in_dygraph_mode,
    is_compiled_with_cuda,
    param_attr,
    set_flags,
    unique_name,
    wrapped_decorator,
)
from oarlock.base.data_feeder import DataFeeder
from oarlock.framework import disable_static as enable_dygraph
from oarlock.framework import enable_static as disable_dygraph
from oarlock.static import (
    BuildStrategy,
    CompiledProgram,
    Executor,
    Program,
    Scope,
    Variable,
    cpu_places,
    data,
    default_main_program,
    default_startup_program,
    global_scope,
    gradients,
    name_scope,
    program_guard,
    scope_guard,
)
from oarlock.static.nn import embedding

from . import dygraph, initializer, layers, optimizer
from .dygraph import Layer

_SHARED = "backward core executor framework param_attr regularizer unique_name wrapped_decorator".split()

__all__ = [
    "BuildStrategy", "CPUPlace", "CUDAPlace", "CompiledProgram", "DataFeeder", "Executor", "Layer",
    "ParamAttr", "Program", "Scope", "Variable", "backward", "core", "cpu_places", "data",
    "default_main_program", "default_startup_program", "disable_dygraph", "dygraph", "embedding",
    "enable_dygraph", "executor", "framework", "get_flags", "global_scope", "gradients", "in_dygraph_mode",
    "initializer", "is_compiled_with_cuda", "layers", "name_scope", "optimizer", "param_attr",
    "program_guard", "regularizer", "scope_guard", "set_flags", "unique_name", "wrapped_decorator",
]  # fmt: skip

# `from paddle.fluid.core import ...` has to find the same modules.
sys.modules.update({f"{__name__}.{name}": globals()[name] for name in _SHARED})
