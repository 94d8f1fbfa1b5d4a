"""Convolution and pooling. Paddle's ops take two or three spatial axes, so a single one is given a second."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import Shape, Size, fixed_shape, greatest
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import convolution
from oarlock.runtime.ops.movement import reshape
from oarlock.runtime.plan.patches import Geometry

from ...lowering.images import (
    PlainWindows,
    channels_first,
    cropped,
    is_fixed,
    laid_out,
    pools,
    transposed_reach,
)
from ...lowering.target import Sides
from .records import Wide
from .writer import Writer, converts, table


def _planar(sizes: Sequence[Size], rank: int) -> tuple[Size, ...]:
    """With a last entry of 1, if there is only one spatial axis."""
    return (*sizes, 1) if rank == 3 else tuple(sizes)


def _paddings(sides: Sides) -> list[Size]:
    return [amount for pair in sides for amount in pair] + ([0, 0] if len(sides) == 1 else [])


def _applied(
    g: Writer, name: str, shape: Shape, *operands: Tensor, extra: Sequence[Tensor] = (), **attrs: object
) -> Tensor:
    """`name` has `{}` for the number of spatial axes. The `extra` operands are not images."""
    rank, dtype = len(shape), operands[0].dtype
    planes = [reshape(x, shape=_planar(x._dims, rank)) for x in operands]
    attrs |= {"data_format": "NCDHW" if rank == 5 else "NCHW", "padding_algorithm": "EXPLICIT"}
    out = g.op(
        name.format(max(rank - 2, 2)), TensorType(_planar(shape, rank), dtype), *planes, *extra, **attrs
    )
    return reshape(out, shape=shape)


def _options(geometry: Geometry, rank: int) -> dict[str, object]:
    strides, dilations = _planar(geometry.stride, rank), _planar(geometry.dilation, rank)
    return {"strides": strides, "dilations": dilations, "groups": geometry.groups}


@converts(convolution.convolve)
def _convolve(g: Writer, out: TensorType, x: Tensor, weight: Tensor, *, geometry: Geometry) -> Tensor:
    x, sides = laid_out(x, geometry.channels_last, False), geometry.padding
    if not is_fixed(*sides):
        x, sides = g.padded(x, [(0, 0), (0, 0), *sides]), ((0, 0),) * len(sides)
    shape, options = channels_first(out.shape, geometry.channels_last), _options(geometry, out.rank)
    y = _applied(g, "conv{}d", shape, x, weight, extra=(), paddings=_paddings(sides), **options)
    return laid_out(y, False, geometry.channels_last)


@converts(convolution.convolve_transposed)
def _transposed(
    g: Writer, out: TensorType, y: Tensor, weight: Tensor, *, geometry: Geometry, shape: Shape
) -> Tensor:
    """All that the filter reaches, which is then cut to size."""
    y, shape = laid_out(y, geometry.channels_last, False), channels_first(shape, geometry.channels_last)
    reach, starts = transposed_reach(y, weight, geometry), [before for before, _ in geometry.padding]
    options = _options(geometry, out.rank) | {
        "paddings": _paddings([(0, 0)] * len(reach)),
        "output_padding": [],
    }
    # The size of the result is left empty. It is an operand in two dimensions, and an attribute in three.
    extra = [] if out.rank == 5 else [g.vector([])]
    options |= {} if extra else {"output_size": []}
    x = _applied(g, "conv{}d_transpose", (*shape[:2], *reach), y, weight, extra=extra, **options)
    lacking = [(0, greatest(start + size - full, 0)) for full, start, size in zip(reach, starts, shape[2:])]
    x = cropped(g.padded(x, [(0, 0), (0, 0), *lacking]), starts, shape[2:])
    return laid_out(x, False, geometry.channels_last)


def _pooled(g: Writer, kind: str, x: Tensor, windows: PlainWindows) -> Tensor:
    sides, spans = windows.sides, fixed_shape(_planar(windows.spans, x.ndim))
    if kind == "avg" or not windows.pads_are_attributes:  # Paddle miscounts uneven padding in a mean
        x, sides = (
            g.padded(x, [(0, 0), (0, 0), *sides], 0 if kind == "avg" else -math.inf),
            [(0, 0)] * len(sides),
        )
    options: dict[str, object] = {"kernel_size": Wide(spans)} if x.ndim == 5 else {}
    return _applied(
        g,
        "pool{}d",
        (*x._dims[:2], *windows.counts),
        x,
        extra=[] if options else [g.vector(spans)],
        strides=Wide(fixed_shape(_planar(windows.steps, x.ndim))),
        paddings=Wide(fixed_shape(_paddings(sides))),
        pooling_type=kind,
        exclusive=True,
        ceil_mode=False,
        global_pooling=False,
        adaptive=False,
        **options,
    )


table(
    pools(
        sums=lambda g, x, windows: _pooled(g, "avg", x, windows) * math.prod(windows.spans),
        maxima=lambda g, x, windows: _pooled(g, "max", x, windows),
    )
)
