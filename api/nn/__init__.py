"""Layers, and the functions and initialisers that go with them."""

# ruff: noqa: F401, F403
from oarlock.eager.layers import Layer, Parameter

from . import clip, functional, init, initializer, layer, utils
from .clip import *
from .layer import *
from .layer import loss

__all__ = ["BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Layer", "Parameter"]
__all__ += clip.__all__
__all__ += layer.__all__

# The spellings of Paddle 2.0's previews.
BatchNorm1d, BatchNorm2d, BatchNorm3d = BatchNorm1D, BatchNorm2D, BatchNorm3D  # noqa: F405
