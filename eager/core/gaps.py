"""Where a view skips or reorders elements, which decides whether a reshape of it is a view or a copy.

An axis has a *gap* if one step along it is not just the extent of the axes after it. A reshape can split any axis, and
merge two that have no gap between them. Gaps follow from the chain of views alone, never from the actual strides, so a
graph, which has no strides, decides in the same way. With symbolic sizes it finds every gap that a run could have.
"""

from __future__ import annotations

import math
from typing import Any

from oarlock.runtime.ir.symbolic import Shape, Size, same
from oarlock.runtime.ops import complex_parts, movement, strides
from oarlock.runtime.ops.movement import Span, Window, whole
from oarlock.runtime.ops.op import Op

Gaps = int  # bit `i` is set if axis `i` has one. A contiguous tensor has none.
EVERYWHERE: Gaps = -1  # for memory of which nothing is known


def gaps_after(op: Op, shape: Shape, attrs: dict[str, Any], gaps: Gaps) -> Gaps | None:
    """Those of a view of a tensor that has this shape and these gaps. None if the view op has to copy."""
    if op is movement.reshape:
        return _reshaped(shape, attrs["shape"], gaps) if gaps else 0
    if op is movement.window:
        return _windowed(shape, attrs["window"], gaps)
    if op is movement.transpose:
        return _transposed(shape, attrs["perm"], gaps)
    if op is movement.diagonal:
        return _windowed(shape, (*whole(shape[:-2]), Span(0, shape[-1], shape[-1] + 1), 0), gaps)
    if op in (complex_parts.real_view, complex_parts.imag_view):
        return _windowed((*shape, 2), (*whole(shape), 0), gaps)
    if op is complex_parts.complex_view:
        return None if gaps else 0
    if op is strides.strided_view:
        return _strided(shape, attrs["shape"], attrs["strides"], gaps)
    return gaps


def _strided(shape: Shape, new: Shape, steps: Shape, gaps: Gaps) -> Gaps:
    last = len(shape) - 1
    found = gaps & ((1 << last) - 1)
    extent: Size = 1
    is_broken = bool(gaps >> last & 1)  # for the next axis out
    for at in reversed(range(len(new))):
        if not same(new[at], 1):
            found |= (is_broken or not same(steps[at], extent)) << (last + at)
            is_broken, extent = False, steps[at] * new[at]
    if last and (is_broken or not same(extent, shape[last])):
        found |= 1 << (last - 1)
    return found


def _reshaped(shape: Shape, new: Shape, gaps: Gaps) -> Gaps | None:
    if same(math.prod(shape), 0):
        return 0
    found = 0
    for axis in range(len(shape)):
        if gaps >> axis & 1 and not same(math.prod(shape[: axis + 1]), 1):
            inside = math.prod(shape[axis + 1 :])
            places = [at for at in range(len(new)) if same(math.prod(new[at + 1 :]), inside)]
            if not places:
                return None
            found |= 1 << places[0]  # any later ones are of size 1
    return found


def _windowed(shape: Shape, window: Window, gaps: Gaps) -> Gaps:
    axis = sum(type(entry) is Span for entry in window)  # of the result
    found, is_broken = 0, False  # whether the next axis out would have a gap
    for at in reversed(range(len(shape))):
        entry, is_broken = window[at], is_broken or bool(gaps >> at & 1)
        if type(entry) is Span:
            axis -= 1
            if not same(entry.size, 1):
                skips = not same(entry.step, 1)
                found |= (is_broken or skips) << axis
                is_broken = skips or not same(entry.size, shape[at])
                continue
        is_broken = is_broken or not same(shape[at], 1)
    return found


def _transposed(shape: Shape, perm: tuple[int, ...], gaps: Gaps) -> Gaps:
    rank = len(shape)
    found, inner = 0, rank  # the old place of the next axis in whose size is not 1
    for axis in reversed(range(rank)):
        old = perm[axis]
        if not same(shape[old], 1):
            were_neighbours = old < inner and all(same(size, 1) for size in shape[old + 1 : inner])
            if not were_neighbours or gaps & ((1 << inner) - (1 << old)):  # a gap from `old` up to `inner`
                found |= 1 << axis
            inner = old
    return found
