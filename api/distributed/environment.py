"""The questions that a training script asks about its processes. Only `init_parallel_env` communicates."""

from __future__ import annotations

from oarlock.runtime.mpi.connection import connection, is_connected
from oarlock.runtime.mpi.placement import job_rank, job_size, placement


class Group:
    """All ranks of the job, which are the only group that there is."""

    id, name, backend = 0, "_default_pg", "MPI"

    def __init__(self) -> None:
        self.rank, self.nranks = job_rank(), job_size()
        self.world_size, self.ranks = self.nranks, list(range(self.nranks))


def check_group(group: Group | None) -> None:
    if group is not None and not isinstance(group, Group):
        raise TypeError(f"group must be None or what init_parallel_env() gave, not {group!r}")


def get_world_size(group: Group | None = None) -> int:
    """The number of ranks."""
    check_group(group)
    return job_size()


def get_rank(group: Group | None = None) -> int:
    """This process's number among the ranks, from 0."""
    check_group(group)
    return job_rank()


def init_parallel_env(nccl_config: None = None) -> Group | None:
    """Connects to the other ranks, as the first collective would. A world of one has none, and gives None."""
    if nccl_config is not None:
        raise NotImplementedError("nccl_config is not supported: the ranks communicate through MPI")
    if job_size() == 1:
        return None
    connection()
    return Group()


def is_initialized() -> bool:
    """Whether this process is connected to other ranks."""
    return is_connected()


class ParallelEnv:
    """This process's place in the job. As in Paddle, `local_rank` is `rank`; `device_id` counts on one machine."""

    def __init__(self) -> None:
        self.world_size = self.nranks = job_size()
        self.rank = self.local_rank = job_rank()
        self.device_id = self.dev_id = placement().local_rank
        self.current_endpoint, self.trainer_endpoints = "", [""] * self.nranks  # MPI has no addresses
