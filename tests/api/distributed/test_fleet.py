"""`fleet` in a world of one. A scenario in scenarios.py runs it on several ranks."""

import pytest

import oarlock as paddle
from oarlock.distributed import fleet


def test_a_world_of_one_keeps_its_model_and_optimizer():
    net, job = paddle.nn.Linear(2, 2), fleet.Fleet()
    optimizer = paddle.optimizer.SGD(0.1, net.parameters())
    with pytest.raises(RuntimeError, match="fleet.init"):
        job.distributed_model(net)
    job.init(is_collective=True)
    assert job.distributed_model(net) is net and job.distributed_optimizer(optimizer) is optimizer
    assert (job.worker_index(), job.worker_num(), job.is_first_worker()) == (0, 1, True)


def test_other_kinds_of_parallelism_are_refused():
    strategy = fleet.DistributedStrategy()
    with pytest.raises(NotImplementedError, match="sharding"):
        strategy.sharding = True
    with pytest.raises(AttributeError, match="no option 'dgc'"):
        strategy.dgc = True
    strategy.hybrid_configs = {"dp_degree": 1, "mp_degree": 2}
    with pytest.raises(NotImplementedError, match="mp_degree=2"):
        fleet.init(is_collective=True, strategy=strategy)
    with pytest.raises(NotImplementedError, match="parameter servers"):
        fleet.init(role_maker=object())
