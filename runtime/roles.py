"""How capture and static mode treat each part of oarlock. Nothing follows from a module's name.

A module or a package states its role as `__role__ = Role.X`. One that states none has its package's role.
"""

from __future__ import annotations

import enum
import functools
import sys


class Role(enum.Enum):
    CONVERTED = enum.auto()  # like the user's code, as layers and optimisers are. This is the default.
    UNCONVERTED = enum.auto()  # capture runs it as it is
    RUNTIME = enum.auto()  # unconverted, and its objects are no part of the user's state
    TENSOR_INTERNALS = enum.auto()  # unconverted, and capture also watches it for the user's patches
    TENSOR_FUNCTIONS = enum.auto()  # the same, and one call of it is one operation of a static program
    PUBLIC_FUNCTIONS = enum.auto()  # the same, and each function without an underscore names its operation
    COMPILER = enum.auto()  # its objects hold none of the user's values, and its errors are not the user's
    CAPTURE = enum.auto()  # the same, and its objects may be handed to unconverted code as they are


FUNCTION_ROLES = frozenset({Role.TENSOR_FUNCTIONS, Role.PUBLIC_FUNCTIONS})
TENSOR_ROLES = FUNCTION_ROLES | {Role.TENSOR_INTERNALS}
UNCONVERTED_ROLES = TENSOR_ROLES | {Role.UNCONVERTED, Role.RUNTIME}
COMPILER_ROLES = frozenset({Role.COMPILER, Role.CAPTURE})


@functools.cache
def is_library(module: object) -> bool:
    """Whether the module of this name is part of oarlock."""
    return isinstance(module, str) and module.partition(".")[0] == "oarlock"


@functools.cache
def role_of(module: str | None) -> Role:
    """The role of the loaded module of this name."""
    if module is None or not is_library(module):
        return Role.CONVERTED
    stated = getattr(sys.modules.get(module), "__dict__", {}).get("__role__")
    return stated or role_of(module.rpartition(".")[0])
