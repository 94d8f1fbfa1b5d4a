"""Ops that move elements and do no arithmetic. Here axes are non-negative and sizes explicit."""

from __future__ import annotations

import functools
import math
from types import ModuleType
from typing import Any, NamedTuple, final

import numpy as np

from ..devices import Array, named
from ..ir.symbolic import Shape, Size, require
from ..ir.types import TensorType, shape_text
from ..plan.plan import Plan
from ..plan.views import View
from .elementwise import ANY, common_dtype, operand_list, require_shape
from .op import Batching, Op, OperandT
from .samples import Sample, mixed
from .sources import checked_shape, full


@final
class Span(NamedTuple):
    """`size` positions along an axis, from `start`, `step` apart. All of them lie within the axis."""

    start: Size
    size: Size
    step: Size = 1


# For each axis, a `Span` or a position within it; a position drops the axis.
Window = tuple[Span | Size, ...]


# Takes the three fields as a tuple, at a third of the cost of calling `Span`.
new_span = functools.partial(tuple.__new__, Span)


def whole(shape: Shape) -> list[Span]:
    """The entries of the window that covers everything."""
    return [new_span((0, size, 1)) for size in shape]


@functools.lru_cache(maxsize=4096)
def numpy_index(window: Window) -> tuple[Any, ...]:
    index: list[Any] = []
    for entry in window:
        if type(entry) is Span:
            start, size, step = entry
            stop = start + size * step
            index.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0))
        else:
            index.append(entry)
    return (*index, ...)


def _window_shape(shape: Shape, window: Window) -> Shape:
    if len(window) != len(shape):
        raise IndexError(f"a window of {len(window)} axes does not fit the shape {shape_text(shape)}")
    for axis, (entry, size) in enumerate(zip(window, shape)):
        if type(entry) is not Span:
            message = f"index {entry} is out of range for axis {axis} of the shape {shape_text(shape)}"
            require((entry >= 0) & (entry < size), lambda: IndexError(message))  # noqa: B023
    return tuple(entry.size for entry in window if type(entry) is Span)


def _infer_reshape(x: TensorType, *, shape: Shape) -> TensorType:
    error = lambda: ValueError(
        f"reshape: {x} does not have as many elements as the shape {shape_text(shape)}"
    )
    require(math.prod(checked_shape("reshape", shape)) == x.size, error)
    return TensorType(shape, x.dtype)


reshape: Op = Op(
    "reshape",
    infer=_infer_reshape,
    kernel=lambda xp, x, *, shape: x.reshape(shape),
    view=lambda x, *, shape: x.reshaped(shape),
    shares=True,
    vjp=lambda grad, x_shape: reshape(grad, shape=x_shape),
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(2, 6), shape=(3, 1, 4)),
        Sample(mixed(1), shape=()),
        Sample(mixed(0, 3), shape=(3, 0)),
    ],
)


def _infer_transpose(x: TensorType, *, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(x.rank)):
        raise ValueError(f"transpose: {list(perm)} is not an order of the axes of {x}")
    return TensorType(tuple(x.shape[axis] for axis in perm), x.dtype)


def inverse_permutation(perm: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(perm.index, range(len(perm))))


transpose: Op = Op(
    "transpose",
    infer=_infer_transpose,
    kernel=lambda xp, x, *, perm: x.transpose(perm),
    view=lambda x, *, perm: x.transposed(perm),
    shares=True,
    vjp=lambda grad, perm: transpose(grad, perm=inverse_permutation(perm)),
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(2, 3, 4), perm=(2, 0, 1)),
        Sample(mixed(17, 19), perm=(1, 0)),
        Sample(mixed(), perm=()),
    ],
)

