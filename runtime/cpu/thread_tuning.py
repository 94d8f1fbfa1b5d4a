"""Whether a kernel of a few microseconds gains from more threads depends on how near the cores are, and how busy.

So a graph that has such kernels times itself. In each period it tries the other choice for a few calls, and then
keeps the one that took less time for its work. No result depends on the choice. The code is in `thread_tuning.ll`.
"""

from __future__ import annotations

import struct

from ..plan.plan import Launch
from ..schedule.blocks import InstructionStep, StepBlock

GRAIN = 40_000  # the least work, in cycles, that is always worth handing to another thread
FINE_GRAIN = 2_500  # the least that may be
PERIOD, TRIAL = 512, 10  # calls
FIRST_TRIAL = 12  # calls before it
_SETTLING = 2  # calls after a change that do not count, while workers wake and caches fill
# Of the time alone. A tie goes to sharing: a worker that wakes on the caller's core is moved only if it is kept busy.
_MOST_SHARE = 1.03

RECORD = "@sharing = internal global [6 x i64] zeroinitializer, align 64\n"
CALL_WORDS = 4
FUNCTIONS = ("sharing_begin", "sharing_run", "sharing_end")
SETTINGS = {
    "period": PERIOD,
    "trial": TRIAL,
    "first_place": PERIOD - FIRST_TRIAL,
    "settling": _SETTLING,
    "boost": GRAIN // FINE_GRAIN,
    "most_share": "0x" + struct.pack(">d", _MOST_SHARE).hex(),
}


def is_in_doubt(block: StepBlock) -> bool:
    """Whether any kernel is, or may be, of a size for which the choice matters."""
    works = [step.work for step in block.steps if type(step) is Launch]
    if any(type(work) is not int or FINE_GRAIN <= work // 2 < GRAIN for work in works):
        return True
    return any(
        is_in_doubt(inner) for step in block.steps if type(step) is InstructionStep for inner in step.blocks
    )
