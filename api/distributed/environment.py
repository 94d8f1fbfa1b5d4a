"""The questions that a training script asks about its processes. Only `init_parallel_env` communicates."""

from __future__ import annotations

import os

from oarlock.device import cuda, set_device
from oarlock.runtime.mpi.connection import connection, is_connected
from oarlock.runtime.mpi.placement import job_rank, job_size, rank_gpu

ON_GPUS = "OARLOCK_LAUNCHED_ON_GPUS"  # the launcher sets it for --devices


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
    """Connects to the other ranks, as the first collective would. A world of one has none, and gives None.

    In a job that was launched with `--devices`, this rank's GPU becomes the default device.
    """
    if nccl_config is not None:
        raise NotImplementedError("nccl_config is not supported: the ranks communicate through MPI")
    if os.environ.get(ON_GPUS) and cuda.device_count():
        set_device("gpu")
    if job_size() == 1:
        return None
    connection()
    return Group()


def is_available() -> bool:
    """Whether this package can be used. It always can: a world of one needs no MPI."""
    return True


def is_initialized() -> bool:
    """Whether this process is connected to other ranks."""
    return is_connected()


class ParallelEnv:
    """This process's place in the job. As in Paddle, `local_rank` is `rank`."""

    def __init__(self) -> None:
        self.world_size = self.nranks = job_size()
        self.rank = self.local_rank = job_rank()
        self.current_endpoint, self.trainer_endpoints = "", [""] * self.nranks  # MPI has no addresses

    @property
    def device_id(self) -> int:
        """The number of this rank's GPU: its number on its machine, modulo the GPUs that it sees, if any."""
        return rank_gpu(cuda.device_count())

    dev_id = device_id