window = Op(
    "window",
    infer=lambda x, *, window: TensorType(_window_shape(x.shape, window), x.dtype),
    kernel=lambda xp, x, *, window: x[numpy_index(window)],
    view=lambda x, *, window: x.windowed(window),
    shares=True,
    vjp=lambda grad, x_shape, window: embed(grad, shape=x_shape, window=window),
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[
        Sample(mixed(3, 5), window=(1, Span(4, 3, -2))),
        Sample(mixed(3, 5), window=(Span(1, 2), Span(0, 0))),
        Sample(mixed(3), window=(2,)),
    ],
)
_window = window


def _fitted(name: str, x: TensorType, shape: Shape, window: Window) -> None:
    expected = _window_shape(shape, window)
    error = lambda: ValueError(f"{name}: {x} does not fit a window of the shape {shape_text(expected)}")
    require_shape(x.shape, expected, error)


def _infer_embed(x: TensorType, *, shape: Shape, window: Window) -> TensorType:
    _fitted("embed", x, shape, window)
    return TensorType(shape, x.dtype)


def _assigned(out: Array, window: Window, x: Array) -> Array:
    out[numpy_index(window)] = x
    return out


def _plan_embed(plan: Plan, out: View, x: View, *, shape: Shape, window: Window) -> None:
    plan.fill(out, 0)
    plan.copy(out.windowed(window), x)


embed: Op = Op(
    "embed",  # zeros, with `x` in a window
    infer=_infer_embed,
    kernel=lambda xp, x, *, shape, window: _assigned(xp.zeros(shape, x.dtype), window, x),
    plan=_plan_embed,
    portable=True,
    vjp=lambda grad, window: _window(grad, window=window),
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2), shape=(3, 5), window=(1, Span(1, 2, 2)))],
)


def _infer_update(base: TensorType, x: TensorType, *, window: Window) -> TensorType:
    _fitted("update", x, base.shape, window)
    return TensorType(base.shape, common_dtype("update", ANY, base, x))


def _plan_update(plan: Plan, out: View, base: View, x: View, *, window: Window) -> None:
    x = plan.apart_from(x, base)
    plan.start_from(out, base)
    plan.copy(out.windowed(window), x)


update: Op = Op(
    "update",  # a copy of `base`, with `x` in a window
    infer=_infer_update,
    kernel=lambda xp, base, x, *, window: _assigned(base.copy(), window, x),
    plan=_plan_update,
    portable=True,
    vjp=(
        lambda grad, x_shape, window: update(grad, zeros(grad, x_shape), window=window),
        lambda grad, window: _window(grad, window=window),
    ),
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(3, 5), mixed(2, 2), window=(Span(2, 2, -1), Span(1, 2, 2)))],
)


def zeros(model: OperandT, shape: Shape) -> OperandT:
    return full.like(model, shape=shape, value=0, dtype=model.dtype)


def _infer_diagonal(x: TensorType) -> TensorType:
    require(x.rank >= 2 and x.shape[-2] == x.shape[-1], lambda: ValueError(f"diagonal: {x} is not square"))
    return TensorType(x.shape[:-1], x.dtype)


def _diagonal(xp: ModuleType, x: Array) -> Array:
    view = x.diagonal(0, -2, -1)
    if type(view) is np.ndarray:  # which has made it read-only
        view.flags.writeable = x.flags.writeable
    return view


def diagonal_window(shape: Shape) -> tuple[Shape, Window]:
    """For square matrices of this shape: their shape when each is flattened, and where the diagonals then lie."""
    lead, side = shape[:-2], shape[-1]
    return (*lead, side * side), (*whole(lead), Span(0, side, side + 1))


def _diagonal_vjp(grad: OperandT, x_shape: Shape) -> OperandT:
    flat, window = diagonal_window(x_shape)
    return reshape(embed(grad, shape=flat, window=window), shape=x_shape)


diagonal = Op(
    "diagonal",  # of the square matrices in the last two axes
    infer=_infer_diagonal,
    kernel=_diagonal,
    view=lambda x: View(x.buffer, x.shape[:-1], (*x.strides[:-2], x.strides[-2] + x.strides[-1]), x.offset),
    shares=True,
    vjp=_diagonal_vjp,
    linear=True,
    batch=Batching.LEADING,
    samples=[Sample(mixed(2, 3, 3)), Sample(mixed(1, 1)), Sample(mixed(0, 0))],
)


