"""The names from Paddle's static-graph package that eager models use."""

from . import amp

__all__ = ["amp"]
