"""Where this process stands in its job. The launcher's variables tell, so asking never communicates."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from typing import NamedTuple

from .quota import cpu_quota


class Placement(NamedTuple):
    """The local rank and size count the ranks on this machine only."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


# The variables for each field. An `mpiexec` comes first, because it may itself have been started by Slurm.
_LAUNCHERS = (
    (
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),
)
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NODEID")


def _numbers(names: tuple[str, ...]) -> list[int] | None:
    return [int(os.environ[name]) for name in names] if all(name in os.environ for name in names) else None


def _tasks_per_node() -> list[int]:
    """Slurm writes `2(x3),1` for three nodes with two tasks and a fourth with one."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def read_placement() -> Placement:
    for names in _LAUNCHERS:
        if found := _numbers(names):
            return Placement(*found)
    if found := _numbers(_SLURM):
        rank, size, local_rank, node = found
        return Placement(rank, size, local_rank, _tasks_per_node()[node])
    if found := _numbers(("PMI_RANK", "PMI_SIZE")):  # such a launcher knows of one machine only
        return Placement(*found, *found)
    return Placement()


_read_once = functools.cache(read_placement)


def placement() -> Placement:
    return _read_once()


def _checked() -> Placement:
    """Under Paddle's own launcher, each process would train alone and take itself for rank 0."""
    if placement().size == 1 and (count := os.environ.get("PADDLE_TRAINERS_NUM", "1")) != "1":
        raise RuntimeError(
            f"PADDLE_TRAINERS_NUM is {count}, but no MPI launcher started this process. "
            "Use mpiexec, or python -m oarlock.distributed.launch."
        )
    return placement()


def job_rank() -> int:
    return _checked().rank


def job_size() -> int:
    return _checked().size


def rank_gpu(count: int) -> int:
    """This rank's GPU, of the `count` that it sees. A scheduler may show each rank only one."""
    return placement().local_rank % count if count else placement().local_rank


def usable_cores() -> int:
    """This rank's share of the machine and of its quota. Cores that it is bound to are its share already."""
    own = shared = set(range(os.cpu_count() or 1))
    if hasattr(os, "sched_getaffinity"):
        own = shared = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):
            shared = own | os.sched_getaffinity(os.getppid())
    total = int(min(len(shared), cpu_quota()))
    return max(1, min(len(own), total // placement().local_size))
