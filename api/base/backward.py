"""The older path to the gradients of static programs."""

from oarlock.static.backward import GRAD_SUFFIX, append_backward, as_list, gradients

__all__ = ["append_backward", "calc_gradient", "gradients"]

calc_gradient, _as_list = gradients, as_list


def grad_var_name(name: str) -> str:
    """The name of a variable's gradient."""
    return name + GRAD_SUFFIX


_append_grad_suffix_ = grad_var_name
