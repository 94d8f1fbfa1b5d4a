"""A job of three ranks that is launched with `--gpus=0,1`, on the double of CuPy, which has two GPUs."""

import pytest
from gpu.stages import emulated_gpu

import oarlock as paddle
import oarlock.distributed as dist
from oarlock.runtime.mpi.placement import placement

own = ["gpu:0", "gpu:1", "gpu:0"][placement().local_rank]

with emulated_gpu():
    assert paddle.set_device("gpu").name == f"gpu:{dist.ParallelEnv().dev_id}" == own

with emulated_gpu():
    assert paddle.to_tensor([1.0]).cuda().place.name == own and paddle.get_device() == "cpu"

with emulated_gpu():
    assert paddle.set_device("gpu:0").name == "gpu:0"
    dist.init_parallel_env()
    assert paddle.get_device() == "gpu:0"

with emulated_gpu(), pytest.MonkeyPatch.context() as patch:
    patch.delenv(dist.environment.ON_GPUS)
    dist.init_parallel_env()
    assert paddle.get_device() == "cpu"

with emulated_gpu():
    dist.init_parallel_env()
    assert paddle.get_device() == own
    dist.environment.connection().is_cuda_aware = False  # the double's memory is not for MPI
    x, pickled = paddle.to_tensor([dist.get_rank() + 1.0]), []
    dist.all_gather_object(pickled, x)
    dist.all_reduce(x)
    assert [(item.place.name, item.item()) for item in (*pickled, x)] == [(own, n) for n in (1, 2, 3, 6)]
