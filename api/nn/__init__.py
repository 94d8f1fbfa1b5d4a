"""Layers, and the functions and initialisers that go with them."""

# ruff: noqa: F401, F403, F405
from oarlock.eager.layers import Layer, Parameter

from . import clip, decode, functional, init, initializer, layer, utils
from .clip import *
from .decode import BeamSearchDecoder, dynamic_decode
from .layer import *
from .layer import loss

__all__ = [
    "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d", "BatchNorm1d", "BatchNorm2d",
    "BatchNorm3d", "BeamSearchDecoder", "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d",
    "ConstantPad2d", "ConstantPad3d", "Conv1d", "Conv2d", "Conv3d", "LPPool1d", "LPPool2d", "Layer", "Module",
    "ModuleDict", "ModuleList", "Parameter", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d",
    "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d", "SiLU", "dynamic_decode",
]  # fmt: skip
__all__ += clip.__all__
__all__ += layer.__all__

# The spellings of Paddle 2.0's previews.
BatchNorm1d, BatchNorm2d, BatchNorm3d = BatchNorm1D, BatchNorm2D, BatchNorm3D

# PyTorch's spellings.
Module, ModuleDict, ModuleList, SiLU = Layer, LayerDict, LayerList, Silu
AdaptiveMaxPool1d, AdaptiveMaxPool2d, AdaptiveMaxPool3d = (
    AdaptiveMaxPool1D,
    AdaptiveMaxPool2D,
    AdaptiveMaxPool3D,
)
CircularPad1d, CircularPad2d, CircularPad3d = CircularPad1D, CircularPad2D, CircularPad3D
ConstantPad1d, ConstantPad2d, ConstantPad3d = ConstantPad1D, ConstantPad2D, ConstantPad3D
Conv1d, Conv2d, Conv3d = Conv1D, Conv2D, Conv3D
LPPool1d, LPPool2d = LPPool1D, LPPool2D
ReflectionPad1d, ReflectionPad2d, ReflectionPad3d = ReflectionPad1D, ReflectionPad2D, ReflectionPad3D
ReplicationPad1d, ReplicationPad2d, ReplicationPad3d = ReplicationPad1D, ReplicationPad2D, ReplicationPad3D
