"""`Tensor`: the state in `core.base`, with the tensor functions as its methods."""

from oarlock.runtime.roles import Role

from .core.base import TensorBase
from .core.dispatch import register_tensor_class
from .methods.applying import ApplyingMethods
from .methods.autograd import AutogradMethods
from .methods.conversion import ConversionMethods
from .methods.layout import LayoutMethods
from .methods.math import MathMethods
from .methods.ownership import OwnershipMethods
from .methods.structure import StructureMethods

__role__ = Role.TENSOR_INTERNALS


class Tensor(
    ConversionMethods,
    OwnershipMethods,
    LayoutMethods,
    MathMethods,
    StructureMethods,
    AutogradMethods,
    ApplyingMethods,
    TensorBase,
):
    """An n-dimensional array that can record its history, for gradients. Make one with `to_tensor`."""


register_tensor_class(Tensor)
