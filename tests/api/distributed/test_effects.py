"""A collective runs exactly as often in a graph as in eager mode, and in the same order. One process shows it."""

import warnings

import pytest

import oarlock as paddle
import oarlock.distributed as dist
from bits import assert_same_bits
from oarlock.jit import CaptureError, to_static
from oarlock.runtime.mpi import exchange
from oarlock.runtime.ops import collectives
from oarlock.runtime.ops.op import Op
from wrappers import traced_as_is


@pytest.fixture
def sent(monkeypatch):
    log, all_reduce = [], exchange.all_reduce
    monkeypatch.setattr(exchange, "barrier", lambda: log.append("barrier"))
    monkeypatch.setattr(
        exchange, "all_reduce", lambda xp, x, how: (log.append(x.tolist()), all_reduce(xp, x, how))[1]
    )
    return log


def total(x):
    return collectives.all_sum(x, average=False)


def unused_and_equal(x):
    total(x * 2)
    dist.barrier()
    total(x), total(x)
    return x


def in_a_branch_without_results(x):
    if x.sum() > 0:
        dist.barrier()


def in_a_loop(x):
    while total(x).sum() > 1:
        x = x / 2
    return x


def before_a_raise_in_a_branch(x):
    if x.sum() > 0:
        dist.barrier()
        raise ValueError("positive")
    return x


def before_a_fault(x):
    x.grad = x * 0  # with a side effect, a call that fails is done again eagerly
    return total(x)[x.astype("int64")]


def after_a_fault_that_is_handled(x):
    try:
        x = x[x.astype("int64")]
    except IndexError:
        x = -x
    return total(x)


def before_a_fault_that_is_handled(x):
    x = total(x)
    try:
        return x[x.astype("int64")]
    except IndexError:
        return total(-x)


def before_a_number_beyond_int64(x):
    count = int(total(x).sum())
    return total(x * 2), count * 2**62


def in_a_backward_pass(x):
    (total(x * x) * x).sum().backward()
    return x.grad


def around_a_stretch_that_is_replayed(x):
    y = total(x)
    while y.abs().sum() > 1:
        y = y * y / 16
    (slope,) = paddle.grad(total(y * x), x, create_graph=True)
    return paddle.grad(slope, x)


counts = {"calls": 0}


def in_a_capture_that_restarts(x):
    x = total(x)
    counts["calls"] += 1
    return x


def observe(function, sent, value):
    sent.clear()
    try:
        result = function(paddle.to_tensor(value, stop_gradient=False))
    except (IndexError, ValueError) as error:
        result = type(error)
    return result, list(sent)


@pytest.mark.parametrize("backend", [None, "reference"])
@pytest.mark.parametrize(
    "function",
    [
        unused_and_equal,
        in_a_branch_without_results,
        in_a_loop,
        before_a_raise_in_a_branch,
        before_a_fault,
        after_a_fault_that_is_handled,
        before_a_fault_that_is_handled,
        before_a_number_beyond_int64,
        in_a_backward_pass,
        around_a_stretch_that_is_replayed,
        in_a_capture_that_restarts,
    ],
)
def test_a_graph_communicates_as_eager_mode_does(function, backend, sent):
    captured, logs = to_static(function, backend=backend, full_graph=True), []
    for value in ([1.0, 5.0], [-1.0, 0.5]):
        expected = observe(function, sent, value)
        assert_same_bits(observe(captured, sent, value), expected)
        logs += expected[1]
    assert logs and captured.stats.captures == 1


def test_capture_does_not_communicate(sent):
    program = to_static(unused_and_equal, [paddle.static.InputSpec([2])]).concrete_program
    assert str(program).count("all_sum") == 3 and sent == []


def test_a_collective_on_the_tape_outside_is_not_repeated(sent):
    @to_static(full_graph=True)
    def function(y, x):
        counts["calls"] += 1
        return paddle.grad(y, x)[0][x.astype("int64")]

    x = paddle.to_tensor([1.0, 5.0], stop_gradient=False)
    with pytest.raises(IndexError):
        function(total(x), x)
    assert sent == [[1, 5], [1, 1]]


@traced_as_is
def branches_unconverted(x):
    x = total(x)
    return x if x.sum() > 0 else -x


def refused_afterwards(x):
    return total(x).numpy()


@pytest.mark.parametrize("function", [lambda x: branches_unconverted(x), refused_afterwards])
def test_a_refused_function_communicates_once(function, sent):
    with pytest.raises(CaptureError):
        to_static(function, full_graph=True)(paddle.ones([1]))
    with warnings.catch_warnings(action="ignore"):
        to_static(function)(paddle.ones([1]))
    assert sent == [[1]]


def test_an_effect_cannot_be_native():
    with pytest.raises(ValueError, match="nothing but a kernel"):
        Op("fused_effect", infer=lambda x: x, emit=lambda b, x: x, effect=True, samples=[])
