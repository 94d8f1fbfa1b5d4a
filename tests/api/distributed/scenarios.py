"""What every rank of a test job runs: `python scenarios.py name ...`. Many scenarios share a job, to save starts.

The independent answer is NumPy's for a collective, and for training that of one process on the whole batch.
"""

import copy
import functools
import sys
import tempfile
import time
import types

import numpy as np
import pytest

import oarlock as paddle
import oarlock.distributed as dist
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import to_static
from oarlock.runtime.mpi import exchange
from oarlock.runtime.ops import collectives

RANK, SIZE = dist.get_rank(), dist.get_world_size()
LAST = SIZE - 1
SCENARIOS = {}


def scenario(*sizes):
    def register(function):
        SCENARIOS[function.__name__] = function, sizes
        return function

    return register


def draw(seed, *shape, dtype="float32"):
    return (np.random.default_rng(seed).normal(size=shape) * 3).astype(paddle.ones([], dtype).numpy().dtype)


def gathered(obj):
    found = []
    dist.all_gather_object(found, obj)
    return found


def weights(model):
    return [tensor.numpy() for tensor in model.state_dict().values()]


def assert_same_everywhere(value):
    for other in gathered(value):
        assert_same_bits(other, value)


def assert_close(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=tolerance, atol=tolerance)


def in_step():
    """Fails if a rank has run a collective more or less than the others."""
    assert gathered(RANK) == list(range(SIZE))


@scenario(2, 3)
def the_environment_agrees_with_mpi():
    from mpi4py import MPI

    group, env = dist.init_parallel_env(), dist.ParallelEnv()
    assert (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size) == (RANK, SIZE) == (env.rank, env.nranks)
    assert (dist.get_rank(group), group.ranks) == (RANK, list(range(SIZE)))
    gpus = paddle.device.cuda.device_count() or SIZE
    # With more ranks than cores, Open MPI numbers a machine's ranks in an order of its own.
    assert sorted(gathered(env.device_id)) == sorted(rank % gpus for rank in range(SIZE))
    assert dist.is_initialized()


@scenario(3)
def reductions_combine_in_the_order_of_the_ranks():
    ops = dist.ReduceOp
    folds = {
        ops.SUM: np.add,
        ops.MAX: np.maximum,
        ops.MIN: np.minimum,
        ops.PROD: np.multiply,
        ops.AVG: np.add,
    }
    for dtype in ("float32", "float64", "float16", "bfloat16", "complex64", "int64", "uint8", "bool"):
        for shape in ((), (0, 2), (2,), (7, 5), (70001,)):
            arrays = [draw(rank, *shape, dtype=dtype) for rank in range(SIZE)]
            wide = [array.astype("float32") if "16" in dtype else array for array in arrays]
            for op, fold in folds.items():
                x = paddle.to_tensor(np.asarray(arrays[RANK]))
                unordered = dtype == "complex64" and op in (ops.MAX, ops.MIN)
                if unordered or (op == ops.AVG and not x.dtype.differentiable):
                    with pytest.raises(TypeError, match="all_reduce"):
                        dist.all_reduce(x, op)
                    continue
                assert dist.all_reduce(x, op, sync_op=False).wait()
                expected = np.asarray(functools.reduce(fold, wide))
                expected = np.asarray(expected / SIZE if op == ops.AVG else expected).astype(arrays[0].dtype)
                if dtype == "complex64" and op == ops.PROD:  # NumPy's own loops differ in their use of FMA
                    assert_close([x], [expected])
                else:
                    assert_same_bits(x, expected, f"{dtype} {shape} {op}")


def every_collective(x):
    shared, total, part, rows, grid = x + 0, x + 0, paddle.zeros_like(x), [None], paddle.stack([x, x], 1)
    dist.broadcast(shared, LAST)
    dist.reduce(total, 1, dist.ReduceOp.MAX)
    dist.barrier()
    dist.scatter(part, [x * rank for rank in range(SIZE)] if RANK == 1 else None, src=1)
    dist.all_gather(rows, x)
    dist.all_reduce(grid[:, 1])
    return shared, total, part, rows, grid


