"""The older path to `ParamAttr`."""

from oarlock.eager.layers import ParamAttr

__all__ = ["ParamAttr"]
