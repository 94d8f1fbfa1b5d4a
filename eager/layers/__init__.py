"""Parameters, the ways to initialise them, and `Layer`, which holds them."""

from .layer import Layer
from .parameter import EagerParamBase, ParamAttr, Parameter, create_parameter

__all__ = ["EagerParamBase", "Layer", "ParamAttr", "Parameter", "create_parameter"]