@scenario(2, 3)
def collectives_give_the_same_eagerly_and_captured():
    captured = to_static(every_collective, full_graph=True)
    for call in range(3):
        arrays = [draw(rank + call, 4) for rank in range(SIZE)]
        own, total = arrays[RANK], functools.reduce(np.add, arrays)
        greatest = np.max(arrays, 0) if RANK == 1 else own
        expected = arrays[LAST], greatest, arrays[1] * RANK, arrays, np.stack([own, total], 1)
        function = captured if call >= RANK else every_collective  # the ranks capture at different calls
        assert_same_bits(function(paddle.to_tensor(own)), expected)
    assert (captured.stats.captures, captured.stats.eager_calls) == (1, 0)


@scenario(2, 3)
def large_arrays_travel_in_pieces():
    class Metered:
        """Notes how many bytes each array that MPI is given has."""

        def __getattr__(self, name):
            def call(*args):
                arrays = [arg[0] if isinstance(arg, list) else arg for arg in args]
                sizes.extend(array.nbytes for array in arrays if isinstance(array, np.ndarray))
                return getattr(comm, name)(*args)

            return call

    sizes, comm = [], exchange.connection().comm
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exchange, "PIECE_BYTES", 48)
        patch.setattr(exchange.connection(), "comm", Metered())
        for count in (0, 1, 12, 13, 50):
            arrays = [draw(rank, count, 2)[:, ::-1] for rank in range(SIZE)]
            own, total = arrays[RANK], functools.reduce(np.add, arrays)
            greatest = np.max(arrays, 0) if RANK == 1 else own
            expected = arrays[LAST], greatest, arrays[1] * RANK, arrays, np.stack([own, total], 1)
            assert_same_bits(every_collective(paddle.to_tensor(own)), expected)
    # The slices of a piece of `all_reduce` are rounded up to whole elements.
    assert 48 <= max(sizes) < 48 + 4 * SIZE


@scenario(3)
def objects_travel():
    assert gathered({"rank": "x" * RANK * 100}) == [{"rank": "x" * rank * 100} for rank in range(SIZE)]
    items = [RANK, "y" * RANK]
    dist.broadcast_object_list(items, LAST)
    assert items == [LAST, "y" * LAST]
    with pytest.raises(paddle.jit.CaptureError):
        to_static(gathered, full_graph=True)(RANK)


@scenario(3)
def gradient_rules_are_adjoint_to_their_ops():
    """Summed over the ranks, <op(x), w> = <x, gradient>, and the gradient's own gradient is `op` again."""
    for op in (
        functools.partial(collectives.all_sum, average=False),
        functools.partial(collectives.all_sum, average=True),
        functools.partial(collectives.broadcast, root=1),
        collectives.all_gather,
    ):
        x = paddle.to_tensor(draw(RANK, 3, dtype="float64"), stop_gradient=False)
        out = op(x)
        w = paddle.to_tensor(draw(RANK + 10, *out.shape, dtype="float64"), stop_gradient=False)
        (grad,) = paddle.grad(out, x, w, create_graph=True)
        sides = np.sum(gathered([float((out * w).sum()), float((x * grad).sum())]), 0)
        assert_close([sides[0], *paddle.grad(grad, w, x.detach())], [sides[1], out.detach()], 1e-12)


@scenario(2)
def disagreement_is_an_error_on_every_rank():
    with pytest.raises(
        RuntimeError, match=rf"\(sum\) of float32\[{RANK + 1}\], but rank {1 - RANK} to all_red"
    ):
        dist.all_reduce(paddle.ones([RANK + 1]))
    with pytest.raises(RuntimeError, match="barrier.*broadcast from rank 0|broadcast from rank 0.*barrier"):
        dist.broadcast(paddle.ones([1]), 0) if RANK else dist.barrier()
    with pytest.raises(RuntimeError, match="same collective"):  # they differ only beyond what is quoted
        dist.all_reduce(paddle.ones([1] * 50 + [RANK + 1]))


