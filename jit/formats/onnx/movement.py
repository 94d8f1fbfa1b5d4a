"""Ops that make tensors, or move their elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import DType, int64
from oarlock.runtime.ir.symbolic import Int, Number, Shape, Sym, greatest, known, same, same_shape, select
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import gradients, indexed, movement, sources
from oarlock.runtime.ops.arithmetic import scalar
from oarlock.runtime.ops.movement import Span, Window, concat, expand, reshape, whole

from .table import as_dtype, converts, for_arithmetic, for_copying, table, unchanged
from .writer import Writer

_BEFORE_THE_START = -(2**63)


def axis_window(x: Tensor, axis: int, entry: Span | Int) -> Tensor:
    """A window that is whole but for one axis."""
    entries: list[Span | Int] = list(whole(x._dims))
    entries[axis] = entry
    return movement.window(x, window=tuple(entries))


def padded(g: Writer, x: Tensor, sides: Sequence[tuple[Int, Int]], fill: float = 0) -> Tensor:
    """`sides` has the amounts before and after, for each axis."""
    if all(same(amount, 0) for pair in sides for amount in pair):
        return x
    wide = as_dtype(x, for_arithmetic(x.dtype))
    shape = tuple(size + before + after for size, (before, after) in zip(x._dims, sides))
    amounts = g.vector([pair[side] for side in (0, 1) for pair in sides])
    return as_dtype(g.op("Pad", TensorType(shape, wide.dtype), wide, amounts, scalar(wide, fill)), x.dtype)


def _is_whole(entry: Span | Int, size: Int) -> bool:
    return type(entry) is Span and same_shape(entry, (0, size, 1))


table(
    {
        "constant": lambda g, out, *, value: g.constant(value),
        "transpose": lambda g, out, x, *, perm: g.op("Transpose", out, x, perm=perm) if perm else x,
        "concat": lambda g, out, *parts, axis: g.op("Concat", out, *parts, axis=axis),
        "copy": lambda g, out, x: x,
        "detach": lambda g, out, x: x,
        "connect": lambda g, out, x, anchor: x,
        "transfer": lambda g, out, x, source, target: x,
    },
    widen=unchanged,
)


@converts(sources.full)
def _full(g: Writer, out: TensorType, *, shape: Shape, value: Number, dtype: DType) -> Tensor:
    if type(value) is Sym:
        return expand(as_dtype(g.tensor(value), dtype), shape=shape)
    with np.errstate(all="ignore"):
        return expand(g.constant(np.asarray(value).astype(dtype.numpy)), shape=shape)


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
        if type(entry) is Span and not _is_whole(entry, x._dims[at])
    }
    for axis in reversed(range(len(window))):
        if not isinstance(position := window[axis], Span):
            x = indexed.take(x, g.tensor(position), axis=axis)
            cut = {at - (at > axis): entry for at, entry in cut.items()}
    if not cut:
        return x
    starts, ends, steps = zip(*map(_slice_bounds, cut.values()))
    return g.op("Slice", out, x, *map(g.vector, (starts, ends, cut, steps)))


def _with_every_axis(x: Tensor, window: Window) -> tuple[Tensor, list[Span]]:
    spans = [entry if type(entry) is Span else Span(entry, 1) for entry in window]
    return reshape(x, shape=tuple(span.size for span in spans)), spans


@converts(movement.embed, widen=unchanged)
def _embed(g: Writer, out: TensorType, x: Tensor, *, shape: Shape, window: Window) -> Tensor:
    x, spans = _with_every_axis(x, window)
    if not all(same(span.step, 1) for span in spans):
        return movement.update(movement.zeros(x, shape), x, window=tuple(spans))
    sides = [(_start(span), size - _start(span) - span.size) for span, size in zip(spans, shape)]
    return padded(g, x, sides)


def _start(span: Span) -> Int:
    """The start of a span. That of an empty one may be anywhere."""
    return select(span.size > 0, span.start, 0)


@converts(movement.update, widen=unchanged)
def _update(g: Writer, out: TensorType, base: Tensor, x: Tensor, *, window: Window) -> Tensor:
    """Axis by axis: the first one that is cut gets the update of its own part along the others."""
    x, spans = _with_every_axis(x, window)
    axis = next((at for at, span in enumerate(spans) if not _is_whole(span, out.shape[at])), None)
    if axis is None:
        return x
    span, size = spans[axis], out.shape[axis]
    spans[axis] = Span(0, span.size)
    part = movement.update(axis_window(base, axis, span), x, window=tuple(spans))
    if not same(span.step, 1):
        index = sources.iota.like(x, shape=(span.size,)) * g.tensor(span.step) + g.tensor(span.start)
        return indexed.put(base, index, part, axis=axis, add=False)
    start = _start(span)
    before, after = Span(0, start), Span(start + span.size, size - start - span.size)
    return concat(axis_window(base, axis, before), part, axis_window(base, axis, after), axis=axis)


@converts(gradients.add_to_window)
def _add_to_window(g: Writer, out: TensorType, base: Tensor, x: Tensor, *, window: Window) -> Tensor:
    return movement.update(base, movement.window(base, window=window) + x, window=window)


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
