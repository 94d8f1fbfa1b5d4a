"""Function transforms, with the names and conventions of `torch.func`. They go through ordinary `if` and `while`."""

from .batching import vmap
from .checkpointing import checkpoint
from .derivatives import grad, grad_and_value, jvp, laplacian, linearize, vjp
from .layers import functional_call, stack_module_state
from .matrices import hessian, jacfwd, jacrev

__all__ = [
    "checkpoint", "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "laplacian",
    "linearize", "stack_module_state", "vjp", "vmap",
]  # fmt: skip
