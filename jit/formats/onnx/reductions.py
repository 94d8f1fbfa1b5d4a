"""Ops along whole axes: reductions, products, softmax, scans, sorting and searching."""

from __future__ import annotations

import math
from collections.abc import Callable

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import float32, float64, int32, int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym, select
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import products, reductions, scans, searching
from oarlock.runtime.ops.arithmetic import maximum, minimum, scalar
from oarlock.runtime.ops.elementary import exp, log1p
from oarlock.runtime.ops.indexed import take
from oarlock.runtime.ops.movement import Span, expand, inverse_permutation, reshape, transpose, zeros
from oarlock.runtime.ops.reductions import Axes
from oarlock.runtime.ops.sources import iota

from ..lowering.elementwise import choose
from ..lowering.movement import axis_window
from ..lowering.table import Conversion, as_dtype, unchanged
from .writer import Writer, converts, table


def _reduced(g: Writer, op_type: str, out: TensorType, x: Tensor, axes: Axes, keep: bool) -> Tensor:
    numbers = list(range(*axes))
    if not numbers:
        return x
    if op_type == "ReduceSum" or g.opset >= 18:
        return g.op(op_type, out, x, g.vector(numbers), keepdims=int(keep))
    return g.op(op_type, out, x, axes=numbers, keepdims=int(keep))


def _extremum(op_type: str) -> Conversion:
    def convert(g: Writer, out: TensorType, x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
        found = _reduced(g, op_type, out, x, axes, keep)
        if not x.dtype.is_floating_point:
            return found
        # Runtimes may skip a NaN. A sum does not.
        return found + reductions.sum(choose(g.is_nan(x), x, 0), axes=axes, keep=keep)

    return convert


def _last_of(scan: Callable[..., Tensor], op_type: str, identity: int) -> Conversion:
    """Runtimes reduce integers in floating point, which neither wraps nor holds 64 bits. Scans are exact."""

    def convert(g: Writer, out: TensorType, x: Tensor, *, axes: Axes, keep: bool) -> Tensor:
        if x.dtype.is_floating_point:
            return _reduced(g, op_type, out, x, axes, keep)
        dims = x._dims
        before, count, after = (
            math.prod(part) for part in (dims[: axes[0]], dims[slice(*axes)], dims[axes[1] :])
        )
        rows = g.padded(reshape(x, shape=(before, count, after)), [(0, 0), (1, 0), (0, 0)], identity)
        return reshape(axis_window(scan(rows, axis=1, reverse=False), 1, count), shape=out.shape)

    return convert


table(
    {
        "sum": _last_of(scans.cumsum, "ReduceSum", 0),
        "prod": _last_of(scans.cumprod, "ReduceProd", 1),
        "max": _extremum("ReduceMax"),
        "min": _extremum("ReduceMin"),
        "softmax": lambda g, out, x, *, axis: g.op("Softmax", out, x, axis=axis),
        "log_softmax": lambda g, out, x, *, axis: g.op("LogSoftmax", out, x, axis=axis),
    }
)


@converts(products.matmul)
def _matmul(g: Writer, out: TensorType, x: Tensor, y: Tensor) -> Tensor:
    return g.op("MatMul", out, x, y)


@converts(scans.cumsum)
def _cumsum(g: Writer, out: TensorType, x: Tensor, *, axis: int, reverse: bool) -> Tensor:
    wide = as_dtype(x, float64) if x.dtype is float32 else x  # as the native kernel adds
    return as_dtype(g.op("CumSum", wide, wide, axis, reverse=int(reverse)), x.dtype)


def _scan(step: Callable[..., Tensor]) -> Conversion:
    """A `Loop` of `step(so_far, *rows)`. The first result is the first row of the last operand."""

    def convert(g: Writer, out: TensorType, *operands: Tensor, axis: int, reverse: bool) -> Tensor:
        count, rest = out.shape[axis], (*out.shape[:axis], *out.shape[axis + 1 :])

        def turn(number: Sym, so_far: Value) -> list[Value]:
            rows = [take(x, g.tensor(count - 1 - number if reverse else number), axis=axis) for x in operands]
            return [value_in(choose(g.tensor(number == 0), rows[-1], step(wrap(so_far), *rows)))] * 2

        kind = TensorType((count, *rest), out.dtype)
        _, stacked = g.repeat(count, [value_in(zeros(operands[0], rest))], turn, [kind])
        shaped = g.op("Reshape", kind, stacked, g.vector(kind.shape), allowzero=1)  # no turn, no shape
        ordered = axis_window(shaped, 0, Span(count - 1, count, -1)) if reverse else shaped
        return transpose(
            ordered, perm=inverse_permutation((axis, *(at for at in range(out.rank) if at != axis)))
        )

    return convert


def _add_logarithms(x: Tensor, y: Tensor) -> Tensor:
    return maximum(x, y) + log1p(exp(choose(x == y, 0, -abs(x - y))))


table(
    {
        "cumprod": _scan(lambda so_far, x: so_far * x),
        "cummax": _scan(maximum),
        "cummin": _scan(minimum),
        "logcumsumexp": _scan(_add_logarithms),
        "recurrence": _scan(lambda so_far, factor, term: factor * so_far + term),
    }
)


@converts(searching.nonzero, widen=unchanged)
def _nonzero(g: Writer, out: TensorType, mask: Tensor) -> Tensor:
    flat = reshape(mask, shape=(math.prod(mask._dims),))
    return g.op("Gather", out, g.op("NonZero", TensorType((1, *out.shape), int64), flat), 0)


@converts(searching.argsort)
def _argsort(g: Writer, out: TensorType, x: Tensor, *, axis: int, descending: bool) -> Tensor:
    """`TopK` is stable. It does not order NaN, so a second sort moves those to their end."""

    def order_of(keys: Tensor) -> Tensor:
        count, kinds = g.vector([out.shape[axis]]), [value_in(keys).tensor_type, out]
        return wrap(g.node("TopK", kinds, keys, count, axis=axis, largest=int(descending))[1])

    if not x.dtype.is_floating_point:
        return order_of(x)
    missing = g.is_nan(x)
    order, flags = order_of(choose(missing, 0, x)), as_dtype(missing, int32)
    again = order_of(g.op("GatherElements", flags, flags, order, axis=axis))
    return g.op("GatherElements", out, order, again, axis=axis)


@converts(searching.searchsorted)
def _searchsorted(g: Writer, out: TensorType, rows: Tensor, values: Tensor, *, right: bool) -> Tensor:
    """Bisection. NaN is the greatest value."""
    *leading, size = rows._dims
    flat = reshape(rows, shape=(math.prod(rows._dims),))
    starts = iota.like(rows, shape=(*leading, 1) if leading else ()) * g.tensor(size)

    def precedes(a: Tensor, b: Tensor) -> Tensor:
        return (a < b) | (g.is_nan(b) & ~g.is_nan(a)) if a.dtype.is_floating_point else a < b

    def turn(_: Sym, low: Tensor, high: Tensor) -> list[Tensor]:
        middle = (low + high) // 2
        met = take(flat, starts + minimum(middle, g.tensor(size - 1)), axis=0)
        beyond = (~precedes(values, met) if right else precedes(met, values)) & (low < high)
        return [choose(beyond, middle + 1, low), choose(beyond, high, middle)]

    ends = [expand(scalar(starts, end), shape=out.shape) for end in (0, size)]
    halvings = size.bit_length() if type(size) is int else select(size > 0, 40, 0)
    return g.repeat_tensors(halvings, ends, turn)[0]
