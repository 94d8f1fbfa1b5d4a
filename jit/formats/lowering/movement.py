"""Ops that make tensors, or move or order their elements, in terms of simpler ones."""

from __future__ import annotations

import math

import numpy as np

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.symbolic import Int, Number, Shape, Size, Sym, known, same, same_shape, select
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import gradients, indexed, movement, reductions, searching, sources
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import Span, Window, concat, expand, reshape, whole
from oarlock.runtime.ops.reductions import Axes
from oarlock.runtime.ops.sources import iota

from .table import as_dtype, converts, table, unchanged
from .target import Target


def axis_window(x: Tensor, axis: int, entry: Span | Int) -> Tensor:
    """A window that is whole but for one axis."""
    entries: list[Span | Int] = list(whole(x._dims))
    entries[axis] = entry
    return movement.window(x, window=tuple(entries))


def is_whole(entry: Span | Int, size: Int) -> bool:
    return type(entry) is Span and same_shape(entry, (0, size, 1))


@converts(sources.full)
def _full(g: Target, out: TensorType, *, shape: Shape, value: Number, dtype: DType) -> Tensor:
    if type(value) is Sym:
        return expand(as_dtype(g.tensor(value), dtype), shape=shape)
    with np.errstate(all="ignore"):
        return expand(g.constant(np.asarray(value).astype(dtype.numpy)), shape=shape)


@converts(movement.diagonal, widen=unchanged)
def _diagonal(g: Target, out: TensorType, x: Tensor) -> Tensor:
    flat, window = movement.diagonal_window(x._dims)
    return movement.window(reshape(x, shape=flat), window=window)


def spans_of(window: Window) -> list[Span]:
    """With a span of one for each position, so that no axis is dropped."""
    return [entry if type(entry) is Span else Span(entry, 1) for entry in window]


def _with_every_axis(x: Tensor, window: Window) -> tuple[Tensor, list[Span]]:
    spans = spans_of(window)
    return reshape(x, shape=tuple(span.size for span in spans)), spans


@converts(movement.embed, widen=unchanged)
def _embed(g: Target, out: TensorType, x: Tensor, *, shape: Shape, window: Window) -> Tensor:
    x, spans = _with_every_axis(x, window)
    if not all(same(span.step, 1) for span in spans):
        return movement.update(movement.zeros(x, shape), x, window=tuple(spans))
    sides = [(start_of(span), size - start_of(span) - span.size) for span, size in zip(spans, shape)]
    return g.padded(x, sides)


def start_of(span: Span) -> Int:
    """The start of a span. That of an empty one may be anywhere."""
    return select(span.size > 0, span.start, 0)


@converts(movement.update, widen=unchanged)
def _update(g: Target, out: TensorType, base: Tensor, x: Tensor, *, window: Window) -> Tensor:
    """Axis by axis: the first one that is cut gets the update of its own part along the others."""
    x, spans = _with_every_axis(x, window)
    axis = next((at for at, span in enumerate(spans) if not is_whole(span, out.shape[at])), None)
    if axis is None:
        return x
    span, size = spans[axis], out.shape[axis]
    spans[axis] = Span(0, span.size)
    part = movement.update(axis_window(base, axis, span), x, window=tuple(spans))
    if not same(span.step, 1):
        index = sources.iota.like(x, shape=(span.size,)) * g.tensor(span.step) + g.tensor(span.start)
        return indexed.put(base, index, part, axis=axis, add=False)
    start = start_of(span)
    before, after = Span(0, start), Span(start + span.size, size - start - span.size)
    return concat(axis_window(base, axis, before), part, axis_window(base, axis, after), axis=axis)


@converts(gradients.add_to_window)
def _add_to_window(g: Target, out: TensorType, base: Tensor, x: Tensor, *, window: Window) -> Tensor:
    return movement.update(base, movement.window(base, window=window) + x, window=window)


table(
    {
        "constant": lambda g, out, *, value: g.constant(value),
        "copy": lambda g, out, x: x,
        "detach": lambda g, out, x: x,
        "connect": lambda g, out, x, anchor: x,
        "transfer": lambda g, out, x, source, target: x,
    },
    widen=unchanged,
)


@converts(reductions.supremum)
def _supremum(g: Target, out: TensorType, x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
    sides = [(0, int(axes[0] <= at < axes[1] and not known(size > 0))) for at, size in enumerate(x._dims)]
    return reductions.max(g.padded(x, sides, -math.inf), axes=axes, keep=keep)


@converts(searching.argsort_part)
def _argsort_part(
    g: Target, out: TensorType, x: Tensor, *, axis: int, descending: bool, first: Size, count: Size
) -> Tensor:
    return axis_window(searching.argsort(x, axis=axis, descending=descending), axis, Span(first, count))


@converts(searching.row_order)
def _row_order(g: Target, out: TensorType, x: Tensor) -> Tensor:
    """A stable sort for each column, from the last."""
    rows, columns = x._dims

    def turn(number: Sym, order: Tensor) -> list[Tensor]:
        keys = take(axis_window(x, 1, columns - 1 - number), order, axis=0)
        return [take(order, searching.argsort(keys, axis=0, descending=False), axis=0)]

    return g.repeat_tensors(columns, [iota.like(x, shape=(rows,))], turn)[0]
