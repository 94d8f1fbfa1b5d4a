"""A graph compiled to machine code."""

from __future__ import annotations

from ..ir.graph import Region
from ..plan.plan import Launch
from ..schedule.arena import lay_out
from ..schedule.blocks import InstructionStep, StepBlock
from . import compiler
from .calling import CallSignature, caller
from .driver import Driver
from .row_tiling import RowTiler
from .scheduler import CpuScheduler
from .scripts import Scripts
from .support import header, support
from .table import KernelTable
from .thread_tuning import GRAIN, is_in_doubt


def _is_brief(block: StepBlock) -> bool:
    """Whether running it takes less time than handing the GIL over would."""
    work = [step.work for step in block.steps if type(step) is Launch]
    if any(type(step) is InstructionStep and step.blocks for step in block.steps):
        return False
    fixed = [cycles for cycles in work if type(cycles) is int]
    return len(fixed) == len(work) and sum(fixed) + 20 * len(work) < GRAIN


class CpuExecutable:
    """`run(args)` takes and gives NumPy arrays, numbers and `Handle`s.

    It raises `Fault` where eager mode would raise, and where a number leaves int64.
    """

    def __init__(self, graph: Region) -> None:
        signature, scheduler = CallSignature.of(graph), CpuScheduler()
        block = signature.schedule(graph, scheduler)
        self.graph, self.kernels = graph, KernelTable()
        RowTiler(scheduler, self.kernels, support().threads).rewrite(block)
        layout = lay_out(block, scheduler.boxed)
        self.workspace_bytes = layout.size
        constants = {buffer: array for buffer, array in scheduler.external.items() if array is not None}
        passed = [place for place in (*block.params, *block.results) if place in scheduler.external]
        scripts = Scripts()
        driver = Driver(
            layout, [*passed, *constants, scripts.buffer, self.kernels.buffer], self.kernels, scripts
        )
        with scheduler.builder.activated():
            source = driver.write(block, support().threads > 1 and is_in_doubt(block))
        library = compiler.load(source, ["driver"], support().symbols, driver.optimisation_level)

        fixed = [*constants.values(), scripts.finish(), self.kernels.finish()]
        work, parts = 0 if _is_brief(block) else GRAIN, signature.part_offsets()
        offsets = [0] * (2 + len(passed) - len(parts)) + parts + [0] * len(fixed)
        self.launches = self.kernels.launches
        self.run = caller(
            signature,
            header(library["driver"], 1, work, [], offsets, dense=True),
            layout.size if driver.needs_workspace else 0,
            fixed,
            owners=(library, self.kernels),
        )
