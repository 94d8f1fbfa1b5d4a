"""Gradients: by the tape, by hand, and as whole matrices."""

from oarlock.eager.autograd.backward import backward, grad
from oarlock.eager.autograd.custom import PyLayer, PyLayerContext
from oarlock.eager.autograd.saving import saved_tensors_hooks
from oarlock.eager.autograd.switches import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from oarlock.runtime.importing import lazy_names

from .matrices import hessian, jacobian

__all__ = [
    "Function",
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "saved_tensors_hooks",
    "set_grad_enabled",
]

Function = PyLayer

__getattr__ = lazy_names(__name__, {}, submodules="backward_utils ir_backward py_layer")