@scenario(3)
def models_that_differ_are_refused_by_name():
    def model(width=3, bias=None, frozen=False):
        layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, width, bias_attr=bias))
        layers[0].bias.stop_gradient = frozen
        return layers

    for odd, message in (
        (
            {"width": 4},
            r"rank 0 has '1.weight' \(float32\[2, 3\]\), rank 2 has '1.weight' \(float32\[2, 4\]\)",
        ),
        ({"bias": False}, "rank 0 has '1.bias'.*rank 2 has nothing more"),
        ({"frozen": True}, r"rank 2 has '0.bias' \(frozen"),
    ):
        with pytest.raises(ValueError, match=message):
            paddle.DataParallel(model(**odd) if RANK == 2 else model())


@scenario(2)
def a_waiting_rank_leaves_its_core():
    from mpi4py import MPI

    naps, sleep = [], time.sleep
    if RANK:
        MPI.COMM_WORLD.recv(source=0)  # so this rank comes only once the other has gone to sleep
    else:
        time.sleep = lambda seconds: (
            naps or MPI.COMM_WORLD.send(None, 1),
            naps.append(seconds),
            sleep(seconds),
        )
    dist.barrier()
    time.sleep = sleep
    assert RANK or naps


@scenario(2)
def other_arrays_are_staged_through_the_host():
    class Remote:
        def __init__(self, array):
            self.get, self.shape, self.dtype = array.copy, array.shape, array.dtype

    xp, x = types.SimpleNamespace(asarray=Remote), Remote(np.full((2, 1), RANK + 1.0))
    exchange.connection().is_cuda_aware = False
    results = exchange.all_reduce(xp, x, "sum"), exchange.all_gather(xp, x), exchange.broadcast(xp, x, 1)
    assert [result.get().ravel().tolist() for result in (*results, exchange.scatter(xp, x, 0))] == [
        [3, 3],
        [1, 1, 2, 2],
        [2, 2],
        [1],
    ]


def network(seed, norm=False):
    paddle.seed(seed)
    middle = [nn.BatchNorm1D(6)] * norm
    return nn.Sequential(nn.Linear(4, 6, bias_attr=not norm and None), *middle, nn.Tanh(), nn.Linear(6, 2))


def batches(steps, whole=False):
    for step in range(steps):
        rows = draw(100 + step, SIZE, 4, 6)
        rows = paddle.to_tensor(rows.reshape(-1, 6) if whole else rows[RANK])
        yield rows[:, :4].clone(), rows[:, 4:].clone()


def train(model, data, capture_from=None):
    """Gives the captured step."""
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters(), grad_clip=clip)

    def step(x, y):
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()

    captured = to_static(step, full_graph=True)
    for at, batch in enumerate(data):
        (step if capture_from is None or at < capture_from else captured)(*batch)
    return captured


def check_training(norm):
    def parallel():  # each rank draws other weights
        layers = nn.SyncBatchNorm.convert_sync_batchnorm(network(RANK, norm))
        return paddle.DataParallel(layers, last_comm_buffer_size=90 / 2**20)

    alone, eager, whole_step, forward_only = network(0, norm), parallel(), parallel(), parallel()
    train(alone, batches(6, whole=True))
    train(eager, batches(6))
    stats = train(whole_step, batches(6), capture_from=RANK).stats
    train(to_static(forward_only, full_graph=True), batches(6))
    assert_same_everywhere(weights(eager))
    assert_same_bits([weights(whole_step), weights(forward_only)], [weights(eager)] * 2)
    assert_close(weights(eager), weights(alone))
    assert (stats.captures, stats.eager_calls, forward_only.forward.stats.eager_calls) == (1, 0, 0)
    assert list(eager.state_dict()) == list(alone.state_dict())
    return stats


@scenario(2, 3)
def training_matches_one_process():
    stats = check_training(norm=False)
    assert (stats.native_calls, stats.host_ops) == (2 * stats.calls, 2 * stats.calls)  # two buckets


@scenario(3)
def training_with_sync_batch_norm_matches_one_process():
    check_training(norm=True)


