"""What a tensor is, and the one path by which an op runs."""

from oarlock.runtime.roles import Role

__role__ = Role.TENSOR_INTERNALS
