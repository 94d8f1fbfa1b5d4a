"""Internal: tensors, their functions, the tape, and layers. The public names are re-exported by `oarlock`."""

from .tensor import Tensor

__all__ = ["Tensor"]
