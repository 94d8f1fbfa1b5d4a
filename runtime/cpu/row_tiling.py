"""Runs chains of row-wise kernels tile by tile, so that what passes between them stays in the cache.

A tiled chain takes some rows through all its kernels before it goes on to the next rows. That only changes
the order in which independent units of work run, so it changes no result. A buffer that never leaves its chain
shrinks to one tile for each thread.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..dtypes import int64, uint8
from ..plan.plan import Launch
from ..plan.views import Buffer, View
from ..schedule.arena import Shelf, buffers_of
from ..schedule.blocks import InstructionStep, Step, StepBlock
from ..schedule.scheduler import Scheduler
from .assembly import Pointer
from .chains import Chain, best_chain
from .kernel import CpuKernel
from .support import support
from .table import KernelTable, kernel_of

_TILES_PER_THREAD = 4  # with fewer, the threads would share the work unevenly


# One launch for one tile: its units in a tile, all its units, whether it may fault, and an address for each view. An
# address is the number of a shared buffer or None for the scratch area, an offset, and the bytes of one tile there.
_TileCall = tuple[int, int, bool, Sequence[tuple[int | None, int, int]]]


class RowTiler:
    def __init__(self, scheduler: Scheduler, kernels: KernelTable, threads: int) -> None:
        self.scheduler, self.kernels, self.threads = scheduler, kernels, threads

    def rewrite(self, block: StepBlock) -> None:
        uses = Counter(buffer for step in block.steps for buffer in buffers_of(step))
        private = {buffer: uses[buffer] for buffer in block.owned - self.scheduler.boxed}
        steps: list[Step] = list(block.steps)
        at = 0
        while at < len(steps):
            if chain := best_chain(steps, at, private, _TILES_PER_THREAD * self.threads):
                steps[at : at + chain.length] = [*chain.ahead, *self._tiled(chain, block), *chain.behind]
                continue
            if type(step := steps[at]) is InstructionStep:
                for inner in step.blocks:
                    self.rewrite(inner)
            at += 1
        block.steps = steps

    def _tiled(self, chain: Chain, block: StepBlock) -> list[Launch]:
        launches, scheduler, local = [member.launch for member in chain.members], self.scheduler, chain.local
        offsets, size = _lay_out_tiles(launches, local, chain.pitches)
        shared = list(
            dict.fromkeys(v.buffer for launch in launches for v in launch.views if v.buffer not in local)
        )
        calls = []
        for launch, units, _ in chain.members:
            addresses = tuple(
                (None, offsets[v.buffer] + v.offset * width, chain.pitches[v.buffer] * width)
                if v.buffer in local
                else (shared.index(v.buffer), v.offset * width, 0)
                for v in launch.views
                for width in [v.dtype.itemsize]
            )
            calls.append((units, launch.units, kernel_of(launch).may_fault, addresses))
        first, *_ = map(self.kernels.add, launches)
        scheduler.block, scheduler.steps, scheduler.origin = block, [], ()
        table = View(self.kernels.buffer, (), (), first)
        claims, scratch = (
            scheduler.empty((self.threads,), int64),
            scheduler.empty((self.threads * size,), uint8),
        )
        scheduler.fill(claims, 0)
        views = [table, claims, scratch, *(View(buffer, (), ()) for buffer in shared)]
        options = tuple(calls), len(shared), self.threads, size
        scheduler.launch(
            _run_tiles, options, views, [], math.ceil(1 / chain.share), sum(x.work for x in launches)
        )
        scheduler.steps[-1] = replace(scheduler.steps[-1], parts=launches, overlays=list(chain.overlays()))
        return scheduler.steps


def _lay_out_tiles(
    launches: list[Launch], local: set[Buffer], pitches: dict[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    last = {view.buffer: launch for launch in launches for view in launch.views}
    shelf, placed = Shelf(), set[Buffer]()
    for launch in launches:
        used = [buffer for buffer in dict.fromkeys(view.buffer for view in launch.views) if buffer in local]
        ending = [buffer for buffer in used if last[buffer] is launch]
        for buffer in used:
            if buffer not in placed:
                placed.add(buffer)
                shelf.place(buffer, pitches[buffer], launch, ending)
        for buffer in ending:
            shelf.free(buffer)
    return shelf.arranged()


def _run_tiles(k: CpuKernel, calls: Sequence[_TileCall], shared: int, threads: int, size: int) -> None:
    table, claims, scratch, *buffers = k.buffers(int64, int64, *[uint8] * (1 + shared))
    k.imports = support().symbols
    # No more than `threads` calls run at once, so one of the scratch areas is free, or is just being given up.
    look, found, slot = k.fresh("look"), k.fresh("found"), k.stack(int64, 1)
    slot.store(k.index(0))
    k.jump(look)
    k.start(look)
    mine = slot.load()
    slot.store((mine + 1) % threads)
    k.branch(k.value(f"atomicrmw xchg {claims + mine}, i64 1 acquire", int64).equals(0), found, look)
    k.start(found)
    scratch += mine * size
    args = k.stack(int64, max(len(addresses) for *_, addresses in calls))
    with k.loop(k.begin, k.end) as tile:
        for at, (units, total, may_fault, addresses) in enumerate(calls):
            for place, (buffer, offset, pitch) in enumerate(addresses):
                # A kernel counts from the start of a whole buffer, so a tile's own lies that far ahead of its base.
                address: Pointer = (
                    scratch + tile.index * -pitch if buffer is None else buffers[buffer]
                ) + offset
                k.do(f"store {address}, {args + place}")
            begin = tile.index * units
            end = k.least(begin + units, total)
            status = k.call("run_part", [table + at, args, k.index(begin), k.index(end)], int64)
            if may_fault:
                k.fault(status.differs(0))
    k.do(f"store atomic i64 0, {claims + mine} release, align 8")
