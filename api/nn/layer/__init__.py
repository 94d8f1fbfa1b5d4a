"""The layers, a module for each family."""

# ruff: noqa: F403
from .container import *
from .conv import *
from .dropouts import *
from .linear import *
from .norm import *
from .pooling import *

__all__ = sorted(name for name, value in globals().items() if name[0] != "_" and callable(value))
