"""`DistributedStrategy`: the options of data parallelism. Those of any other kind of parallelism are refused."""

from __future__ import annotations

import dataclasses
from typing import Any

_INSTEAD = {
    "amp": "use amp.auto_cast",
    "gradient_merge": "use DataParallel.no_sync",
    "recompute": "use fleet.utils.recompute",
    "sync_batch_norm": "use nn.SyncBatchNorm.convert_sync_batchnorm",
    "pipeline": "there is only data parallelism",
    "sharding": "there is only data parallelism",
    "tensor_parallel": "there is only data parallelism",
}


@dataclasses.dataclass(slots=True)
class DistributedStrategy:
    """How `fleet.distributed_model` makes its `DataParallel`."""

    find_unused_parameters: bool = False
    fuse_grad_size_in_MB: float = 32
    last_comm_group_size_MB: float = 1.0
    hybrid_configs: dict[str, int] = dataclasses.field(default_factory=lambda: {"dp_degree": -1})
    # These tune Paddle's transport, and may have any value.
    fuse_all_reduce_ops: bool = True
    nccl_comm_num: int = 1
    sync_nccl_allreduce: bool = True
    without_graph_optimization: bool = True
    # These cannot be turned on.
    amp: bool = False
    gradient_merge: bool = False
    pipeline: bool = False
    recompute: bool = False
    sharding: bool = False
    sync_batch_norm: bool = False
    tensor_parallel: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__slots__:
            raise AttributeError(f"DistributedStrategy has no option {name!r} in oarlock")
        if value and name in _INSTEAD:
            raise NotImplementedError(f"DistributedStrategy.{name} is not supported: {_INSTEAD[name]}")
        object.__setattr__(self, name, value)


def check_degrees(strategy: DistributedStrategy, ranks: int) -> None:
    """Every rank has the whole model."""
    for key, degree in strategy.hybrid_configs.items():
        if degree not in ((-1, ranks) if key == "dp_degree" else (1,)):
            raise NotImplementedError(
                f"hybrid_configs has {key}={degree!r}, but there is only data parallelism, over all {ranks} ranks"
            )
