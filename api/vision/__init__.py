"""Computer vision: datasets, image transforms, and well-known networks."""

# ruff: noqa: F403
from . import datasets, models, ops, transforms
from .datasets import *
from .image import get_image_backend, image_load, set_image_backend
from .models import *
from .transforms import *

__all__ = ["datasets", "get_image_backend", "image_load", "models", "ops", "set_image_backend", "transforms"]
