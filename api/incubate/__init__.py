"""The few names from Paddle's experimental package that common models refer to."""

from . import nn

__all__ = ["nn"]