@scenario(2)
def model_fit_shares_the_data_among_ranks_and_their_workers():
    data, layers, alone = paddle.io.TensorDataset(next(batches(1, whole=True))), network(RANK), network(0)
    model = paddle.Model(layers)
    model.prepare(paddle.optimizer.SGD(0.05, layers.parameters()), nn.MSELoss())
    model._training._payoff.affordable_ops = lambda call, hits: (
        10**6 * (call > 1 + RANK)
    )  # ranks need not agree
    model.fit(data, data, batch_size=2, epochs=2, verbose=0, num_workers=1)
    assert model._training.stats.eager_calls == 1 + RANK < model._training.stats.calls
    optimizer = paddle.optimizer.SGD(0.05, alone.parameters())
    sampler = paddle.io.DistributedBatchSampler(data, 2 * SIZE, 1, 0, shuffle=True)
    for _ in range(2):
        for x, y in paddle.io.DataLoader(data, batch_sampler=sampler):
            nn.functional.mse_loss(alone(x), y).backward()
            optimizer.step()
            optimizer.clear_grad()
    assert_same_everywhere(weights(layers))
    assert_close(weights(layers), weights(alone))


@scenario(2)
def no_sync_gathers_gradients_on_each_rank():
    def gather(model, first, second):
        with model.no_sync():
            model(first).square().mean().backward()
        local = model.parameters()[0].grad.clone()
        model(second).square().mean().backward()
        return local

    alone, data = network(0), [x for x, _ in batches(2)]
    for x, _ in batches(2, whole=True):
        alone(x).square().mean().backward()
    results = []
    for function in (gather, to_static(gather, full_graph=True)):
        model = paddle.DataParallel(network(RANK))
        first, second = gathered(function(model, *data).numpy())
        assert not np.array_equal(first, second)
        results.append([parameter.grad.numpy() for parameter in model.parameters()])
    assert_same_bits(results[1], results[0])
    assert_same_everywhere(results[0])
    assert_close(results[0], [parameter.grad for parameter in alone.parameters()])


class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.low, self.high, self.idle = (self.create_parameter([4]) for _ in range(3))

    def forward(self, x):
        return (x * self.high if x[0, 0] > 0 else x * self.low).square().mean()


@scenario(2)
def ranks_may_use_different_parameters():
    def step(model, optimizer, inputs):
        (sum(model(x) for x in inputs) / len(inputs)).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    results = []
    for function in (None, step, to_static(step, full_graph=True)):
        paddle.seed(0)
        model = paddle.DataParallel(Experts(), find_unused_parameters=True) if function else Experts()
        optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters(), weight_decay=0.1)
        for signs in ((1, -1), (1, 1), (-1, -1), (-1, 1)):
            inputs = [paddle.to_tensor(sign * abs(draw(rank, 2, 4))) for rank, sign in enumerate(signs)]
            function(model, optimizer, [inputs[RANK]]) if function else step(model, optimizer, inputs)
        results.append(weights(model))
    assert_same_everywhere(results[1])
    assert_same_bits(results[2], results[1])
    assert_close(results[1], results[0])

    strict = paddle.DataParallel(Experts())
    strict(paddle.ones([1, 4])).backward()
    assert [parameter.grad is None for parameter in strict.parameters()] == [True, False, True]
    strict.clear_gradients(set_to_zero=False)
    with pytest.raises(RuntimeError, match=f"'{['high', 'low'][RANK]}'.*find_unused_parameters"):
        strict(paddle.full([1, 4], RANK - 0.5)).backward()


@scenario(2)
def only_a_backward_pass_that_reaches_a_model_averages_it():
    def scaling():
        layer = nn.Layer()
        layer.weight = layer.create_parameter([1], default_initializer=nn.initializer.Constant(1))
        layer.forward = lambda x: x * layer.weight
        return layer

    def passes(first, second, x):
        made = first(x)
        second(made.detach()).backward()
        untouched = first.parameters()[0].grad is None
        if RANK:
            paddle.grad(first(x), first.parameters())
        second(made).backward()
        return untouched, first.parameters()[0].grad, second.parameters()[0].grad

    x = paddle.to_tensor([RANK + 1.0])
    captured = to_static(passes, full_graph=True)
    for function in (passes, captured):
        untouched, *grads = function(paddle.DataParallel(scaling()), paddle.DataParallel(scaling()), x)
        assert untouched and list(map(float, grads)) == [1.5, 3]


