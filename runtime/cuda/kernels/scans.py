"""Running results along one axis, in the order of `plan.loops.Scan`. A thread does a line, or a block of one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dtypes import DType
from ...ir.symbolic import least
from ...plan.loops import SCAN_BLOCK, Scan
from ...plan.plan import Plan
from ...plan.views import View, chunks
from ..source import CudaKernel, Index, KernelArray, Scalar


def scan(how: Scan, plan: Plan, out: View, *views: View, axis: int, reverse: bool) -> None:
    outer, length, inner = math.prod(out.shape[:axis]), out.shape[axis], math.prod(out.shape[axis + 1 :])
    sources = [plan.dense(view) for view in views]
    sizes = [length, inner, *(((length - 1) * inner, -inner) if reverse else (0, inner))]
    if not how.in_blocks or (type(length) is int and length <= SCAN_BLOCK):
        lines = outer * inner * least(length, 1)
        return plan.launch(_scan_lines, (out.dtype, len(views), how), [*sources, out], sizes, lines, 0)
    totals = plan.empty((outer, chunks(length, SCAN_BLOCK), inner), how.carried(out.dtype))
    running = plan.empty(totals.shape, totals.dtype)
    plan.launch(_total_blocks, (out.dtype, how), [*sources, totals], sizes, totals.size, 0)
    scan(Scan(how.step), plan, running, totals, axis=1, reverse=False)
    plan.launch(_scan_blocks, (out.dtype, how), [*sources, running, out], sizes, totals.size, 0)


class _ScanLine:
    """This thread's line, and its block of it from `start` up to `stop`."""

    def __init__(self, k: CudaKernel, sources: Sequence[KernelArray], how: Scan, in_blocks: bool) -> None:
        length, self.inner, first, self._stride = k.sizes
        k.skip_surplus_threads()
        k.unrolling = 16
        outer, block, column = k.unravel(
            k.unit, [k.units, chunks(length, SCAN_BLOCK) if in_blocks else 1, self.inner]
        )
        self.start = block * SCAN_BLOCK
        self.stop = k.least(self.start + SCAN_BLOCK, length) if in_blocks else length
        self._origin = outer * length * self.inner + column + first
        self._sources, self._carried = sources, how.carried(sources[0].dtype)

    def offset(self, position: Index) -> Index:
        return self._origin + position * self._stride

    def elements(self, position: Index) -> list[Scalar]:
        return [source[self.offset(position)].to(self._carried) for source in self._sources]

    def scan_into(self, target: KernelArray, how: Scan, before: Scalar | None = None) -> None:
        store = lambda position, result: target.__setitem__(self.offset(position), result)
        how.write(target.kernel, self.start, self.stop, self.elements, store, before)


def _scan_lines(k: CudaKernel, dtype: DType, count: int, how: Scan) -> None:
    *sources, target = k.buffers(*[dtype] * (count + 1))
    _ScanLine(k, sources, how, in_blocks=False).scan_into(target, how)


def _total_blocks(k: CudaKernel, dtype: DType, how: Scan) -> None:
    source, totals = k.buffers(dtype, how.carried(dtype))
    line = _ScanLine(k, [source], how, in_blocks=True)
    totals[k.unit] = how.write(k, line.start, line.stop, line.elements, lambda position, result: None)


def _scan_blocks(k: CudaKernel, dtype: DType, how: Scan) -> None:
    source, running, target = k.buffers(dtype, how.carried(dtype), dtype)
    line = _ScanLine(k, [source], how, in_blocks=True)
    with k.when(line.start.equals(0)):
        line.scan_into(target, how)
    with k.when(line.start > 0):
        line.scan_into(target, how, running[k.unit - line.inner])
