"""Non-maximum suppression, as a loop. The frameworks' own ops have no decay, and other rules for empty boxes."""

from __future__ import annotations

import math

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.dtypes import int32, int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import boxes as ops
from oarlock.runtime.ops.arithmetic import maximum, not_equal, scalar
from oarlock.runtime.ops.indexed import put, take
from oarlock.runtime.ops.movement import expand, transpose
from oarlock.runtime.ops.scans import cumsum
from oarlock.runtime.ops.searching import nonzero
from oarlock.runtime.ops.sources import iota

from .elementwise import choose
from .movement import axis_window
from .table import as_dtype, converts, unchanged
from .target import Target


@converts(ops.suppress, widen=unchanged)
def _suppress(
    g: Target,
    out: TensorType,
    boxes: Tensor,
    groups: Tensor,
    threshold: Tensor,
    *,
    decay: float,
    inclusive: bool,
) -> Tensor:
    """The rounds of the op's NumPy kernel. `left` are the boxes that are neither kept nor lost yet."""
    sides = transpose(boxes, perm=(1, 0))

    def sized(value: Value) -> Tensor:
        return wrap(g.named(g.name(value), TensorType((g.size_of(value, 0),), value.tensor_type.dtype)))

    def numbered(runs: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each element begins a run of equal ones, and how many have begun by then."""
        places = iota.like(runs, shape=runs._dims)
        begins = not_equal(runs, take(runs, places - 1, axis=0)) | (places == 0)
        return begins, cumsum(as_dtype(begins, int64), axis=0, reverse=False)

    def corners(index: Tensor) -> list[Tensor]:
        return [take(axis_window(sides, 0, side), index, axis=0) for side in range(4)]

    def turn(*carried: Value) -> list[Value]:
        kept, limit, left = wrap(carried[0]), wrap(carried[1]), sized(carried[2])
        worst = wrap(g.named(g.name(carried[3]), TensorType(left._dims, boxes.dtype)))
        begins, begun = numbered(take(runs, left, axis=0))
        firsts = take(left, nonzero(begins), axis=0)
        kept = put(kept, firsts, expand(scalar(kept, 1), shape=firsts._dims), axis=0, add=False)
        limit = choose(limit > 0.5, limit * decay, limit) if decay < 1 else limit
        shared = ops.overlap(corners(left), corners(take(firsts, begun - 1, axis=0)), inclusive, choose)
        worst = maximum(worst, shared)
        stays = nonzero((worst <= limit) & ~begins)
        results = kept, limit, take(left, stays, axis=0), take(worst, stays, axis=0)
        return [g.number(stays._dims[0] > 0), *map(value_in, results)]

    runs, everyone = numbered(groups)[1], iota.like(groups, shape=out.shape)
    initial = (
        as_dtype(everyone * 0, int32),
        threshold,
        everyone,
        expand(scalar(boxes, -math.inf), shape=out.shape),
    )
    kinds = [value_in(x).type for x in initial[:2]] + [TensorType((None,), x.dtype) for x in initial[2:]]
    return wrap(g.loop(out.shape[0] > 0, list(map(value_in, initial)), kinds, turn)[0]) > 0
