"""Checks of values and gradients, for people who write ops and models."""

from .differences import check_gradient
from .mismatch import Mismatch
from .op_test import OpTest
from .parity import assert_parity
from .programs import (
    double_grad_check,
    double_grad_check_for_dygraph,
    grad_check,
    triple_grad_check,
    triple_grad_check_for_dygraph,
)

__all__ = [
    "Mismatch",
    "OpTest",
    "assert_parity",
    "check_gradient",
    "double_grad_check",
    "double_grad_check_for_dygraph",
    "grad_check",
    "triple_grad_check",
    "triple_grad_check_for_dygraph",
]
