"""Numbered names, such as `linear_0`."""

from oarlock.eager.layers.unique_name import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
