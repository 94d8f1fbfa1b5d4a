"""Image transforms, as classes and as functions, for PIL images, HWC arrays and CHW tensors."""

# ruff: noqa: F403
from . import base, colour, functional, geometry
from .base import *
from .colour import *
from .functional import *
from .geometry import *

__all__ = []
__all__ += base.__all__
__all__ += colour.__all__
__all__ += functional.__all__
__all__ += geometry.__all__
