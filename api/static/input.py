"""Another path to the descriptions of inputs."""

from oarlock.jit.options import InputSpec

from .variables import data

__all__ = ["InputSpec", "data"]
