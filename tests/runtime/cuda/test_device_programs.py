"""Whole programs on the GPU, and what a captured one asks of it."""

import gc
import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
from fuzzing import random_programs
from gpu import double
from test_device_ops import assert_close

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.runtime.cuda import driver, machine, replay
from oarlock.runtime.cuda.kernels import products
from oarlock.static import InputSpec
from wrappers import captured


def on_each_device(program):
    """What `program()` gives on the CPU, and then on the GPU."""
    results = []
    for device in ("cpu", "gpu"):
        paddle.set_device(device)
        paddle.seed(0)
        results.append(program())
    return results


def tensors(rng, *shapes, dtype="float32"):
    return [paddle.to_tensor(rng.normal(size=shape), dtype) for shape in shapes]


def train(transform, steps=4):
    paddle.seed(0)
    layers = nn.Embedding(7, 8), nn.Dropout(0.2), nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 5)
    net = nn.Sequential(*layers)
    schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.5)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=net.parameters())

    @transform
    def step(words, labels):
        loss = F.cross_entropy(net(words), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.detach()

    losses = []
    for _ in range(steps):
        losses.append(step(paddle.randint(7, shape=[12]), paddle.randint(5, shape=[12])))
        schedule.step()
    return [*losses, *net.parameters()], step


def test_training_gives_the_same_weights_in_both_modes_and_on_both_devices(either):
    on_cpu, eager = on_each_device(lambda: train(lambda step: step)[0])
    results, step = train(captured)
    assert_same_bits(results, eager)
    assert (step.stats.native_calls, step.stats.host_ops) == (4, 0)
    if either:
        assert_same_bits(eager, on_cpu)
    assert_close(eager[0], on_cpu[0], "the first loss")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.gpu)
        for name in "mlp pinn lstm solver fusion transformer resnet kalman sampler halves".split()
    ],
)
def test_the_benchmark_gives_eager_bits(name, gpu, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from frameworks import make_step
    from run import SUITES

    work = (SUITES["core"] | SUITES["field"])[name](np.random.default_rng(0), 1)
    eager, forward, step = (
        make_step(f"oarlock-{mode}", work, "gpu") for mode in ("eager", "forward", "step")
    )
    for which in (0, 1, 0, 1, 0):
        expected = eager(which)
        assert_same_bits([forward(which), step(which)], [expected, expected])


def test_the_benchmark_runs_on_the_device_that_it_is_given(card, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from frameworks import make_step
    from workloads import WORKLOADS

    (loss,) = make_step("oarlock-step", WORKLOADS["call"](np.random.default_rng(0), 0), "gpu")(0)
    assert loss.place.is_gpu_place() and card.counts["waits"] == 1  # a timed step is a finished one


def test_a_convolutional_net_has_eager_bits_to_second_order(either, rng):
    paddle.set_device("gpu")
    net = nn.Sequential(nn.Conv2D(2, 4, 3, 2, 1, groups=2), nn.BatchNorm2D(4), nn.Tanh(), nn.MaxPool2D(2))
    (x,) = tensors(rng, (3, 2, 9, 8))
    x.stop_gradient = False

    def derivatives(forward):
        (slope,) = paddle.grad(forward(x).square().sum(), x, create_graph=True)
        return slope, paddle.grad(slope.square().sum(), [x, net[0].weight])

    assert_same_bits(derivatives(captured(lambda x: net(x))), derivatives(net))


def test_control_flow_differentiates_twice_with_straight_runs_as_stretches(either):
    def root_of(a):
        root, roots = a, []
        while (root * root - a).abs().max() > 1e-5:
            root = 0.5 * (root + a / root) if root.sum() > 0 else -root
            roots.append(root)
        return root + paddle.stack(roots).sum(0) * 0.001

    def derivatives(function):
        a = paddle.to_tensor([4.0, 9.0], stop_gradient=False)
        (slope,) = paddle.grad(function(a), a, create_graph=True)
        return slope, paddle.grad(slope, a)

    function = captured(root_of)
    for results in on_each_device(lambda: derivatives(function)):
        assert_same_bits(results, derivatives(root_of))
    assert function.stats.captures == 2 and function.stats.native_calls > 10


def steered(x, w, table):
    rows, z = [], x
    for t in range(table.shape[0]):
        if z.sum() > 0:
            z = (z @ w).tanh() - table[t]
        else:
            z = z * 0.5 + t
        rows.append(z)
    cache, count = paddle.zeros([4, *x.shape], x.dtype), 0
    while z.abs().max().astype("float32") > 0.3 and count < 4:
        cache[count] = z
        z, count = z * 0.5, count + 1
    return paddle.stack(rows).sum(0) + cache.sum(0) + z, count


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_branches_loops_and_lists_are_one_native_call_each_way(dtype, either, rng):
    def results(function, arrays):
        x, w, table = (paddle.to_tensor(array, dtype, stop_gradient=False) for array in arrays)
        out, count = function(x, w, table)
        return out, count, paddle.grad(out.square().sum(), [x, w, table], allow_unused=True)

    paddle.set_device("gpu")
    specs = [InputSpec(shape, dtype) for shape in ([2, 3], [3, 3], [None, 3])]
    compiled = captured(steered, input_spec=specs)
    for steps in (5, 1, 8):
        arrays = [rng.normal(size=shape) for shape in ((2, 3), (3, 3), (steps, 3))]
        assert_same_bits(results(compiled, arrays), results(steered, arrays))
    assert (compiled.stats.captures, compiled.stats.native_calls, compiled.stats.host_ops) == (1, 6, 0)


def test_a_loop_that_waits_for_nothing_becomes_a_few_replays(card, rng):
    def relaxed(x, w, turns):
        for turn in range(turns):
            x = (x @ w).tanh() if turn % 3 else x * 0.9 + turn
        return x

    paddle.set_device("gpu")
    function, (x, w), turns = captured(relaxed), tensors(rng, (2, 3), (3, 3)), paddle.to_tensor(200)
    expected = relaxed(x, w, turns)
    for _ in range(3):
        card.counts.clear()
        assert_same_bits(function(x, w, turns), expected)
    assert card.counts["replays"] < 10 and not card.counts["recordings"]


def test_a_python_loop_that_the_cpu_rolls_stays_one_replay(card, monkeypatch):
    def gradient(x):
        y = x = x.detach()
        x.stop_gradient = False
        for _ in range(20):
            y = (y * x).tanh()
        return paddle.grad(y.sum(), x)[0]

    def loops():
        function = captured(gradient)
        function(paddle.ones([3]))
        return sum(node.op.name == "loop" for node in function.concrete_program.main_program.walk())

    monkeypatch.setattr("oarlock.jit.capture.python.iteration._LARGE", 30)
    assert on_each_device(loops) == [1, 0] and card.counts["replays"] == 1


def test_small_boxes_outlast_their_slabs(either, monkeypatch):
    def powers(x, count):
        kept = []
        for _ in range(count):
            x = x * 1.01
            kept.append(x)
        return paddle.stack(kept)

    monkeypatch.setattr(driver, "_SLAB_BYTES", 1024)
    monkeypatch.setattr(driver, "_MOST_PART_BYTES", 512)
    paddle.set_device("gpu")
    for width in (5, 128, 150):  # four to a slab, one with room to spare, and too large for one
        x, count = paddle.rand([width]), paddle.to_tensor(100)
        assert_same_bits(captured(powers)(x, count), powers(x, count))


def test_a_fault_ends_a_loop_that_its_rubbish_would_keep_going(either):
    def walk(table, at):
        while at != 0:
            at = table[at]
        return at

    paddle.set_device("gpu")
    function, table = captured(walk), paddle.to_tensor([0, 0, 1, 7])
    with pytest.raises(IndexError, match="index 7 is out of range"):
        function(table, paddle.to_tensor(3))
    assert function(table, paddle.to_tensor(2)).item() == 0


@pytest.mark.parametrize("member", ["alloc", "synchronize"])
def test_an_exception_under_the_driver_reaches_the_caller_and_frees_the_boxes(member, card, monkeypatch):
    def shrink(x):
        while x.sum() > 1:
            x = x * 0.5
        return x

    def failing(*args):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return original(*args)

    def live_blocks():
        gc.collect()
        return len(card.blocks) - sum(map(len, card.free.values()))

    owner, calls = double._Cuda if member == "alloc" else double.Stream, itertools.count(-1000)
    original = getattr(owner, member)
    monkeypatch.setattr(owner, member, failing)
    paddle.set_device("gpu")
    function, x = captured(shrink), paddle.full([5000], 1.0)
    expected, calls, before = function(x), itertools.count(), live_blocks()
    with pytest.raises(KeyboardInterrupt):
        function(x)
    assert live_blocks() == before
    assert_same_bits(function(x), expected)


def test_one_capture_serves_every_size_empty_ones_too(either, rng):
    def function(x, w):
        return (x.T @ x + w).tanh().sum(0), x[1:].sum(0), F.softmax(x, 0), x.cumsum(0)

    paddle.set_device("gpu")
    compiled = captured(function, input_spec=[InputSpec([None, 3]), InputSpec([3, 3])])
    arguments = [tensors(rng, (rows, 3), (3, 3)) for rows in (5, 0, 1, 700)]
    assert_same_bits([compiled(*args) for args in arguments], [function(*args) for args in arguments])
    assert (compiled.stats.captures, compiled.stats.host_ops) == (1, 0)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x, n: x[n], IndexError, "index 5 is out of range"),
        (lambda x, n: paddle.index_put(x, (n,), x[:2]), IndexError, "index 5 is out of range"),
        (lambda x, n: n // (n - 1), ZeroDivisionError, "division by zero"),
    ],
)
def test_bad_data_raises_what_it_does_on_the_cpu(call, error, text, either):
    paddle.set_device("gpu")
    x = paddle.ones([3])
    for function in (call, captured(call)):
        with pytest.raises(error, match=text):
            function(x, paddle.to_tensor([1, 5]))
        assert_same_bits(function(x, paddle.to_tensor([2, 0])), call(x.cpu(), paddle.to_tensor([2, 0]).cpu()))


