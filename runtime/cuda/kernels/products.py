"""Matrix products by cuBLAS, and convolutions as such products.

cuBLAS chooses its order of additions by sizes, layout and alignment. It is therefore given nothing but dense,
aligned, untransposed matrices, whatever the operands' strides are, and eager mode and graphs agree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...dtypes import DType
from ...fusion.patches import Geometry
from ...fusion.plan import Plan
from ...fusion.views import View, dot
from ...ir.symbolic import Shape, Size, least, same, select
from ..source import Index, Kernel, Scalar

CUBLAS: Any = object()  # in the place of a launch's generator


def _for_cublas(plan: Plan, view: View) -> View:
    """Every buffer is aligned, so a view that starts where its buffer does is too."""
    return view if view.is_dense and same(view.offset, 0) else plan.copied(view)


def _multiply(plan: Plan, out: View, x: View, y: View, sizes: Sequence[Size]) -> None:
    """`sizes` is `(batch, m, k, n)`. The views have the matrices' elements in row-major order, in any shape."""
    batch, m, k, n = sizes
    if not out.dtype.is_floating_point:
        views = [out, plan.dense(x), plan.dense(y)]
        return plan.launch(_multiply_integers, (out.dtype,), views, [m, k, n], out.size, 0)
    target = out if same(out.offset, 0) else plan.empty(out.shape, out.dtype)
    views = [target, _for_cublas(plan, x), _for_cublas(plan, y)]
    plan.launch(CUBLAS, (out.dtype,), views, sizes, out.size * least(k, 1), 0)
    plan.fill(View(target.buffer, (select(k == 0, batch * m * n, 0),), (1,)), 0)  # a sum of no terms
    if target is not out:
        plan.copy(out, target)


def _multiply_integers(k: Kernel, dtype: DType) -> None:
    (out, x, y), (m, depth, n) = k.buffers(dtype, dtype, dtype), k.sizes
    k.skip_surplus_threads()
    batch, row, column = k.unravel(k.unit, [None, m, n])
    with k.loop(0, depth, 1, [k.constant(0, dtype)]) as term:
        left, right = x[(batch * m + row) * depth + term.index], y[(batch * depth + term.index) * n + column]
        term.values = [term.values[0] + left * right]
    out[k.unit] = term.values[0]


def matmul(plan: Plan, out: View, x: View, y: View) -> None:
    _multiply(plan, out, x, y, (math.prod(x.shape[:-2]), *x.shape[-2:], y.shape[-1]))


def _by_channel(images: View, geometry: Geometry) -> View:
    """As `[channel, image, *position]`."""
    last = len(images.shape) - 1
    return images.transposed((last, *range(last)) if geometry.channels_last else (1, 0, *range(2, last + 1)))


def _patches(plan: Plan, x: View, taps: Shape, positions: Shape, geometry: Geometry) -> View:
    """`[channel, *tap, image, *position]`, a view of `x` or of a padded copy."""
    if not all(same(margin, 0) for pair in geometry.padding for margin in pair):
        margins = [(0, 0), (0, 0), *geometry.padding]
        padded = plan.empty(tuple(size + a + b for size, (a, b) in zip(x.shape, margins)), x.dtype)
        plan.fill(padded, 0)
        plan.copy(padded.windowed([(a, size, 1) for size, (a, _) in zip(x.shape, margins)]), x)
        x = padded
    between_taps, between_positions = (
        [stride * step for stride, step in zip(x.strides[2:], steps)]
        for steps in (geometry.dilation, geometry.stride)
    )
    strides = (x.strides[0], *between_taps, x.strides[1], *between_positions)
    return replace(x, shape=(x.shape[0], *taps, x.shape[1], *positions), strides=strides)


def _grouped(view: View, groups: int) -> View:
    """With the first axis split into the group and the place within it."""
    size, stride = view.shape[0] // groups, view.strides[0]
    return replace(view, shape=(groups, size, *view.shape[1:]), strides=(size * stride, *view.strides))


def _product_sizes(weight: View, results: View, groups: int) -> tuple[Size, Size, Size]:
    """In one group: the results' channels, the terms of one result, and the results of one channel."""
    return weight.shape[0] // groups, math.prod(weight.shape[1:]), math.prod(results.shape[1:])


def convolve(plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry) -> None:
    out, x = _by_channel(out, geometry), _by_channel(x, geometry)
    patches, product = (
        _patches(plan, x, weight.shape[2:], out.shape[2:], geometry),
        plan.empty(out.shape, x.dtype),
    )
    _multiply(
        plan, product, weight, patches, (geometry.groups, *_product_sizes(weight, out, geometry.groups))
    )
    plan.copy(out, product)


def correlate(plan: Plan, out: View, x: View, grad: View, *, geometry: Geometry, shape: Shape) -> None:
    grad, x, groups = _by_channel(grad, geometry), _by_channel(x, geometry), geometry.groups
    patches = _grouped(_patches(plan, x, shape[2:], grad.shape[2:], geometry), groups)
    patches = patches.transposed((0, *range(len(shape), len(patches.shape)), *range(1, len(shape))))
    channels, terms, results = _product_sizes(out, grad, groups)
    _multiply(plan, out, grad, patches, (groups, channels, results, terms))


def convolve_transposed(
    plan: Plan, out: View, x: View, weight: View, *, geometry: Geometry, shape: Shape
) -> None:
    """A product gives the gradient of each patch. Each element of the images then gathers its own."""
    x, images, groups = _by_channel(x, geometry), _by_channel(out, geometry), geometry.groups
    filters = _grouped(weight, groups).transposed((0, *range(2, len(shape) + 1), 1))
    patches = plan.empty((images.shape[0], *weight.shape[2:], *x.shape[1:]), x.dtype)
    channels, terms, results = _product_sizes(weight, x, groups)
    _multiply(plan, patches, filters, x, (groups, terms, channels, results))
    sizes = [*images.shape, *images.strides, *patches.strides]
    for axis, (before, _) in enumerate(geometry.padding):
        sizes += [
            weight.shape[2 + axis],
            x.shape[2 + axis],
            geometry.stride[axis],
            geometry.dilation[axis],
            before,
        ]
    plan.launch(_gather_patches, (x.dtype, len(shape) - 2), [images, patches], sizes, out.size, 0)


def _gather_patches(k: Kernel, dtype: DType, rank: int) -> None:
    images, patches = k.buffers(dtype, dtype)
    shape, strides, patch_strides = k.take_sizes(rank + 2), k.take_sizes(rank + 2), k.take_sizes(2 * rank + 2)
    axes = [k.take_sizes(5) for _ in range(rank)]
    k.skip_surplus_threads()
    channel, image, *place = coordinates = k.unravel(k.unit, shape)

    def added(total: Scalar, taps: list[Index], positions: list[Index]) -> Scalar:
        if len(taps) == rank:
            return total + patches[dot([channel, *taps, image, *positions], patch_strides)]
        count, size, stride, dilation, before = axes[len(taps)]
        with k.loop(0, count, 1, [total]) as tap:
            reach = place[len(taps)] + before - tap.index * dilation
            position = reach // stride
            with k.when(
                (reach >= 0) & (position * stride).equals(reach) & (position < size), tap.values
            ) as hit:
                hit.values = [added(hit.values[0], [*taps, tap.index], [*positions, position])]
            tap.values = hit.values
        return tap.values[0]

    images[dot(coordinates, strides)] = added(k.constant(0, dtype), [], [])
