"""The same boxes round each cell of a feature map. Only the sizes of the tensors that are given are read."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.structure import stack
from oarlock.nn.functional.layouts import in_dtype, require_rank
from oarlock.runtime.dtypes import DType, float32, float64
from oarlock.runtime.ops import movement

from .ragged import counting


def _numbers(given: float | Sequence[float] | None) -> list[float]:
    return [] if given is None else [float(n) for n in (given if isinstance(given, Sequence) else [given])]


def _cells(name: str, x: Tensor) -> tuple[Tensor, Tensor, DType]:
    """The number of each column and of each row, which broadcast to [H, W, 1]."""
    require_rank(name, x, 4, 4)
    dtype = float64 if x.dtype is float64 else float32
    return in_dtype(counting(x._dims[3], 1), dtype), in_dtype(counting(x._dims[2], 1, 1), dtype), dtype


def _tiled(name: str, x: Tensor, sides: Sequence[Tensor], variance: Sequence[float]) -> tuple[Tensor, Tensor]:
    if len(variance) != 4:
        raise ValueError(f"{name}: variance must be four numbers, not {variance}")
    shape = (*x._dims[2:], sides[0]._dims[-1])
    boxes = stack([movement.expand(side, shape=shape) for side in sides], -1)
    return boxes, movement.copy(movement.expand(to_tensor(variance, boxes.dtype, x.place), shape=boxes._dims))


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: float | Sequence[float],
    max_sizes: float | Sequence[float] | None = None,
    aspect_ratios: float | Sequence[float] = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's priors, as fractions of `image`, and their variances. Both are [H, W, priors, 4].

    Each of `min_sizes` gives a square, a box for each other ratio (and with `flip` its inverse), and a square of the
    geometric mean with its `max_sizes`. That comes last, or second with `min_max_aspect_ratios_order`.
    """
    columns, lines, dtype = _cells("prior_box", input)
    require_rank("prior_box", image, 4, 4)
    least, most, steps = _numbers(min_sizes), _numbers(max_sizes), _numbers(steps)
    if len(steps) != 2:
        raise ValueError(f"prior_box: steps must be a step across and a step down, not {steps}")
    if not least or most and (len(most) != len(least) or any(a >= b for a, b in zip(least, most))):
        raise ValueError(f"prior_box: each of max_sizes {most} must exceed its one of min_sizes {least}")
    ratios = [1.0]
    for ratio in _numbers(aspect_ratios):
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    sizes = []
    for at, size in enumerate(least):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if most:
            side = math.sqrt(size * most[at])
            own.insert(1 if min_max_aspect_ratios_order else len(own), (side, side))
        sizes += own
    halves, extents = to_tensor(sizes, dtype, input.place) / 2, image._dims[:1:-1]
    strides = steps if all(steps) else [extent / cells for extent, cells in zip(extents, input._dims[:1:-1])]
    centres = [(cells + offset) * stride for cells, stride in zip((columns, lines), strides)]
    sides = [(centres[at] + sign * halves[:, at]) / extents[at] for sign in (-1, 1) for at in (0, 1)]
    return _tiled("prior_box", input, [side.clip(0, 1) for side in sides] if clip else sides, variance)


def anchor_generator(
    input: Tensor,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Faster R-CNN's anchors, in pixels, and their variances. Both are [H, W, ratios * sizes, 4]."""
    columns, lines, dtype = _cells("anchor_generator", input)
    across, down = stride
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(across * down / ratio) + 0.5)
        sizes += [
            (size / across * width, size / down * math.floor(width * ratio + 0.5)) for size in anchor_sizes
        ]
    halves = (to_tensor(sizes, dtype, input.place) - 1) / 2
    centres = [cells * step + offset * (step - 1) for cells, step in zip((columns, lines), stride)]
    sides = [centres[at] + sign * halves[:, at] for sign in (-1, 1) for at in (0, 1)]
    return _tiled("anchor_generator", input, sides, variances)
