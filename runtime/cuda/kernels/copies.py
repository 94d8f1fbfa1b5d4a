"""Copies, which also convert between a half and float32. A transposition goes through shared memory, tile by tile."""

from __future__ import annotations

import math

from ...dtypes import DType, computed
from ...ir.symbolic import Size, same
from ...plan.loops import Fused
from ...plan.plan import Plan
from ...plan.views import View, chunks, coalesce, dot
from ..machine import THREADS
from ..source import CudaKernel

_SIDE = 32
_LEAST_RUN = 8  # elements side by side in both operands, for tiles to pay


def _dense_axis(shape: list[Size], strides: list[Size]) -> int | None:
    long = [type(size) is not int or size >= _LEAST_RUN for size in shape]
    return next((axis for axis, stride in enumerate(strides) if same(stride, 1) and long[axis]), None)


def plan_copy(plan: Plan, target: View, source: View) -> None:
    shape, strides = coalesce(target.shape, [target.strides, source.strides])
    written, read = (_dense_axis(shape, steps) for steps in strides)
    if written is None or read is None or written == read or target.dtype.is_complex:
        fused = Fused(target.shape)
        fused.stores.append((fused.load(source), target))
        return plan.loop(fused)
    order = [*(axis for axis in range(len(shape)) if axis not in (written, read)), read, written]
    shape, *strides = ([numbers[axis] for axis in order] for numbers in (shape, *strides))
    tiles = math.prod(shape[:-2]) * chunks(shape[-2], _SIDE) * chunks(shape[-1], _SIDE)
    options, sizes = (target.dtype, source.dtype, len(shape)), [*shape, *sum(strides, [])]
    plan.launch(_transpose, options, [target, source], sizes, tiles * THREADS, 0)


def _transpose(k: CudaKernel, target_dtype: DType, source_dtype: DType, rank: int) -> None:
    """The source is dense down the rows, and the target along the columns."""
    target, source = k.buffers(target_dtype, source_dtype)
    (*outer, rows, columns), target_strides, source_strides = (k.take_sizes(rank) for _ in range(3))
    *place, down, across = k.unravel(k.block, [*outer, chunks(rows, _SIDE), chunks(columns, _SIDE)])
    # A row has one element more, so that a column meets every bank.
    tile = k.shared(computed(source_dtype), _SIDE * (_SIDE + 1))
    top, left, near = down * _SIDE, across * _SIDE, k.thread % _SIDE
    others = [k.thread // _SIDE + start for start in range(0, _SIDE, THREADS // _SIDE)]
    for far in others:
        inside = k.least(top + near, rows - 1), k.least(left + far, columns - 1)
        tile[far * (_SIDE + 1) + near] = source[dot([*place, *inside], source_strides)]
    k.barrier()
    for far in others:
        with k.when((top + far < rows) & (left + near < columns)):
            target[dot([*place, top + far, left + near], target_strides)] = tile[near * (_SIDE + 1) + far]


def copy_flat(k: CudaKernel, dtype: DType) -> None:
    target, source = k.buffers(dtype, dtype)
    k.skip_surplus_threads()
    target[k.unit] = source[k.unit]
