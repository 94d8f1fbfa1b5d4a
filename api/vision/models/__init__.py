"""Image classifiers, with Paddle's parameter names."""

# ruff: noqa: F403
from . import lenet, resnet
from .lenet import *
from .resnet import *

__all__ = [*lenet.__all__, *resnet.__all__]
