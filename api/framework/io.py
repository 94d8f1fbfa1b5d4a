"""Older paths to checkpoints and parameters."""

from oarlock.eager.layers.parameter import EagerParamBase
from oarlock.jit.formats.checkpoints import load, save

__all__ = ["EagerParamBase", "load", "save"]
