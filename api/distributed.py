"""The questions that a training script asks about its processes. Training in several is not supported."""

import os
from typing import Any

__all__ = ["ParallelEnv", "get_rank", "get_world_size", "init_parallel_env", "is_initialized"]


def get_world_size(group: Any = None) -> int:
    """The number of training processes: 1. Under a launcher that started more, it is an error."""
    if group is not None:
        raise NotImplementedError("Process groups are not supported, so group must be None")
    if (count := int(os.environ.get("PADDLE_TRAINERS_NUM", "1"))) != 1:
        raise NotImplementedError(f"PADDLE_TRAINERS_NUM is {count}, but oarlock trains in one process only")
    return 1


def get_rank(group: Any = None) -> int:
    """This process's number among the training processes: 0."""
    return get_world_size(group) - 1


def init_parallel_env(nccl_config: Any = None) -> None:
    """Checks that this is the only training process, which leaves nothing to connect to."""
    if nccl_config is not None:
        raise NotImplementedError("nccl_config needs a GPU, which is not supported")
    get_world_size()


def is_initialized() -> bool:
    """Whether this process is connected to others. It never is."""
    return False


class ParallelEnv:
    """This process's place among the training processes."""

    def __init__(self) -> None:
        self.world_size = self.nranks = get_world_size()
        self.rank = self.local_rank = get_rank()
        self.device_id = self.dev_id = 0
        self.current_endpoint, self.trainer_endpoints = "", [""]