def chain(x, w, scale):
    return ((x @ w).tanh() * scale).sum(0) @ w


def test_replays_follow_new_values_and_leave_old_results_alone(either, rng):
    paddle.set_device("gpu")
    function, (x, w), kept = captured(chain), tensors(rng, (4, 3), (3, 3)), []
    for turn in range(12):
        x.set_value(x + 1)
        result = function(x, w, 0.5 + turn)
        kept.append((result if turn % 4 == 0 else result.numpy(), chain(x, w, 0.5 + turn).numpy()))
    assert_same_bits(*zip(*kept))


def test_a_loop_replays_one_graph_and_never_waits_whatever_it_keeps(card, rng):
    paddle.set_device("gpu")
    function, (w, *batches) = captured(chain), tensors(rng, (3, 3), *[(4, 3)] * 7)
    kept = [function(x, w, 0.5 + turn) for turn, x in enumerate(batches[:2])]
    card.counts.clear()
    kept += [function(x, w, 0.5 + turn) for turn, x in enumerate(batches[2:], 2)]
    assert card.counts == {"replays": 5, "headers": 5}
    assert_same_bits(kept, [chain(x, w, 0.5 + turn) for turn, x in enumerate(batches)])


def test_a_step_with_its_optimiser_is_a_replay_and_one_launch_from_its_third_call(card):
    paddle.set_device("gpu")
    net = nn.Sequential(nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.Flatten(), nn.Linear(8, 3))
    optimizer = paddle.optimizer.AdamW(0.1, parameters=net.parameters())

    @captured
    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.detach()

    batches = [paddle.rand([2, 1, 4, 4]) for _ in range(6)]
    losses = [step(x) for x in batches[:2]]
    card.counts.clear()
    losses += [step(x) for x in batches[2:]]
    assert card.counts == {"replays": 4, "launches": 4, "headers": 8}
    assert losses[-1] < losses[0]


