"""`Tensor`: the state in `core.base`, with the tensor functions as its methods."""

from .core.base import TensorBase
from .methods.autograd import AutogradMethods
from .methods.conversion import ConversionMethods
from .methods.math import MathMethods
from .methods.structure import StructureMethods


class Tensor(ConversionMethods, MathMethods, StructureMethods, AutogradMethods, TensorBase):
    """An n-dimensional array that can record how it was computed, for gradients. Make one with `to_tensor`."""
