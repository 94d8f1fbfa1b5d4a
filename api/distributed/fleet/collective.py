"""`Fleet`: another spelling of `init_parallel_env` and `DataParallel`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from oarlock.eager.layers import Layer
from oarlock.framework import in_dynamic_mode

from ..communication import barrier
from ..environment import get_rank, get_world_size, init_parallel_env
from ..parallel import DataParallel
from .strategy import DistributedStrategy, check_degrees

if TYPE_CHECKING:
    from oarlock.optimizer import Optimizer


class Fleet:
    """The job's strategy. The functions of `fleet` are the methods of one instance."""

    def __init__(self) -> None:
        self._strategy: DistributedStrategy | None = None

    def init(
        self,
        role_maker: None = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: int | str = "INFO",
    ) -> Fleet:
        """Connects to the other ranks. `log_level` is that of this module's logger."""
        if role_maker is not None or (not is_collective and get_world_size() > 1):
            raise NotImplementedError(
                "fleet has no parameter servers in oarlock: pass is_collective=True, and no role_maker"
            )
        logger = logging.getLogger(__name__)
        logger.setLevel(log_level)
        self._adopt(DistributedStrategy() if strategy is None else strategy)
        init_parallel_env()
        logger.debug("rank %d of %d has joined", get_rank(), get_world_size())
        return self

    def _adopt(self, strategy: DistributedStrategy) -> None:
        if not isinstance(strategy, DistributedStrategy):
            raise TypeError(f"strategy must be a DistributedStrategy, not {strategy!r}")
        check_degrees(strategy, get_world_size())
        self._strategy = strategy

    def distributed_model(self, model: Layer) -> Layer:
        """`model` in a `DataParallel`. In a world of one, as in Paddle, it is `model` itself."""
        strategy = self._strategy
        if strategy is None:
            raise RuntimeError("call fleet.init(is_collective=True) before fleet.distributed_model")
        if get_world_size() == 1:
            return model
        sizes = strategy.fuse_grad_size_in_MB, strategy.last_comm_group_size_MB
        return DataParallel(model, None, *sizes, strategy.find_unused_parameters)

    def distributed_optimizer(
        self, optimizer: Optimizer, strategy: DistributedStrategy | None = None
    ) -> Optimizer:
        """`optimizer` itself, since `backward()` has averaged the gradients. `strategy` replaces that of `init`."""
        if not in_dynamic_mode() and get_world_size() > 1:
            raise NotImplementedError(
                "fleet does not average the gradients of a static program: use to_static"
            )
        if strategy is not None:
            self._adopt(strategy)
        return optimizer

    def worker_index(self) -> int:
        """This process's rank."""
        return get_rank()

    def worker_num(self) -> int:
        """The number of ranks."""
        return get_world_size()

    def is_first_worker(self) -> bool:
        """Whether this is rank 0."""
        return get_rank() == 0

    def barrier_worker(self) -> None:
        """Waits until every rank has called it."""
        barrier()
