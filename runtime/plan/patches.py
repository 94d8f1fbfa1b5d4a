"""A convolution's operands as strided views, which each device multiplies in its own way.

Here images are `[image, group, channel, *position]`, and filters `[group, out, in, *tap]`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.symbolic import Shape, Size, greatest, same
from .views import View, chunks

Padding = tuple[tuple[Size, Size], ...]  # before and after each spatial axis


class Geometry(NamedTuple):
    """How a filter slides over an image. Only `padding` may be symbolic."""

    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    groups: int = 1
    channels_last: bool = False


def split(view: View, axis: int, groups: int) -> View:
    """One axis as two: the group, and the place within it."""
    size, stride = view.shape[axis] // groups, view.strides[axis]
    return replace(
        view,
        shape=(*view.shape[:axis], groups, size, *view.shape[axis + 1 :]),
        strides=(*view.strides[:axis], size * stride, stride, *view.strides[axis + 1 :]),
    )


def swapped(view: View, a: int, b: int) -> View:
    order = list(range(len(view.shape)))
    order[a], order[b] = b, a
    return view.transposed(order)


def grouped(images: View, geometry: Geometry) -> View:
    last = len(images.shape) - 1
    if geometry.channels_last:
        images = images.transposed((0, last, *range(1, last)))
    return split(images, 1, geometry.groups)


def spatial(view: View, spans: Sequence[tuple[Size, Size, Size]]) -> View:
    return view.windowed([*((0, size, 1) for size in view.shape[:3]), *spans])


def patches_of(images: View, positions: Shape, taps: Shape, stride: Shape, dilation: Shape) -> View:
    """As `[image, group, channel, *position, *tap]`."""
    steps = [pitch * step for steps in (stride, dilation) for pitch, step in zip(images.strides[3:], steps)]
    shape = (*images.shape[:3], *positions, *taps)
    return replace(images, shape=shape, strides=(*images.strides[:3], *steps))


def is_unpadded(padding: Padding) -> bool:
    return all(same(side, 0) for sides in padding for side in sides)


def padded_shape(images: View, padding: Padding) -> Shape:
    return (*images.shape[:3], *(size + sum(sides) for size, sides in zip(images.shape[3:], padding)))


def interior(padded: View, images: View, padding: Padding) -> View:
    """The part of `padded` that holds `images`."""
    return spatial(padded, [(before, size, 1) for size, (before, _) in zip(images.shape[3:], padding)])


def margins(padded: View, images: View, padding: Padding) -> Iterator[View]:
    """Parts of `padded` that together cover all but `images`."""
    spans: list[tuple[Size, Size, Size]] = [(0, size, 1) for size in padded.shape[3:]]
    for axis, (size, (before, after)) in enumerate(zip(images.shape[3:], padding)):
        for start, width in (0, before), (before + size, after):
            if not same(width, 0):
                yield spatial(padded, [*spans[:axis], (start, width, 1), *spans[axis + 1 :]])
        spans[axis] = before, size, 1


class _Phase(NamedTuple):
    """Along one axis: some results and the taps that reach them, as `(start, size, step)`.

    Result `i` and tap `j` of these meet the input at `first_input + i + j * input_step`.
    """

    results: tuple[Size, Size, int]
    taps: tuple[int, Size, int]
    first_input: Size
    input_step: int


def _phases(size: Size, taps: Size, stride: int, before: Size, dilation: int) -> list[_Phase]:
    """One for each position modulo the stride that some tap reaches."""
    common = math.gcd(stride, dilation)
    period, phases = stride // common, []
    for tap in range(min(period, taps) if type(taps) is int else period):
        start = (tap * dilation - before) % stride
        results, reaching = (
            (start, chunks(size - start, stride), stride),
            (tap, chunks(taps - tap, period), period),
        )
        first_input = (start + before - tap * dilation) // stride
        phases.append(_Phase(results, reaching, first_input, -dilation // common))
    return phases


class Adjoint:
    """A transposed convolution as plain ones: results a stride apart meet the same taps.

    The input has to be padded by `margins`. With `has_gaps`, some results meet no tap, and are zero.
    """

    def __init__(self, out: View, x: View, filters: View, geometry: Geometry) -> None:
        self.margins: Padding = ()
        self._axes = []
        for size, given, taps, stride, (before, _), dilation in zip(
            out.shape[3:],
            x.shape[3:],
            filters.shape[3:],
            geometry.stride,
            geometry.padding,
            geometry.dilation,
        ):
            low = greatest(((taps - 1) * dilation - before) // stride, 0)
            self.margins += ((low, greatest((size - 1 + before) // stride - (given - 1), 0)),)
            self._axes.append(_phases(size, taps, stride, before, dilation))
        self.has_gaps = math.prod(map(len, self._axes)) < math.prod(geometry.stride)

    def convolutions(self, out: View, padded: View, filters: View) -> Iterator[tuple[View, View, View]]:
        """The results, the patches and the filters of each."""
        for part, reaching, firsts, steps in self.phases(out, filters):
            corner = spatial(padded, [(first + low, 0, 1) for first, (low, _) in zip(firsts, self.margins)])
            yield (
                part,
                patches_of(corner, part.shape[3:], reaching.shape[3:], (1,) * len(steps), steps),
                reaching,
            )

    def phases(self, out: View, filters: View) -> Iterator[tuple[View, View, Shape, tuple[int, ...]]]:
        """The results and the filters of each, where the first of those meet the input, and the steps between taps."""
        for phases in itertools.product(*self._axes):
            results, tap_spans, first_inputs, input_steps = zip(*phases)
            yield spatial(out, results), spatial(filters, tap_spans), first_inputs, input_steps
