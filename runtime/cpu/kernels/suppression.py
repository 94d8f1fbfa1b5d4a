"""Non-maximum suppression. A group is one thread's, which compares each box with a vector of kept ones at a time."""

from __future__ import annotations

from ...dtypes import DType, bool_, int64
from ...ops.boxes import overlap
from ...plan.plan import Plan
from ...plan.views import View
from ..assembly import Lanes
from ..kernel import CpuKernel

_WIDTH = 16


def suppress(
    plan: Plan, out: View, boxes: View, groups: View, threshold: View, *, decay: float, inclusive: bool
) -> None:
    count = out.shape[0]
    views = [plan.dense(boxes), plan.dense(groups), threshold, plan.empty((4, count), boxes.dtype), out]
    plan.launch(_suppress, (boxes.dtype, decay, inclusive), views, [count], count, 256 * count)


def _suppress(k: CpuKernel, dtype: DType, decay: float, inclusive: bool) -> None:
    """There is a unit for each box. That of a group's first box does the whole group."""
    boxes, groups, threshold, kept, out = k.buffers(dtype, int64, dtype, dtype, bool_)
    (count,) = k.sizes
    with k.loop(k.begin, k.end) as unit:
        first, group = k.index(unit.index), (groups + unit.index).load()
        before = (groups + k.select(first > 0, first - 1, first)).load()

        def is_in_group(at: Lanes, *_: Lanes) -> Lanes:
            return (at < count) & (groups + k.least(at, count - 1)).load().equals(group)

        # The coordinates of the group's kept boxes lie in the rows of `kept`, from `first` to `end`.
        with k.when(first.equals(0) | before.differs(group)):
            with k.loop_while(is_in_group, [first, first, threshold.load()]) as walk:
                at, end, limit = walk.values
                box = [(boxes + (at * 4 + side)).load() for side in range(4)]
                start = [first, k.constant(True, bool_)]
                with k.loop_while(lambda other, stays, end=end: (other < end) & stays, start) as search:
                    other = search.values[0]
                    live = k.first_lanes(end - other, _WIDTH)
                    others = [(kept + (count * side + other)).load(_WIDTH, live) for side in range(4)]
                    shared = overlap([side.spread(_WIDTH) for side in box], others, inclusive, k.select)
                    search.values = [other + _WIDTH, ~(live & ~(shared <= limit.spread(_WIDTH))).any()]
                stays = search.values[1]
                (out + at).store(stays)
                for side in range(4):
                    (kept + (count * side + end)).store(box[side])
                if decay < 1:
                    limit = k.select(stays & (limit > 0.5), limit * decay, limit)
                walk.values = [at + 1, end + stays.to(int64), limit]