def test_the_pool_does_not_grow_after_the_second_step(either):
    """The step's own buffers are far larger than its results, which would split their block if they could."""
    paddle.set_device("gpu")
    net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer, x = paddle.optimizer.AdamW(0.1, parameters=net.parameters()), paddle.rand([3000, 1])

    @captured
    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.detach()

    pool, sizes = machine.current().cupy.get_default_memory_pool(), []
    for _ in range(6):
        loss = step(x)
        sizes.append(pool.total_bytes())
    assert len(set(sizes[1:])) == 1 and sizes[1] - sizes[0] < x.size * 4 and loss < 1


def test_a_step_that_a_scaler_may_skip_makes_no_call_for_each_parameter(card):
    def train(transform):
        paddle.seed(0)
        net, scaler = nn.Sequential(*[nn.Linear(2, 2) for _ in range(3)]), paddle.amp.GradScaler(True, 8.0)
        optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())

        @transform
        def step(x):
            scaler.scale(net(x).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()

        for x in [paddle.full([2], value) for value in (1, np.inf, 2, 3, 4)]:
            card.counts.clear()
            step(x)
        return net.parameters()

    paddle.set_device("gpu")
    expected, found = train(lambda step: step), train(captured)
    assert card.counts["launches"] == 2 and not card.counts["copies"]
    assert_same_bits(found, expected)


def test_a_list_is_stacked_by_a_launch_for_so_many_items(card, monkeypatch):
    def powers(x, count):
        return paddle.stack([x**power for power in range(count)])

    monkeypatch.setattr(driver, "_MOST_COPIES", 4)
    paddle.set_device("gpu")
    function, x = captured(powers), paddle.rand([3], "float16")
    for count, launches, copies in ((9, 2, 2), (8, 2, 1)):  # the last copy takes the result out of its box
        expected, count = powers(x, count), paddle.to_tensor(count)
        card.counts.clear()
        assert_same_bits(function(x, count), expected)
        assert (card.counts["launches"], card.counts["copies"]) == (launches, copies)


def test_graphs_share_one_scratch_and_survive_losing_it(card, rng):
    paddle.set_device("gpu")
    function, (w, small, large) = captured(chain), tensors(rng, (3, 3), (4, 3), (5, 3))
    expected = [chain(x, w, 2.0) for x in (small, large)]
    for recordings in (2, 4):
        assert_same_bits([function(x, w, 2.0) for x in (small, large) * 2], expected * 2)
        assert (len(machine.current()._scratches), card.counts["recordings"]) == (1, recordings)
        held = dict(machine.current()._scratches)  # so that the next one lies elsewhere
        paddle.device.cuda.empty_cache()
        assert held and not machine.current()._scratches


def test_questions_about_the_gpu(card):
    paddle.set_device("gpu")
    x = paddle.to_tensor(np.zeros(1000, "float32"))
    most = paddle.device.cuda.max_memory_reserved()
    assert paddle.device.cuda.max_memory_allocated(0) == most >= x.size * 4
    assert paddle.device.cuda.get_device_capability()[0] in range(5, 20)
    with pytest.raises(ValueError, match="takes a GPU"):
        paddle.device.cuda.max_memory_reserved("cpu")


def test_kernels_launch_one_by_one_if_recording_fails(card, rng, monkeypatch):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    paddle.set_device("gpu")
    monkeypatch.setattr(double.Stream, "begin_capture", refuse)
    function, (x, w) = captured(chain), tensors(rng, (4, 3), (3, 3))
    with pytest.warns(UserWarning, match="No CUDA graph") as warnings:
        results = [function(x, w, 2.0).numpy() for _ in range(6)]
    assert_same_bits(results, [chain(x, w, 2.0)] * 6)
    assert len(warnings) == 1 and not card.counts["replays"]


def test_open_sizes_are_recorded_when_they_come_again_and_only_so_many(card, rng, monkeypatch):
    paddle.set_device("gpu")
    monkeypatch.setattr(replay, "_MOST_TRACES", 2)
    function = captured(lambda x: x.exp().sum(0), input_spec=[InputSpec([None, 3])])
    for rows, recordings in ((2, 0), (3, 0), (2, 1), (2, 1), (4, 1), (5, 1), (2, 1), (2, 2)):
        (x,) = tensors(rng, (rows, 3))
        assert_same_bits(function(x), x.exp().sum(0))
        assert card.counts["recordings"] == recordings


@pytest.mark.parametrize("open_rows", [False, True])
def test_both_modes_give_cublas_the_same_problems(open_rows, card, rng, monkeypatch):
    def products_of(x, w):
        halves = x.astype("float16")[1:].T @ x.astype("float16")[1:]
        return paddle.concat([x[1:] @ w.T, (x.T.T[::-1] * 2) @ w, x.clone()[:2] @ w]), halves, x @ w

    monkeypatch.setattr(products, "_LARGE", (3, 1))
    monkeypatch.setattr(products, "_LARGE_HALVES", (3, 1))
    paddle.set_device("gpu")
    compiled = captured(
        products_of, input_spec=[InputSpec([None, 3]), InputSpec([3, 3])] if open_rows else None
    )
    for rows, dtypes in ((5, ["float16", "float32", "float32", "float32"]), (2, [])):
        x, w = tensors(rng, (rows, 3), (3, 3))
        asked = []
        for function in (products_of, compiled):
            card.products.clear()
            asked.append((function(x, w), sorted(card.products)))
        assert_same_bits(*asked)
        assert sorted(dtype for dtype, *_ in card.products) == dtypes


def test_threads_share_a_captured_function(either, rng):
    paddle.set_device("gpu")
    function, (w, *batches), results = captured(chain), tensors(rng, (3, 3), *[(4, 3)] * 3), {}

    def work(at):
        results[at] = [function(batches[at], w, 2.0) for _ in range(5)][-1]

    threads = [threading.Thread(target=work, args=(at,)) for at in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same_bits([results[at] for at in range(3)], [chain(x, w, 2.0) for x in batches])


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6, 115, 143])
def test_random_programs_have_eager_bits(seed, either):
    paddle.set_device("gpu")
    random_programs.check(seed)
