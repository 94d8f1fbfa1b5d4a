"""The one step of detection that is sequential: non-maximum suppression. A box is `(x1, y1, x2, y2)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ..devices import Array
from ..dtypes import bool_, int64
from ..ir.symbolic import require
from ..ir.types import TensorType
from .elementwise import common_dtype
from .matrices import WIDE_REALS
from .op import Op
from .samples import Sample, between, fixed, positive


def overlap(a: Sequence[Any], b: Sequence[Any], inclusive: bool, where: Callable[..., Any]) -> Any:
    """Intersection over union, from the four coordinates of each box: arrays, tensors or registers.

    `inclusive` coordinates number pixels, so a box is one wider and higher than their difference.
    `where(test, x, y)` chooses, and has to take a number for `x`.
    """

    def area(x1: Any, y1: Any, x2: Any, y2: Any) -> Any:
        return (x2 - x1 + 1) * (y2 - y1 + 1) if inclusive else (x2 - x1) * (y2 - y1)

    own = [where((box[2] < box[0]) | (box[3] < box[1]), 0, area(*box)) for box in (a, b)]
    lows = [where(a[at] < b[at], b[at], a[at]) for at in (0, 1)]
    highs = [where(b[at] < a[at], b[at], a[at]) for at in (2, 3)]
    shared, apart = area(*lows, *highs), (a[2] < b[0]) | (b[2] < a[0]) | (a[3] < b[1]) | (b[3] < a[1])
    return where(apart, 0, shared / (own[0] + own[1] - shared))


def _infer_suppress(
    boxes: TensorType, groups: TensorType, threshold: TensorType, *, decay: float, inclusive: bool
) -> TensorType:
    common_dtype("nms", WIDE_REALS, boxes, threshold)
    error = lambda: ValueError(f"nms takes boxes of [N, 4] and their groups, not {boxes} and {groups}")
    require(boxes.rank == 2 and groups.rank == 1 and groups.dtype is int64 and threshold.rank == 0, error)
    require((boxes.shape[1] == 4) & (boxes.shape[0] == groups.shape[0]), error)
    return TensorType(groups.shape, bool_)


def _suppress(
    xp: ModuleType, boxes: Array, groups: Array, threshold: Array, *, decay: float, inclusive: bool
) -> Array:
    """In each round, every group keeps its first box, and loses those that overlap a kept one too much."""
    kept, left = xp.zeros(len(groups), bool), xp.arange(len(groups))
    runs, worst = xp.cumsum(groups != xp.roll(groups, 1)), xp.full(len(groups), -xp.inf, boxes.dtype)
    while len(left):
        firsts = left[xp.searchsorted(runs[left], runs[left])]
        kept[firsts] = True
        threshold = threshold * decay if decay < 1 and threshold > 0.5 else threshold
        worst = xp.maximum(worst, overlap(boxes[left].T, boxes[firsts].T, inclusive, xp.where))
        stays = (worst <= threshold) & (left != firsts)
        left, worst = left[stays], worst[stays]
    return kept


def _boxes(count: int) -> Callable[..., Array]:
    return lambda rng, dtype: positive(count, 4)(rng, dtype) + fixed([0, 0, 1, 1], dtype)(rng, dtype)


suppress = Op(
    # Whether each box is kept: it is, unless it overlaps an earlier kept one of its group by more than `threshold`.
    # A group is a run of equal numbers. Each kept box multiplies a threshold above 0.5 by a `decay` below 1.
    "suppress",
    infer=_infer_suppress,
    kernel=_suppress,
    exact=False,  # the same answer, but slower
    samples=[
        Sample(_boxes(70), fixed([3] * 60 + [0] + [3] * 9), between(0.6, 0.7), decay=1.0, inclusive=False),
        Sample(_boxes(20), fixed([1] * 20), between(0.8, 0.9), decay=0.9, inclusive=True),
        Sample(_boxes(0), fixed([], "int64"), between(0.3, 0.5), decay=1.0, inclusive=False),
    ],
)
