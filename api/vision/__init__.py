"""Computer vision: image transforms, and well-known networks."""

# ruff: noqa: F403
from . import models, transforms
from .models import *
from .transforms import *

__all__ = ["models", "transforms"]
