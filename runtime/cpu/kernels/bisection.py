"""Where values belong in sorted rows. Each lane bisects for one value, without a branch."""

from __future__ import annotations

import math

from ...dtypes import DType, int64
from ...ir.symbolic import known
from ...plan.plan import Plan
from ...plan.views import View, chunks
from ..kernel import CpuKernel
from .sorting import ordinal


def searchsorted(plan: Plan, out: View, rows: View, values: View, *, right: bool) -> None:
    leading = len(rows.shape) - 1
    count = math.prod(values.shape[leading:])
    width = 8 if known(count <= 16) else 32  # several registers, so that their loads overlap
    units = math.prod(rows.shape[:leading]) * chunks(count, width)
    views = [plan.dense(rows), plan.dense(values), out]
    plan.launch(_bisect, (rows.dtype, right, width), views, [rows.shape[-1], count], units, 16 * out.size)


def _bisect(k: CpuKernel, dtype: DType, right: bool, width: int) -> None:
    rows, values, out = k.buffers(dtype, dtype, int64)
    length, count = k.sizes
    with k.loop(k.begin, k.end) as unit:
        row, part = k.unravel(unit.index, [k.end, chunks(count, width)])
        at, mask = row * count + part * width, k.first_lanes(count - part * width, width)
        value = ordinal((values + at).load(width, mask))
        # The answer lies from `low` to `low + span`.
        with k.loop_while(
            lambda low, span: span > 0, [k.constant(0, int64, width), k.index(length)]
        ) as search:
            low, span = search.values
            half = span >> 1
            probe = ordinal((rows + (row * length + half)).gather(low, mask))
            is_after = probe <= value if right else probe < value
            search.values = [k.select(is_after, low + (span - half).spread(width), low), half]
        (out + at).store(search.values[0], mask)
