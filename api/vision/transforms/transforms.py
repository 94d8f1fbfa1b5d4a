"""The classes, under the name of the module that holds them in Paddle."""

# ruff: noqa: F403
from . import *
from . import __all__ as _names

__all__ = [name for name in _names if name[0].isupper()]
