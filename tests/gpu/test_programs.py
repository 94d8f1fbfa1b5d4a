"""Whole programs on the GPU, and what a captured one asks of it."""

import threading
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.runtime.cuda import launches
from oarlock.static import InputSpec

from . import double
from .test_ops import assert_close


def captured(function, **options):
    return paddle.jit.to_static(function, full_graph=True, **options)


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
        for name in "mlp pinn lstm solver fusion transformer resnet".split()
    ],
)
def test_the_benchmark_gives_eager_bits(name, gpu, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from frameworks import make_step
    from workloads import WORKLOADS

    work = WORKLOADS[name](np.random.default_rng(0), 1)
    eager, forward, step = (
        make_step(f"oarlock-{mode}", work, "gpu") for mode in ("eager", "forward", "step")
    )
    for which in (0, 1, 0, 1, 0):
        expected = eager(which)
        assert_same_bits([forward(which), step(which)], [expected, expected])


def test_the_benchmark_runs_on_the_device_that_it_is_given(card, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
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


def test_one_capture_serves_every_size_empty_ones_too(either, rng):
    def function(x, w):
        return (x.T @ x + w).tanh().sum(0), x[1:].sum(0), F.softmax(x, 0), x.cumsum(0)

    paddle.set_device("gpu")
    compiled = captured(function, input_spec=[InputSpec([None, 3]), InputSpec([3, 3])])
    arguments = [tensors(rng, (rows, 3), (3, 3)) for rows in (5, 0, 1, 700)]
    assert_same_bits([compiled(*args) for args in arguments], [function(*args) for args in arguments])
    assert (compiled.stats.captures, compiled.stats.host_ops) == (1, 0)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_long_reductions_have_the_bits_of_the_cpu(dtype, either, rng):
    values = rng.normal(size=(3, 1031, 19)) * 10 ** rng.uniform(-2, 1, (3, 1031, 19))

    def reductions(x):
        return [x.sum(), x.sum(1), x.sum(-1), x.transpose([0, 2, 1]).sum(-1), (x * x).sum(1), (x * x).max(1)]

    on_cpu, on_gpu = on_each_device(lambda: reductions(paddle.to_tensor(values, dtype)))
    assert_same_bits([on_gpu, captured(reductions)(paddle.to_tensor(values, dtype))], [on_cpu, on_cpu])


def test_writes_to_repeated_indices_go_in_order(either, rng):
    index, rows = rng.integers(-9, 9, 1000), rng.normal(size=(1000, 3)) * 10 ** rng.uniform(-3, 3, (1000, 1))

    def written():
        at, new, table = paddle.to_tensor(index), paddle.to_tensor(rows, "float32"), paddle.ones([11, 3])
        added = paddle.index_put(table, (at,), new, accumulate=True)
        return added, paddle.index_put(table, (at,), new)

    assert_same_bits(*on_each_device(written))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_and_every_tie_between_two_converts_as_on_the_cpu(half, either):
    every = np.arange(1 << 16, dtype=np.uint16).view(getattr(paddle, half).numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = np.append((wide[:-1].astype(np.float64) + wide[1:]) / 2, [65520, -65520]).astype(np.float32)
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    convert = lambda: [paddle.to_tensor(every).astype("float32"), paddle.to_tensor(near).astype(half)]
    assert_same_bits(*on_each_device(convert))


def test_subnormal_numbers_survive(either):
    paddle.set_device("gpu")
    tiny = np.float32([1e-40, -3e-45])
    for function in (lambda x: x * 1.0 + x, captured(lambda x: x * 1.0 + x)):
        assert_same_bits(function(paddle.to_tensor(tiny)), tiny + tiny)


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


def test_a_steady_loop_replays_one_graph_and_never_waits(card, rng):
    paddle.set_device("gpu")
    function, (x, w) = captured(chain), tensors(rng, (4, 3), (3, 3))
    for turn in range(8):
        function(x, w, 0.5 + turn)
    card.counts.clear()
    for turn in range(5):
        function(x, w, 0.25 + turn)
    assert card.counts == {"replays": 5, "launches": 5}  # the one launch brings the number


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


def test_graphs_are_bounded_where_addresses_never_settle(card, rng, monkeypatch):
    paddle.set_device("gpu")
    monkeypatch.setattr(launches, "_MOST_GRAPHS", 2)
    function, (w, *batches) = captured(chain), tensors(rng, (3, 3), *[(4, 3)] * 5)
    for x in batches * 20:
        function(x, w, 2.0)
    assert card.counts["recordings"] <= 10 < card.counts["replays"]


def test_both_modes_give_cublas_the_same_problems(card, rng):
    def products(x, w):
        halves = x.astype("float16")[1:].T @ x.astype("float16")[1:]
        return paddle.concat([x[1:] @ w.T, (x.T.T[::-1] * 2) @ w, x.clone()[:2] @ w]), halves

    paddle.set_device("gpu")
    x, w = tensors(rng, (5, 3), (3, 3))
    asked = []
    for function in (products, captured(products)):
        card.products.clear()
        asked.append((function(x, w), sorted(card.products)))
    assert_same_bits(*asked)
    assert len(card.products) == 4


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
