"""The methods of `Tensor`, a class for each family of functions."""

from oarlock.runtime.roles import Role

__role__ = Role.TENSOR_FUNCTIONS
