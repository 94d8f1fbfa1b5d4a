"""Running results along one axis. Elements join strictly in order, so a thread does a whole line."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...dtypes import DType, float32, float64
from ...fusion.plan import Plan
from ...fusion.views import View
from ...ir.symbolic import least
from ..source import Index, Kernel, Scalar


def scan(
    step: Callable[..., Scalar], wide: bool, plan: Plan, out: View, *views: View, axis: int, reverse: bool
) -> None:
    outer, length, inner = math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :])
    options = out.dtype, float64 if wide and out.dtype is float32 else out.dtype, len(views), step
    buffers, lines = [*[plan.dense(view) for view in views], out], outer * inner * least(length, 1)
    first, stride = ((length - 1) * inner, -inner) if reverse else (0, inner)
    plan.launch(_scan, options, buffers, [length, inner, first, stride], lines, 0)


def _scan(k: Kernel, dtype: DType, carried: DType, count: int, step: Callable[..., Scalar]) -> None:
    (*sources, target), (length, inner, first, stride) = k.buffers(*[dtype] * (count + 1)), k.sizes
    k.skip_surplus_threads()
    outer, column = k.unravel(k.unit, [None, inner])
    start: Index = outer * length * inner + column + first
    target[start] = initial = sources[-1][start]
    with k.loop(1, length, 1, [initial.to(carried)]) as loop:
        at = start + loop.index * stride
        loop.values = [step(k, loop.values[0], *[source[at].to(carried) for source in sources])]
        target[at] = loop.values[0]
