"""Runs chains of row-wise kernels tile by tile, so that what passes between them stays in the cache.

A tiled chain takes `TILE` rows through all its kernels before it goes on to the next rows. That only changes
the order in which independent units of work run, so it changes no result. A buffer that never leaves its chain
shrinks to one tile for each thread.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..dtypes import int64, uint8
from ..plan.plan import TILE, Launch
from ..plan.views import Buffer, View, chunks
from ..schedule.arena import Shelf, buffers_of
from ..schedule.blocks import InstructionStep, Step, StepBlock
from ..schedule.scheduler import Scheduler
from .assembly import Pointer
from .kernel import CpuKernel
from .support import support
from .table import KernelTable, kernel_of

_TILES_PER_THREAD = 4  # with fewer, the threads would share the work unevenly
_LEAST_SAVED_BYTES = 1 << 20


# One launch for one tile: its units in a tile, all its units, and an address for each view. An address is the number of
# a shared buffer or None for the scratch area, an offset, and the bytes of one tile there.
_TileCall = tuple[int, int, Sequence[tuple[int | None, int, int]]]


class _TiledLaunch(NamedTuple):
    launch: Launch
    groups: int  # of its units, in one tile


@dataclass
class _Chain:
    """Launches that are moved ahead of the chain or behind it keep their order, and do not cross what they need."""

    rows: int
    members: list[_TiledLaunch] = field(default_factory=list)
    behind: list[Launch] = field(default_factory=list)
    # For each buffer that it writes, a tile's elements.
    pitches: dict[Buffer, int] = field(default_factory=dict)
    read: set[Buffer] = field(default_factory=set)
    used_behind: set[Buffer] = field(default_factory=set)
    written_behind: set[Buffer] = field(default_factory=set)

    def _must_wait(self, launch: Launch) -> bool:
        touched = {view.buffer for view in launch.views}
        return bool(touched & self.written_behind or _written(launch) & self.used_behind)

    def admit(self, launch: Launch) -> bool:
        split = launch.split
        if (
            split is None
            or split.extent % self.rows
            or self._must_wait(launch)
            or kernel_of(launch).may_fault
        ):
            return False
        groups, spare = divmod(split.extent // self.rows * TILE, split.step)
        pitches, written = dict(self.pitches), _written(launch)
        for view, pitch in zip(launch.views, split.pitches):
            if view.buffer in written and view.buffer not in pitches and view.buffer not in self.read:
                pitches[view.buffer] = int(pitch * groups)
            if (view.buffer in written or view.buffer in pitches) and not 0 < pitch * groups == pitches.get(
                view.buffer
            ):
                return False
        if not spare:
            self.members.append(_TiledLaunch(launch, int(groups)))
            self.pitches = pitches
            self.read.update(view.buffer for view in launch.views)
        return not spare

    def is_independent_of(self, launch: Launch) -> bool:
        needs_chain = any(view.buffer in self.pitches for view in launch.views)
        return not (needs_chain or _written(launch) & self.read or self._must_wait(launch))

    def put_behind(self, launch: Launch) -> None:
        self.behind.append(launch)
        self.used_behind.update(view.buffer for view in launch.views)
        self.written_behind |= _written(launch)


def _written(launch: Launch) -> set[Buffer]:
    return {launch.views[at].buffer for at in launch.outputs}


def _is_movable(launch: Launch) -> bool:
    numbers = (launch.units, *launch.sizes, *(view.offset for view in launch.views))
    return bool(launch.outputs) and all(type(number) is int for number in numbers)


class RowTiler:
    def __init__(self, scheduler: Scheduler, kernels: KernelTable, threads: int) -> None:
        self.scheduler, self.kernels, self.threads = scheduler, kernels, threads

    def rewrite(self, block: StepBlock) -> None:
        uses = Counter(buffer for step in block.steps for buffer in buffers_of(step))
        steps: list[Step] = []
        chain: _Chain | None = None
        for step in block.steps:
            launch = step if type(step) is Launch and _is_movable(step) else None
            rows = self._rows_of(launch) if launch else 0
            if chain and launch and chain.admit(launch):
                continue
            if chain and launch and not rows:
                if chain.is_independent_of(launch):
                    steps.append(launch)
                else:
                    chain.put_behind(launch)
                continue
            if chain is not None:
                steps += self._finish(chain, block, uses) + chain.behind
            chain = _Chain(rows)
            if not (launch and rows and chain.admit(launch)):
                chain = None
                steps.append(step)
            for inner in step.blocks if type(step) is InstructionStep else ():
                self.rewrite(inner)
        if chain is not None:
            steps += self._finish(chain, block, uses) + chain.behind
        block.steps = steps

    def _rows_of(self, launch: Launch) -> int:
        """The rows of a chain that this launch could begin; 0 if it has too few."""
        split = launch.split
        enough = (
            split is not None
            and split.has_rows
            and split.extent > (_TILES_PER_THREAD * self.threads - 1) * TILE
        )
        return int(split.extent) if split is not None and enough else 0

    def _finish(self, chain: _Chain, block: StepBlock, uses: Counter[Buffer]) -> list[Launch]:
        launches, scheduler = [member.launch for member in chain.members], self.scheduler
        inside = Counter(view.buffer for launch in launches for view in launch.views)
        private = (set(chain.pitches) & block.owned) - scheduler.boxed
        local = {buffer for buffer in private if inside[buffer] == uses[buffer]}
        if sum(buffer.size * buffer.dtype.itemsize for buffer in local) < _LEAST_SAVED_BYTES:
            return launches
        offsets, size = _lay_out_tiles(launches, local, chain.pitches)
        shared = list(dict.fromkeys(buffer for buffer in inside if buffer not in local))
        calls = []
        for launch, groups in chain.members:
            assert launch.split is not None
            addresses = tuple(
                (None, offsets[v.buffer] + v.offset * width, chain.pitches[v.buffer] * width)
                if v.buffer in local
                else (shared.index(v.buffer), v.offset * width, 0)
                for v in launch.views
                for width in [v.dtype.itemsize]
            )
            calls.append((groups * launch.split.group, launch.units, addresses))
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
            _run_tiles, options, views, [], chunks(chain.rows, TILE), sum(x.work for x in launches)
        )
        scheduler.steps[-1] = replace(scheduler.steps[-1], parts=launches)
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
        for at, (units, total, addresses) in enumerate(calls):
            for place, (buffer, offset, pitch) in enumerate(addresses):
                # A kernel counts from the start of a whole buffer, so a tile's own lies that far ahead of its base.
                address: Pointer = (
                    scratch + tile.index * -pitch if buffer is None else buffers[buffer]
                ) + offset
                k.do(f"store {address}, {args + place}")
            begin = tile.index * units
            k.call(
                "run_part", [table + at, args, k.index(begin), k.index(k.least(begin + units, total))], int64
            )
    k.do(f"store atomic i64 0, {claims + mine} release, align 8")
