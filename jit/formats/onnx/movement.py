"""Ops that make tensors, or move their elements."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Int, Shape, Sym, greatest, known, same_shape, select
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import indexed, movement, sources
from oarlock.runtime.ops.movement import Span, Window, expand, reshape

from ..lowering.movement import is_whole
from ..lowering.table import as_dtype, for_copying, unchanged
from .writer import Writer, converts, table

_BEFORE_THE_START = -(2**63)


table(
    {
        "transpose": lambda g, out, x, *, perm: g.op("Transpose", out, x, perm=perm) if perm else x,
        "concat": lambda g, out, *parts, axis: g.op("Concat", out, *parts, axis=axis),
    },
    widen=unchanged,
)


@converts(sources.iota)
def _iota(g: Writer, out: TensorType, *, shape: Shape) -> Tensor:
    return reshape(g.op("Range", TensorType((out.size,), int64), 0, out.size, 1), shape=shape)


@converts(movement.reshape, widen=unchanged)
def _reshape(g: Writer, out: TensorType, x: Tensor, *, shape: Shape) -> Tensor:
    if same_shape(x._dims, shape):
        return x
    fixed = [size for size in shape if type(size) is not Sym]
    if len(fixed) >= len(shape) - 1 and 0 not in fixed:  # a constant shape, which more tools understand
        return g.op("Reshape", out, x, g.vector(-1 if type(size) is Sym else size for size in shape))
    return g.op("Reshape", out, x, g.vector(shape), allowzero=1)


@converts(movement.expand, widen=for_copying)
def _expand(g: Writer, out: TensorType, x: Tensor, *, shape: Shape) -> Tensor:
    return x if same_shape(x._dims, shape) else g.op("Expand", out, x, g.vector(shape))


def _slice_bounds(span: Span) -> tuple[Int, Int, Int]:
    start, size, step = span
    if known(step > 0):
        return start, start + size * step, step
    start = greatest(start, 0)  # ONNX counts negative bounds from the end
    end = start + size * step
    return start, select(end < 0, _BEFORE_THE_START, end), step


@converts(movement.window, widen=unchanged)
def _window(g: Writer, out: TensorType, x: Tensor, *, window: Window) -> Tensor:
    cut = {
        at: entry
        for at, entry in enumerate(window)
        if type(entry) is Span and not is_whole(entry, x._dims[at])
    }
    for axis in reversed(range(len(window))):
        if not isinstance(position := window[axis], Span):
            x = indexed.take(x, g.tensor(position), axis=axis)
            cut = {at - (at > axis): entry for at, entry in cut.items()}
    if not cut:
        return x
    starts, ends, steps = zip(*map(_slice_bounds, cut.values()))
    return g.op("Slice", out, x, *map(g.vector, (starts, ends, cut, steps)))


@converts(indexed.take, widen=unchanged)
def _take(g: Writer, out: TensorType, x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return g.op("Gather", out, x, as_dtype(index, int64), axis=axis)


@converts(indexed.put, data=(0, 2))
def _put(
    g: Writer, out: TensorType, base: Tensor, index: Tensor, rows: Tensor, *, axis: int, add: bool
) -> Tensor:
    """Not `ScatterND`, whose threads in onnxruntime race on a position that is named twice."""
    count, after = math.prod(index._dims), out.shape[axis + 1 :]
    shape = (*out.shape[:axis], count, *after)
    places = expand(reshape(as_dtype(index, int64), shape=(count, *[1] * len(after))), shape=shape)
    if add:
        g.require_opset(16)
    options = {"reduction": "add"} if add else {}
    return g.op("ScatterElements", out, base, places, reshape(rows, shape=shape), axis=axis, **options)
