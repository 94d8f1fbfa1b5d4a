"""Layers, and the functions and initialisers that go with them."""

# ruff: noqa: F401, F403
from typing import TYPE_CHECKING

from oarlock.eager.layers import Layer, Parameter

from . import functional, initializer, utils
from .clip import *
from .layer import *
from .layer import loss

if not TYPE_CHECKING:  # a type checker would read a computed list as an empty one
    __all__ = sorted(name for name, value in globals().items() if name[0] != "_" and callable(value))

# The spellings of Paddle 2.0's previews.
BatchNorm1d, BatchNorm2d, BatchNorm3d = BatchNorm1D, BatchNorm2D, BatchNorm3D  # noqa: F405
