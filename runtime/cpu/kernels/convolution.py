"""Convolutions as products over views of overlapping patches. The patches are never written to memory.

The order of additions is that of `contract`, over these axes:
a result: input channel, then tap; a weight's gradient: image, then position;
an input's gradient: output channel, then those taps that reach the element.

Vectors run along the channels of a result. When a group has too few, they run across the groups instead.
Neither that choice nor the operands' layout changes a bit.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir.symbolic import Shape, Size, greatest, known, same
from ..kernel import chunks
from ..plan import Plan, View
from .copies import copy, fill
from .matmul import contract, matmul

Padding = tuple[tuple[Size, Size], ...]  # before and after each spatial axis


class Geometry(NamedTuple):
    """How a filter slides over an image. Only `padding` may be symbolic."""

    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    groups: int = 1
    channels_last: bool = False


def convolve(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> None:
    out, x = _grouped(out, geometry), _grouped(x, geometry)
    weight = _split(weight, 0, geometry.groups)
    if _multiply_planes(plan, out, x, weight, geometry):
        return
    across = _across_groups(plan, out)
    patches = _patches(_padded(plan, x, geometry.padding, across), out.shape[3:], weight.shape[3:], geometry)
    target = _with_dense_lanes(plan, out, 2, across)
    _apply_filters(plan, target, patches, _laid_out(plan, weight, 1, across), across)
    if target is not out:
        copy(plan, out, target)


def convolve_transposed(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> None:
    """The adjoint of `convolve`. Results a stride apart meet the same taps, so each such phase is a product."""
    out, x = _grouped(out, geometry), _grouped(x, geometry)
    weight = _swapped(_split(weight, 0, geometry.groups), 1, 2)
    if _multiply_planes(plan, out, x, weight, geometry):
        return
    across = _across_groups(plan, out)
    margins, axes = [], []
    for size, given, taps, stride, (before, _), dilation in zip(
        out.shape[3:], x.shape[3:], weight.shape[3:], *geometry[:3]
    ):
        low = greatest(((taps - 1) * dilation - before) // stride, 0)
        margins.append((low, greatest((size - 1 + before) // stride - (given - 1), 0)))
        axes.append([_phase(r, size, taps, stride, before, dilation, low) for r in range(stride)])
    x, weight = _padded(plan, x, margins, across), _laid_out(plan, weight, 1, across)
    target = _with_dense_lanes(plan, out, 2, across)
    if any(phase is None for phases in axes for phase in phases):
        fill(plan, _in_memory_order(target, 2, across), 0)
    for phases in itertools.product(*([phase for phase in phases if phase] for phases in axes)):
        part, filters = (
            _spatial(target, [p.results for p in phases]),
            _spatial(weight, [p.taps for p in phases]),
        )
        corner = _spatial(x, [(p.first_input, 0, 1) for p in phases])
        backwards = Geometry((1,) * len(phases), (), tuple(-p.input_step for p in phases))
        _apply_filters(
            plan, part, _patches(corner, part.shape[3:], filters.shape[3:], backwards), filters, across
        )
    if target is not out:
        copy(plan, out, target)


def correlate(plan: Plan, out: View, x: View, grad: View, *, geometry: Geometry) -> None:
    """The gradient of the weight of `convolve`."""
    x, grad = _grouped(x, geometry), _grouped(grad, geometry)
    out = _split(out, 0, geometry.groups)
    across = _across_groups(plan, grad)
    patches = _patches(_padded(plan, x, geometry.padding, across), grad.shape[3:], out.shape[3:], geometry)
    grad = _laid_out(plan, grad, 2, across)
    target = _with_dense_lanes(plan, out, 1, across)
    rank = len(geometry.stride)
    positions, taps = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    _contract(
        plan,
        target.transposed((0, 2, *positions, 1)),
        patches.transposed((1, 2, *taps, 0, *positions)),
        grad.transposed((1, 0, *positions, 2)),
        across,
    )
    if target is not out:
        copy(plan, out, target)


class _Phase(NamedTuple):
    """Along one axis: some results and the taps that reach them, as `(start, size, step)`.

    Result `i` and tap `j` of these meet the padded input at `first_input + i - j * input_step`.
    """

    results: tuple[Size, Size, int]
    taps: tuple[int, Size, int]
    first_input: Size
    input_step: int


def _phase(
    residue: int, size: Size, taps: Size, stride: int, before: Size, dilation: int, margin: Size
) -> _Phase | None:
    """The results whose padded position leaves `residue` when divided by the stride, if any tap reaches them."""
    common = math.gcd(stride, dilation)
    tap = next((t for t in range(stride // common) if t * dilation % stride == residue), None)
    if tap is None or known(tap >= taps):
        return None
    start = (residue - before) % stride
    return _Phase(
        (start, chunks(size - start, stride), stride),
        (tap, chunks(taps - tap, stride // common), stride // common),
        margin + (start + before - tap * dilation) // stride,
        dilation // common,
    )


def _split(view: View, axis: int, groups: int) -> View:
    """One axis as two: the group, and the place within it."""
    size, stride = view.shape[axis] // groups, view.strides[axis]
    return replace(
        view,
        shape=(*view.shape[:axis], groups, size, *view.shape[axis + 1 :]),
        strides=(*view.strides[:axis], size * stride, stride, *view.strides[axis + 1 :]),
    )


def _swapped(view: View, a: int, b: int) -> View:
    return view.transposed([b if axis == a else a if axis == b else axis for axis in range(len(view.shape))])


def _grouped(images: View, geometry: Geometry) -> View:
    """As `[image, group, channel, *position]`."""
    last = len(images.shape) - 1
    if geometry.channels_last:
        images = images.transposed((0, last, *range(1, last)))
    return _split(images, 1, geometry.groups)


def _spatial(view: View, spans: Sequence[tuple[Size, Size, Size]]) -> View:
    return view.windowed([*((0, size, 1) for size in view.shape[:3]), *spans])


def _across_groups(plan: Plan, images: View) -> bool:
    groups, channels = images.shape[1:3]
    return type(channels) is int and channels < min(groups, plan.target.lanes(images.dtype) // 2)


def _memory_order(rank: int, channel: int, across: bool) -> list[int]:
    """Axes from the slowest to the fastest, when the group axis comes just before `channel`."""
    lanes = [channel, channel - 1] if across else [channel - 1, channel]
    return [axis for axis in range(rank) if axis not in lanes] + lanes


def _in_memory_order(view: View, channel: int, across: bool) -> View:
    return view.transposed(_memory_order(len(view.shape), channel, across))


def _empty_with_dense_lanes(plan: Plan, model: View, shape: Shape, channel: int, across: bool) -> View:
    order = _memory_order(len(shape), channel, across)
    fresh = plan.empty(tuple(shape[axis] for axis in order), model.dtype)
    return fresh.transposed([order.index(axis) for axis in range(len(shape))])


def _with_dense_lanes(plan: Plan, view: View, channel: int, across: bool) -> View:
    """`view` if the axis that vectors run along is dense in it, or else room for its elements where it is."""
    lanes = channel - across
    if same(view.strides[lanes], 1) or same(view.shape[lanes], 1):
        return view
    return _empty_with_dense_lanes(plan, view, view.shape, channel, across)


def _laid_out(plan: Plan, view: View, channel: int, across: bool) -> View:
    target = _with_dense_lanes(plan, view, channel, across)
    if target is not view:
        copy(plan, _in_memory_order(target, channel, across), _in_memory_order(view, channel, across))
    return target


def _padded(plan: Plan, images: View, padding: Sequence[tuple[Size, Size]], across: bool) -> View:
    if all(same(side, 0) for sides in padding for side in sides):
        return _laid_out(plan, images, 2, True) if across else images
    sizes = images.shape[3:]
    shape = (*images.shape[:3], *(size + sum(sides) for size, sides in zip(sizes, padding)))
    inside = [(before, size, 1) for size, (before, _) in zip(sizes, padding)]
    if across or same(images.strides[2], 1):
        target = _empty_with_dense_lanes(plan, images, shape, 2, across)
        fill(plan, _in_memory_order(target, 2, across), 0)
        copy(plan, _in_memory_order(_spatial(target, inside), 2, across), _in_memory_order(images, 2, across))
    else:
        target = plan.empty(shape, images.dtype)
        fill(plan, target, 0)
        copy(plan, _spatial(target, inside), images)
    return target


def _patches(images: View, positions: Shape, taps: Shape, geometry: Geometry) -> View:
    """As `[image, group, channel, *position, *tap]`."""
    pitches = images.strides[3:]
    steps = [
        pitch * step for steps in (geometry.stride, geometry.dilation) for pitch, step in zip(pitches, steps)
    ]
    return replace(
        images, shape=(*images.shape[:3], *positions, *taps), strides=(*images.strides[:3], *steps)
    )


def _apply_filters(plan: Plan, out: View, patches: View, filters: View, across: bool) -> None:
    rank = len(out.shape) - 3
    positions, taps = range(3, 3 + rank), range(3 + rank, 3 + 2 * rank)
    _contract(
        plan,
        out.transposed((1, 0, *positions, 2)),
        patches.transposed((1, 0, *positions, 2, *taps)),
        filters.transposed((0, 2, *positions, 1)),
        across,
    )


def _contract(plan: Plan, out: View, x: View, y: View, across: bool) -> None:
    """Each operand starts with the group. `out` and `y` end with the channel, which `x` lacks."""
    x = replace(x, shape=(*x.shape, out.shape[-1]), strides=(*x.strides, 0))
    if across:
        out, x, y = (_swapped(view, 0, len(view.shape) - 1) for view in (out, x, y))
    contract(plan, out, x, y, 1)


def _multiply_planes(plan: Plan, out: View, x: View, filters: View, geometry: Geometry) -> bool:
    """Does a pointwise convolution as a plain product, if vectors can run along whole planes of both sides."""
    plane = math.prod(out.shape[3:])
    pointwise = all(same(n, 1) for n in (*filters.shape[3:], *geometry.stride))
    if not (pointwise and all(same(side, 0) for sides in geometry.padding for side in sides)):
        return False
    result, planes = (view.reshaped((*view.shape[:3], plane)) for view in (out, x))
    if not (result and planes and same(result.strides[-1], 1) and same(planes.strides[-1], 1)):
        return False
    if known(plane < 4 * plan.target.lanes(out.dtype)):
        return False
    matrices = filters.windowed([*((0, size, 1) for size in filters.shape[:3]), *[0] * len(geometry.stride)])
    matmul(plan, result, matrices.expanded((out.shape[0], *matrices.shape)), planes)
    return True
