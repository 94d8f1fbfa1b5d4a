"""The ways to give a parameter its first values."""

from oarlock.eager.layers.initializers import *  # noqa: F403
from oarlock.eager.layers.initializers import __all__ as __all__
