"""The few names from Paddle's experimental package that common models refer to."""

from . import autograd, nn, optimizer
from .optimizer import LookAhead, ModelAverage

__all__ = ["LookAhead", "ModelAverage", "autograd", "nn", "optimizer"]
