"""Static programs: graphs that are built op by op, and run by an `Executor`."""

from oarlock.eager.layers import create_parameter
from oarlock.jit.options import BuildStrategy, InputSpec
from oarlock.jit.static.scope import Scope, global_scope, scope_guard
from oarlock.jit.static.values import Value as Variable
from oarlock.metric import accuracy

from . import amp, input, nn  # noqa: F401
from .backward import append_backward, gradients
from .defaults import default_main_program, default_startup_program, program_guard
from .executor import CompiledProgram, Executor
from .host import Print, py_func
from .io import load, load_inference_model, save, save_inference_model
from .places import cpu_places, device_guard, name_scope
from .program import Program
from .variables import create_global_var, data

__all__ = [
    "BuildStrategy",
    "CompiledProgram",
    "Executor",
    "InputSpec",
    "Print",
    "Program",
    "Scope",
    "Variable",
    "accuracy",
    "amp",
    "append_backward",
    "cpu_places",
    "create_global_var",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "global_scope",
    "gradients",
    "load",
    "load_inference_model",
    "name_scope",
    "nn",
    "program_guard",
    "py_func",
    "save",
    "save_inference_model",
    "scope_guard",
]
