"""Ops that move elements."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import int64
from oarlock.runtime.ir.symbolic import Shape, Size, Sym, known, same, same_shape
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import indexed, movement, sources
from oarlock.runtime.ops.movement import Window, inverse_permutation, reshape, transpose

from ...lowering.elementwise import choose
from ...lowering.movement import is_whole, spans_of, start_of
from ...lowering.table import as_dtype, unchanged
from .records import Place, Wide
from .writer import Writer, converts, for_moving


@converts(sources.iota)
def _iota(g: Writer, out: TensorType, *, shape: Shape) -> Tensor:
    bounds = [g.vector([bound]) for bound in (0, out.size, 1)]
    return reshape(
        g.op("arange", TensorType((out.size,), int64), *bounds, dtype=int64, place=Place()), shape=shape
    )


@converts(movement.reshape, widen=unchanged)
def _reshape(g: Writer, out: TensorType, x: Tensor, *, shape: Shape) -> Tensor:
    if same_shape(x._dims, shape):
        return x
    if sum(type(size) is Sym for size in shape) == 1:  # a constant shape, which Paddle's passes understand
        shape = tuple(-1 if type(size) is Sym else size for size in shape)
    return g.op("reshape", out, x, g.vector(shape))


@converts(movement.expand, widen=for_moving)
def _expand(g: Writer, out: TensorType, x: Tensor, *, shape: Shape) -> Tensor:
    if same_shape(x._dims, shape):
        return x
    return g.op("expand", out, reshape(x, shape=(1,) * (len(shape) - x.ndim) + x._dims), g.vector(shape))


@converts(movement.transpose, widen=for_moving)
def _transpose(g: Writer, out: TensorType, x: Tensor, *, perm: tuple[int, ...]) -> Tensor:
    return x if list(perm) == sorted(perm) else g.op("transpose", out, x, perm=perm)


@converts(movement.concat, widen=for_moving)
def _concat(g: Writer, out: TensorType, *parts: Tensor, axis: int) -> Tensor:
    filled = [part for part in parts if not same(part._dims[axis], 0)]
    return filled[0] if len(filled) == 1 else g.op("concat", out, list(filled), axis)


@converts(movement.window, widen=for_moving)
def _window(g: Writer, out: TensorType, x: Tensor, *, window: Window) -> Tensor:
    """One `slice` for the spans without gaps, and a `take` for each of the others."""
    spans = spans_of(window)
    dense = {
        at: span for at, span in enumerate(spans) if same(span.step, 1) and not is_whole(span, x._dims[at])
    }
    if dense:
        starts = [span.start if known(span.size > 0) else start_of(span) for span in dense.values()]
        ends = [start + span.size for start, span in zip(starts, dense.values())]
        kind = TensorType(
            tuple(dense[at].size if at in dense else n for at, n in enumerate(x._dims)), x.dtype
        )
        attrs = {"axes": Wide(list(dense)), "infer_flags": Wide([1] * len(dense)), "decrease_axis": []}
        x = g.op("slice", kind, x, g.vector(starts), g.vector(ends), **attrs)
    for axis, (start, size, step) in enumerate(spans):
        if not same(step, 1):
            x = indexed.take(
                x, sources.iota.like(x, shape=(size,)) * g.tensor(step) + g.tensor(start), axis=axis
            )
    return reshape(x, shape=out.shape)


def _places(g: Writer, index: Tensor, size: Size) -> Tensor:
    """Flat, and counted from the front."""
    flat = reshape(as_dtype(index, int64), shape=(math.prod(index._dims),))
    return choose(flat < 0, flat + g.tensor(size), flat)


@converts(indexed.take, widen=for_moving, data=(0,))
def _take(g: Writer, out: TensorType, x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    places = _places(g, index, x._dims[axis])
    kind = TensorType((*x._dims[:axis], *places._dims, *x._dims[axis + 1 :]), x.dtype)
    return reshape(g.op("index_select", kind, x, places, axis=axis), shape=out.shape)


@converts(indexed.put, data=(0, 2))
def _put(
    g: Writer, out: TensorType, base: Tensor, index: Tensor, rows: Tensor, *, axis: int, add: bool
) -> Tensor:
    places, perm = _places(g, index, out.shape[axis]), (axis, *(at for at in range(out.rank) if at != axis))
    rows = transpose(
        reshape(rows, shape=(*out.shape[:axis], *places._dims, *out.shape[axis + 1 :])), perm=perm
    )
    base = transpose(base, perm=perm)
    if add:
        done = g.op("index_add", base, base, places, rows, axis=0)
    else:
        done = g.op("scatter", base, base, places, rows, overwrite=True)
    return transpose(done, perm=inverse_permutation(perm))