def _infer_expand(x: TensorType, *, shape: Shape) -> TensorType:
    error = lambda: ValueError(f"expand: {x} does not broadcast to the shape {shape_text(shape)}")
    require(x.rank <= len(shape), error)
    for given, wanted in zip(x.shape[::-1], checked_shape("expand", shape)[::-1]):
        require((given == wanted) | (given == 1), error)
    return TensorType(shape, x.dtype)


expand = Op(
    "expand",
    infer=_infer_expand,
    plan=lambda plan, out, x, *, shape: plan.copy(out, x),
    kernel=lambda xp, x, *, shape: xp.broadcast_to(x, shape).copy(),
    exact=False,  # the same bits, but slower
    view=lambda x, *, shape: x.expanded(shape),
    vjp=lambda grad: grad,
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(3, 1), shape=(2, 3, 4)), Sample(mixed(), shape=(5,)), Sample(mixed(1), shape=(0,))],
)


def _infer_concat(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    error = lambda: ValueError(f"concat: {operand_list(parts)} differ in more than axis {axis}")
    for part in parts[1:]:
        require(part.rank == first.rank, error)
        for at, (a, b) in enumerate(zip(first.shape, part.shape)):
            require(at == axis or a == b, error)
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return TensorType(shape, common_dtype("concat", ANY, *parts))


def part_windows(shapes: list[Shape], axis: int) -> list[Window]:
    """Where each part of a concatenation lies."""
    windows: list[Window] = []
    start: Size = 0
    for shape in shapes:
        entries = whole(shape)
        entries[axis] = new_span((start, shape[axis], 1))
        windows.append(tuple(entries))
        start = start + shape[axis]
    return windows


def _plan_concat(plan: Plan, out: View, *parts: View, axis: int) -> None:
    for part, place in zip(parts, part_windows([part.shape for part in parts], axis)):
        plan.copy(out.windowed(place), part)


concat = Op(
    "concat",
    infer=_infer_concat,
    kernel=lambda xp, *parts, axis: xp.concatenate(parts, axis, casting="no"),
    plan=_plan_concat,
    portable=True,
    vjp=lambda grad, index, windows: _window(grad, window=windows[index]),
    rule_attrs=lambda shapes, axis: {"windows": part_windows(shapes, axis)},
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3), mixed(2, 0), mixed(2, 1), axis=1), Sample(mixed(2, 3), mixed(1, 3), axis=0)],
)

copy = Op(
    "copy",
    infer=lambda x: x,
    kernel=lambda xp, x: x.copy(),
    view=lambda x: x,  # graphs never write into a value, so there a copy needs no memory
    vjp=lambda grad: grad,
    checked=True,
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3))],
)
detach = Op(
    "detach",
    infer=lambda x: x,
    kernel=lambda xp, x: x,
    view=lambda x: x,
    shares=True,
    checked=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3))],
)
connect = Op(
    "connect",  # `x`, but on the tape also a function of `anchor`, with a derivative of zero
    infer=lambda x, anchor: x,
    kernel=lambda xp, x, anchor: x,
    view=lambda x, anchor: x,
    shares=True,
    vjp=(lambda grad: grad, lambda grad, anchor_shape: zeros(grad, anchor_shape)),
    checked=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3), mixed(2, 3))],
)
transfer: Op = Op(
    "transfer",  # a copy on another device. Whoever runs it moves the data; `kernel` serves within one device.
    infer=lambda x, *, source, target: x,
    kernel=lambda xp, x, *, source, target: x.copy(),
    vjp=lambda grad, source, target: transfer(grad, source=target, target=source),
    destination=lambda *, source, target: named(target),
    portable=True,
    linear=True,
    batch=Batching.AXES,
    samples=[Sample(mixed(2, 3), source="cpu", target="cpu")],
)
