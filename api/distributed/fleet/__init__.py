"""The data-parallel part of Paddle's `fleet`."""

from . import utils
from .collective import Fleet
from .strategy import DistributedStrategy

__all__ = [
    "DistributedStrategy", "Fleet", "barrier_worker", "distributed_model", "distributed_optimizer", "init",
    "is_first_worker", "utils", "worker_index", "worker_num",
]  # fmt: skip

_fleet = Fleet()
init, distributed_model, distributed_optimizer = (
    _fleet.init,
    _fleet.distributed_model,
    _fleet.distributed_optimizer,
)
worker_index, worker_num = _fleet.worker_index, _fleet.worker_num
is_first_worker, barrier_worker = _fleet.is_first_worker, _fleet.barrier_worker
