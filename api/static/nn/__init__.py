"""Control flow and layers, as functions that append to a static program."""

# ruff: noqa: F403, F405
from ..host import py_func
from . import common, control_flow
from .common import *
from .control_flow import case, cond, switch_case, while_loop

__all__ = [*common.__all__, "case", "cond", "control_flow", "py_func", "switch_case", "while_loop"]
