"""Convolutions as products over views of overlapping patches. The patches are never written to memory.

The order of additions is that of `contract`, over these axes:

    a result                input channel, then tap
    an input's gradient     output channel, then those taps that reach the element
    a weight's gradient     image, then position

Vectors run along the channels of a group, across the groups, or along a row of positions, whichever fills
them best. Neither that choice nor the operands' layout changes a bit. Images and filters have the axes
of `plan.patches`.
"""

from __future__ import annotations

import enum
import math
from dataclasses import replace

from ...ir.symbolic import Shape, Size, known, same
from ...ops.movement import inverse_permutation
from ...plan.loops import Fused
from ...plan.patches import (
    Adjoint,
    Geometry,
    Padding,
    grouped,
    interior,
    is_unpadded,
    margins,
    padded_shape,
    patches_of,
    split,
    swapped,
)
from ...plan.plan import Plan
from ...plan.views import View, chunks, coalesce, ordered_view, typical
from . import depthwise
from .contraction import contract, rearranged
from .tiles import MOST_UNIT_ROWS

_IMAGE_CHANNEL, _FILTER_CHANNEL = 2, 1  # the axis of the results' channel; the group's comes just before it
_LEAST_READ_IN_PLACE = 1 << 15  # elements of the filters of a group
_CROWDING_PITCH = 1024  # bytes
_LEAST_BY_MARGINS = 1 << 16  # elements of padded images. Fewer are filled whole as quickly.


class _Along(enum.Enum):
    """What the lanes of a vector hold."""

    CHANNELS, GROUPS, ROWS = range(3)


