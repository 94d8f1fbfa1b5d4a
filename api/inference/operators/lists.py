"""Ops on tensor arrays, which are what Paddle makes of a Python list that a loop or a branch changes."""

from __future__ import annotations

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.jit.formats.pir import arrays
from oarlock.jit.formats.pir.tracing import TensorArray

from .operands import Entry, Integers, by_name, number, sizes


def _array_to_tensor(array: TensorArray, *, axis: int, use_stack: bool) -> Tensor:
    return arrays.stacked(array).moveaxis(0, axis) if use_stack else arrays.concatenated(array, axis)


def _slice_array(array: TensorArray, starts: Integers, ends: Integers) -> TensorArray:
    (start,), (end,) = sizes(starts), sizes(ends)
    return arrays.part(array, start, end)


def _slice_array_dense(array: TensorArray, starts: Integers) -> Tensor:
    (index,) = sizes(starts)
    return arrays.read(array, index)


TABLE: dict[str, Entry] = {
    **by_name(_array_to_tensor, _slice_array, _slice_array_dense),
    "array_length": lambda array: paddle.full([1], arrays.length(array), "int64"),
    "array_pop": lambda array, *, index: (arrays.without(array, index), arrays.read(array, index)),
    "array_read": lambda array, index: arrays.read(array, number(index)),
    "array_write": lambda array, x, index: arrays.written(array, number(index), x),
    "assign_array": lambda array: array,
    "create_array": lambda *, dtype: TensorArray(),  # the first write tells the dtype, as in Paddle
}
