"""The names from Paddle's static-graph package that eager and captured models use."""

from oarlock.jit.options import BuildStrategy, InputSpec

from . import amp

__all__ = ["BuildStrategy", "InputSpec", "amp"]