def convolve(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> None:
    out, x, filters = _operands(out, x, weight, geometry)
    along = _for_results(plan, out, x, filters, geometry)
    target = _with_dense_lanes(plan, out, _IMAGE_CHANNEL, along)
    _convolve(plan, target, x, filters, geometry, along)
    if target is not out:
        plan.copy(out, target)


def convolution_order(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> tuple[int, ...]:
    """The layout in which `convolve` would like to leave its result."""
    rank = len(out.shape)
    along = _for_results(plan, *_operands(out, x, weight, geometry), geometry)
    is_own = geometry.channels_last or along is _Along.ROWS or not plan.takes_any_layout
    return tuple(range(rank)) if is_own else (0, *range(2, rank), 1)


def convolve_and_loop(
    plan: Plan, out: View, x: View, weight: View, fused: Fused, *, geometry: Geometry
) -> bool:
    """Runs `fused` on each tile of the result as it is finished, in the place of loading `out`."""
    order, shape = out.memory_order, out.shape
    if not out.transposed(order).is_dense:  # with dynamic sizes, that order is only a guess
        return False
    out, x, filters = _operands(out, x, weight, geometry)
    along = _for_results(plan, out, x, filters, geometry)

    def arranged(view: View) -> View | None:
        whole = view.reshaped(tuple(shape[axis] for axis in order))
        if whole is None:
            return None
        return _as_product(grouped(whole.transposed(inverse_permutation(order)), geometry), filters, along)

    if along is _Along.ROWS and not (
        _is_pointwise(filters, geometry) and x.transposed(range(3, len(x.shape))).is_dense
    ):
        return False
    loop = rearranged(fused, arranged)
    if loop is not None:
        _convolve(plan, out, x, filters, geometry, along, loop)
    return loop is not None


def _operands(out: View, x: View, weight: View, geometry: Geometry) -> tuple[View, View, View]:
    return grouped(out, geometry), grouped(x, geometry), split(weight, 0, geometry.groups)


def _for_results(plan: Plan, out: View, x: View, filters: View, geometry: Geometry) -> _Along:
    return _choose(plan, out, _row_length(out, x, filters, geometry) if geometry.stride[-1] == 1 else 0, x)


def _as_product(images: View, filters: View, along: _Along) -> View | None:
    """Results with the axes that the kernel gives them."""
    batch, groups, channels, *sizes = images.shape
    if along is _Along.ROWS:
        return images.reshaped((batch, groups, channels, math.prod(sizes)))
    if along is _Along.GROUPS and depthwise.takes(filters):
        return depthwise.pixels(images)
    last = images.transposed((0, *range(3, len(images.shape)), 1, 2))
    flat = last.reshaped((batch * math.prod(sizes), groups, channels))
    return flat and flat.transposed((2, 0, 1) if along is _Along.GROUPS else (1, 0, 2))


def _convolve(
    plan: Plan,
    out: View,
    x: View,
    filters: View,
    geometry: Geometry,
    along: _Along,
    loop: Fused | None = None,
) -> None:
    if along is _Along.GROUPS and depthwise.takes(filters):
        x, filters = (
            _laid_out(plan, x, _IMAGE_CHANNEL, along),
            _laid_out(plan, filters, _FILTER_CHANNEL, along),
        )
        firsts = [-before for before, _ in geometry.padding]
        return depthwise.slide(plan, out, x, filters, firsts, geometry.stride, geometry.dilation, loop)
    x = _padded(plan, x, geometry.padding, along)
    if not _are_read_in_place(out, filters, along):
        filters = _laid_out(plan, filters, _FILTER_CHANNEL, along)
    patches = patches_of(x, out.shape[3:], filters.shape[3:], geometry.stride, geometry.dilation)
    _apply_filters(plan, out, patches, filters, along, loop)


def _are_read_in_place(out: View, filters: View, along: _Along) -> bool:
    """Whether to transpose the filters panel by panel, as they are used. For few positions that saves a pass."""
    positions = out.shape[0] * math.prod(out.shape[3:])
    is_dense = filters.transposed(range(2, len(filters.shape))).is_dense
    is_large = known(math.prod(filters.shape[1:]) >= _LEAST_READ_IN_PLACE)
    return along is _Along.CHANNELS and is_dense and is_large and not known(positions > 4 * MOST_UNIT_ROWS)


def convolve_transposed(
    plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry, shape: Shape
) -> View | None:
    """The adjoint of `convolve`."""
    out, x = grouped(out, geometry), grouped(x, geometry)
    filters = swapped(split(weight, 0, geometry.groups), 1, 2)
    along = _choose(plan, out, _row_length(out, x, filters, geometry) // geometry.stride[-1], x)
    adjoint = Adjoint(out, x, filters, geometry)
    filters = _laid_out(plan, filters, _FILTER_CHANNEL, along)
    target = _with_dense_lanes(plan, out, _IMAGE_CHANNEL, along)
    if adjoint.has_gaps:
        plan.fill(_in_memory_order(target, _IMAGE_CHANNEL, along), 0)
    if along is _Along.GROUPS and depthwise.takes(filters):
        x = _laid_out(plan, x, _IMAGE_CHANNEL, along)
        for part, reaching, firsts, steps in adjoint.phases(target, filters):
            depthwise.slide(plan, part, x, reaching, firsts, [1] * len(steps), steps)
    else:
        x = _padded(plan, x, adjoint.margins, along)
        for part, patches, reaching in adjoint.convolutions(target, x, filters):
            _apply_filters(plan, part, patches, reaching, along)
    return _delivered(plan, out, target, geometry)


def _delivered(plan: Plan, out: View, target: View, geometry: Geometry) -> View | None:
    """Leaves images in the layout that they were computed in, if the ops that follow can take it."""
    if target is not out and plan.takes_any_layout and not geometry.channels_last:
        batch, groups, channels, *sizes = target.shape
        if (images := target.reshaped((batch, groups * channels, *sizes))) is not None:
            return images
    if target is not out:
        plan.copy(out, target)
    return None


def correlate(plan: Plan, out: View, x: View, grad: View, *, geometry: Geometry, shape: Shape) -> None:
    """The gradient of the weight of `convolve`."""
    out, x, grad = split(out, 0, geometry.groups), grouped(x, geometry), grouped(grad, geometry)
    along = _choose(plan, grad, 0, x)
    x, grad = _padded(plan, x, geometry.padding, along), _laid_out(plan, grad, _IMAGE_CHANNEL, along)
    target = _with_dense_lanes(plan, out, _FILTER_CHANNEL, along)
    patches = patches_of(x, grad.shape[3:], out.shape[3:], geometry.stride, geometry.dilation)
    positions, taps = range(3, len(x.shape)), range(len(x.shape), len(patches.shape))
    # Neighbouring rows of the product should read neighbouring elements.
    by_channel = same(x.strides[_IMAGE_CHANNEL], 1)
    _contract_channels(
        plan,
        target.transposed((0, *positions, 2, 1) if by_channel else (0, 2, *positions, 1)),
        patches.transposed((1, *taps, 2, 0, *positions) if by_channel else (1, 2, *taps, 0, *positions)),
        grad.transposed((1, 0, *positions, 2)),
        along,
    )
    if target is not out:
        plan.copy(out, target)


def _broadcast(view: View, axis: int, sizes: Shape) -> View:
    """With more axes of these sizes, inserted before `axis`."""
    shape, strides = list(view.shape), list(view.strides)
    shape[axis:axis], strides[axis:axis] = sizes, [0] * len(sizes)
    return replace(view, shape=tuple(shape), strides=tuple(strides))


def _is_pointwise(filters: View, geometry: Geometry) -> bool:
    return is_unpadded(geometry.padding) and all(same(n, 1) for n in (*filters.shape[3:], *geometry.stride))


def _row_length(out: View, x: View, filters: View, geometry: Geometry) -> Size:
    """How many positions lie side by side in both images: a whole plane, if the filters are points."""
    if not (same(out.strides[-1], 1) and same(x.strides[-1], 1)):
        return 0
    if _is_pointwise(filters, geometry):
        return math.prod(coalesce(out.shape[3:], [out.strides[3:], x.strides[3:]])[0][-1:])
    return out.shape[-1]


def _choose(plan: Plan, results: View, row: Size, x: View) -> _Along:
    width, (groups, channels) = plan.target.lanes(results.dtype), results.shape[1:3]

    def filled(count: Size) -> float:
        return count / (chunks(count, width) * width or 1) if type(count) is int else 0.9

    if type(channels) is int and channels < min(groups, width // 2):
        return _Along.GROUPS
    # Rows need no transposing copies, which tips the balance when they are long. But where the channels multiply,
    # the change to channels last is free, and the next convolution would pay for it on the larger images.
    widens = (plan.takes_any_layout or same(results.strides[_IMAGE_CHANNEL], 1)) and known(
        channels >= 2 * x.shape[_IMAGE_CHANNEL]
    )
    bonus = 1.15 if type(row) is int and row >= 16 * width and not widens else 0.8
    return _Along.ROWS if filled(row) * bonus > filled(channels) else _Along.CHANNELS


def _memory_order(rank: int, channel: int, along: _Along) -> list[int]:
    """Axes from the slowest to the fastest."""
    last = {_Along.CHANNELS: [channel - 1, channel], _Along.GROUPS: [channel, channel - 1], _Along.ROWS: []}
    return [axis for axis in range(rank) if axis not in last[along]] + last[along]


def _in_memory_order(view: View, channel: int, along: _Along) -> View:
    return view.transposed(_memory_order(len(view.shape), channel, along))


def _empty(plan: Plan, model: View, shape: Shape, channel: int, along: _Along) -> View:
    return ordered_view(plan.empty, shape, model.dtype, _memory_order(len(shape), channel, along))


def _with_dense_lanes(plan: Plan, view: View, channel: int, along: _Along) -> View:
    """`view` if the axis that vectors run along is dense in it, or else new memory in which it is."""
    lanes = channel - 1 if along is _Along.GROUPS else channel
    if along is _Along.ROWS or same(view.strides[lanes], 1) or same(view.shape[lanes], 1):
        return view
    return _empty(plan, view, view.shape, channel, along)


def _laid_out(plan: Plan, view: View, channel: int, along: _Along) -> View:
    target = _with_dense_lanes(plan, view, channel, along)
    if target is not view:
        plan.copy(_in_memory_order(target, channel, along), _in_memory_order(view, channel, along))
    return target


def _padded(plan: Plan, images: View, padding: Padding, along: _Along) -> View:
    if along is _Along.CHANNELS and not same(images.strides[_IMAGE_CHANNEL], 1):
        along = _Along.ROWS  # elements are then read one by one, so the images can keep their layout
    if is_unpadded(padding):
        return _laid_out(plan, images, _IMAGE_CHANNEL, along)
    batch, groups, channels, *sizes = shape = padded_shape(images, padding)
    # Or the pixels of a patch would all fall in a few sets of the cache.
    is_crowded = along is _Along.CHANNELS and known(channels * images.dtype.itemsize % _CROWDING_PITCH == 0)
    spare = plan.target.lanes(images.dtype) if is_crowded else 0
    room = _empty(plan, images, (batch, groups, channels + spare, *sizes), _IMAGE_CHANNEL, along)
    target = replace(room, shape=shape)
    inside = interior(target, images, padding)
    # The ends of short rows share cache lines with what lies between them, so those are filled whole.
    by_margins = along is not _Along.ROWS and math.prod(typical(target.shape)) > _LEAST_BY_MARGINS
    for part in margins(target, images, padding) if by_margins else [target]:
        plan.fill(_in_memory_order(part, _IMAGE_CHANNEL, along), 0)
    plan.copy(*(_in_memory_order(view, _IMAGE_CHANNEL, along) for view in (inside, images)))
    return target


def _apply_filters(
    plan: Plan, out: View, patches: View, filters: View, along: _Along, loop: Fused | None = None
) -> None:
    if along is _Along.ROWS:
        dense = same(out.strides[-1], 1)
        target = out if dense else plan.empty(out.shape, out.dtype)
        _contract_rows(plan, target, patches, filters, loop)
        if not dense:
            plan.copy(out, target)
        return
    positions, taps = range(3, len(out.shape)), range(len(out.shape), len(patches.shape))
    _contract_channels(
        plan,
        out.transposed((1, 0, *positions, 2)),
        patches.transposed((1, 0, *positions, 2, *taps)),
        filters.transposed((0, 2, *positions, 1)),
        along,
        loop,
    )


def _contract_channels(
    plan: Plan, out: View, x: View, y: View, along: _Along, loop: Fused | None = None
) -> None:
    """Each operand starts with the group. `out` and `y` end with the channel, which `x` lacks."""
    x = _broadcast(x, len(x.shape), out.shape[-1:])
    if along is _Along.GROUPS:
        out, x, y = (swapped(view, 0, len(view.shape) - 1) for view in (out, x, y))
    contract(plan, out, x, y, 1, loop=loop)


def _contract_rows(plan: Plan, out: View, patches: View, filters: View, loop: Fused | None) -> None:
    """For each row of positions, the filters times its patches."""
    end = len(out.shape)
    runs, steps = coalesce(out.shape[3:], [out.strides[3:], patches.strides[3:end]])
    if not runs or not all(same(strides[-1], 1) for strides in steps):  # a row of one position was dropped
        runs, steps = [*runs, 1], [[*strides, 1] for strides in steps]
    out, patches = (
        replace(
            v, shape=(*v.shape[:3], *runs, *v.shape[end:]), strides=(*v.strides[:3], *s, *v.strides[end:])
        )
        for v, s in zip((out, patches), steps)
    )
    row = 2 + len(runs)
    batch = (0, 1, *range(3, row))
    filters = _broadcast(_broadcast(filters, 1, tuple(runs[:-1])), 0, out.shape[:1])
    contract(
        plan,
        out.transposed((*batch, 2, row)),
        _broadcast(filters, len(filters.shape), (runs[-1],)),
        patches.transposed((*batch, 2, *range(row + 1, len(patches.shape)), row)),
        len(batch),
        loop=loop,
    )
