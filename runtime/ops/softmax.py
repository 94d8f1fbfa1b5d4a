"""Softmax and its logarithm along one axis: composites whose gradients are written from their results."""

from __future__ import annotations

import operator
from typing import Any

from ..dtypes import float32
from ..ir.types import TensorType
from . import reductions
from .arithmetic import cast
from .elementary import exp, log
from .elementwise import FLOATS, common_dtype
from .op import Batching, Op, Operand, OperandT
from .samples import Sample, extremes, mixed


def _total(x: OperandT, axis: int) -> OperandT:
    return reductions.sum(x, axes=(axis, axis + 1), keep=True)


def _shifted(x: Operand, axis: int) -> Operand:
    return x - reductions.supremum(x, axes=(axis, axis + 1), keep=True)


def _softmax(x: Operand, *, axis: int) -> Operand:
    if x.dtype.is_half:  # the total of a long axis would overflow
        return cast(_softmax(cast(x, dtype=float32), axis=axis), dtype=x.dtype)
    weights = exp(_shifted(x, axis))
    return weights / _total(weights, axis)


def _log_softmax(x: Operand, *, axis: int) -> Operand:
    if x.dtype.is_half:
        return cast(_log_softmax(cast(x, dtype=float32), axis=axis), dtype=x.dtype)
    shifted = _shifted(x, axis)
    return shifted - log(_total(exp(shifted), axis))


def _along_axis(name: str, **record: Any) -> Op:
    def infer(x: TensorType, *, axis: int) -> TensorType:
        # The axis chooses the loops, so a symbolic one makes the capture ask for its value.
        operator.index(axis)
        return TensorType(x.shape, common_dtype(name, FLOATS, x))

    return Op(
        name,
        infer=infer,
        batch=Batching.AXES,
        samples=[
            Sample(mixed(2, 3), axis=1),
            Sample(mixed(3, 2, 2), axis=0),
            Sample(mixed(2, 0), axis=1),
            Sample(extremes(3, 3), axis=1, differentiable=False),
        ],
        **record,
    )


softmax = _along_axis(
    "softmax", expand=_softmax, vjp=lambda grad, out, axis: (grad - _total(grad * out, axis)) * out
)
log_softmax = _along_axis(
    "log_softmax", expand=_log_softmax, vjp=lambda grad, out, axis: grad - exp(out) * _total(grad, axis)
)
