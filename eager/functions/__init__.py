"""Tensor functions with Paddle's signatures, written over ops so that they capture and differentiate."""

from oarlock.runtime.roles import Role

__role__ = Role.TENSOR_FUNCTIONS