@scenario(2)
def captures_copies_and_exports_follow_the_wrapper():
    layer, x = nn.Linear(1, 1), paddle.to_tensor([RANK + 1.0])

    def slope(layer):
        layer.weight.grad = None
        layer(x).backward()
        return float(layer.weight.grad)

    captured = to_static(slope, full_graph=True)
    assert captured(layer) == RANK + 1
    model = paddle.DataParallel(layer)
    assert captured(layer) == slope(copy.deepcopy(model)._layers) == 1.5
    assert captured(copy.deepcopy(layer)) == RANK + 1
    with model.no_sync():
        assert captured(layer) == RANK + 1
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(model, f"{folder}/model", [paddle.static.InputSpec([1])])
        assert_same_bits(paddle.jit.load(f"{folder}/model")(x), layer(x))
    with model.no_sync():
        out = model(x)
    layer.weight.grad = None
    out.backward()  # as in Paddle, the forward pass has decided
    assert float(layer.weight.grad) == RANK + 1
    layer.weight.grad = None
    model(x).backward()
    assert float(layer.weight.grad) == 1.5


@scenario(3)
def sync_batch_norm_differentiates_like_one_batch():
    """The batches are uneven and one is empty. The mean is large, which a sum of squares would not survive."""
    cuts = 0, 3, 3, 5
    own = slice(*cuts[RANK : RANK + 2])
    data, target = draw(0, 5, 2, 3, dtype="float64") + 1e6, draw(1, 5, 2, 3, dtype="float64")

    def derivatives(layer, rows, function=None):
        x = paddle.to_tensor(data[rows], stop_gradient=False)
        found = [(function or layer)(x)]
        for _ in range(3):
            found += paddle.grad(
                (found[-1].square() * paddle.to_tensor(target[rows])).sum(), x, create_graph=True
            )
        return [part.numpy() for part in found], [layer._mean.numpy(), layer._variance.numpy()]

    def layer(kind):
        return kind(3, data_format="NLC").double()

    expected, running = derivatives(layer(nn.BatchNorm1D), slice(None))
    eager = derivatives(layer(nn.SyncBatchNorm), own)
    assert_close([*eager[0], *eager[1]], [*(part[own] for part in expected), *running], 1e-7)
    spec = [paddle.static.InputSpec([None, 2, 3], "float64")]
    assert_same_bits(derivatives(to_static(layer(nn.SyncBatchNorm), spec, full_graph=True), own), eager)
    if RANK == 1:  # neither evaluation nor an export communicates
        with tempfile.TemporaryDirectory() as folder:
            paddle.jit.save(local := layer(nn.SyncBatchNorm).eval(), f"{folder}/model", spec)
            x = paddle.to_tensor(data)
            assert_same_bits(paddle.jit.load(f"{folder}/model")(x), local(x))


@scenario(2, 3)
def fleet_averages_gradients():
    from oarlock.distributed import fleet

    strategy = fleet.DistributedStrategy()
    strategy.find_unused_parameters = True
    fleet.init(is_collective=True, strategy=strategy)
    assert (fleet.worker_index(), fleet.worker_num(), fleet.is_first_worker()) == (RANK, SIZE, RANK == 0)
    assert dist.parallel.parallel_helper._is_parallel_ctx_initialized()
    paddle.seed(RANK)
    net = nn.Linear(2, 1)
    model = fleet.distributed_model(net)
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(0.1, net.parameters()))

    def by_backward(x):
        (model(x).sum() if RANK else (x @ net.weight).sum()).backward()  # rank 0 leaves the bias out

    def on_request(x):
        with model.no_sync():
            model(x).sum().backward()
        fleet.utils.hybrid_parallel_util.fused_allreduce_gradients(net.parameters(), None)

    for step, bias in (
        (by_backward, LAST / SIZE),
        (on_request, 1),
        (to_static(on_request, full_graph=True), 1),
    ):
        step(paddle.full([1, 2], float(RANK)))
        assert_close(
            [net.weight.grad.numpy(), net.bias.grad.numpy()], [np.full((2, 1), LAST / 2), [bias]], 1e-6
        )
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
    fleet.barrier_worker()
    assert_same_bits(weights(net), gathered(weights(net))[0])


def main():
    for name in sys.argv[1:]:
        SCENARIOS[name][0]()
        in_step()
        if RANK == 0:
            print("passed", name)


if __name__ == "__main__":
    main()
