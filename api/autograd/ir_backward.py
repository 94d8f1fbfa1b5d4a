"""`grad` for the values of a static program."""

from __future__ import annotations

from typing import Any

from oarlock.eager.autograd.backward import unused_input
from oarlock.static.backward import append_backward, gradients

__all__ = ["append_backward", "calc_gradient", "grad"]


def calc_gradient(outputs: Any, inputs: Any, grad_outputs: Any = None, no_grad_set: Any = None) -> list[Any]:
    """`static.gradients`, with other names for the arguments."""
    return gradients(outputs, inputs, grad_outputs, no_grad_set)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool | None = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    no_grad_vars: Any = None,
) -> list[Any]:
    """`static.gradients`. A program is never freed and always differentiates again, whatever is asked.

    As in Paddle an unused input gets None, unless `allow_unused` is False.
    """
    if only_inputs is not True:
        raise AssertionError("only_inputs=False is not supported: use append_backward")
    found = gradients(outputs, inputs, grad_outputs, no_grad_vars)
    for position, total in enumerate(found):
        if total is None and allow_unused is False:
            raise unused_input(position)
    return found
