"""A signal handler runs as it would in eager mode, and what it raises reaches the caller."""

import functools
import signal
import time
import types

import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.jit import to_static
from oarlock.runtime import disk_cache
from oarlock.runtime.cpu import compiler
from wrappers import traced_as_is

may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")


@may_run_eagerly
def test_an_exception_from_a_signal_handler_during_capture_reaches_the_caller():
    def time_out(*_):
        raise TimeoutError

    net = paddle.jit.to_static(nn.Sequential(*[nn.Linear(4, 4) for _ in range(1500)]))
    x = paddle.ones([4])
    previous = signal.signal(signal.SIGALRM, time_out)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            net(x)
            time.sleep(0.5)  # in case the call is over before the signal comes
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.fixture
def on_alarm():
    previous = signal.getsignal(signal.SIGALRM)
    yield functools.partial(signal.signal, signal.SIGALRM)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def time_out(*_):
    raise TimeoutError


def time_out_without_arguments(number, frame):
    del number, frame
    raise TimeoutError


@traced_as_is
def ring():
    signal.raise_signal(signal.SIGALRM)


def ringing_in_a_branch(x):
    if x.sum() < 0:
        ring()
    return x


def ringing_in_a_generator(x):
    def steps():
        try:
            yield ring()
        except OSError:
            yield 2

    return x * len(list(steps()))


@pytest.mark.parametrize("function", [ringing_in_a_branch, ringing_in_a_generator])
def test_the_exception_does_not_become_part_of_the_graph(function, on_alarm):
    on_alarm(time_out)
    captured = to_static(function, full_graph=True)
    with pytest.raises(TimeoutError):
        captured(paddle.ones([1]))
    assert captured.stats.captures == 0 and signal.getsignal(signal.SIGALRM) is time_out


def test_a_handler_computes_eagerly_during_capture(on_alarm):
    total, seen = paddle.zeros([1]), []
    on_alarm(lambda *_: seen.append(total.add_(paddle.ones([1])).numpy().item()))
    captured = to_static(ringing_in_a_branch, full_graph=True)
    for _ in range(2):
        captured(-paddle.ones([1]))
    assert seen == [1] and total.item() == 1


@pytest.mark.parametrize("handler", [time_out, functools.partial(time_out, 1), time_out_without_arguments])
def test_a_call_with_effects_is_not_done_again_after_a_time_out(handler, on_alarm):
    state = {"calls": 0}

    @to_static(full_graph=True)
    def spin(x):
        state["calls"] += 1
        while x.sum() > 0:
            x = x.tanh() + 1
        return x

    spin(paddle.zeros([4]))
    on_alarm(handler)
    with pytest.raises(TimeoutError):
        signal.setitimer(signal.ITIMER_REAL, 0.05, 5)  # the second signal would end an eager run
        spin(paddle.ones([4]))
    assert (spin.stats.eager_calls, state["calls"]) == (0, 1)


def test_an_exception_in_the_guards_is_no_miss(on_alarm):
    module, asked = types.ModuleType("options"), []

    def lazily(name):
        if name != "scale":
            raise AttributeError(name)
        if asked and asked.pop():
            ring()
        return 2

    module.__getattr__ = lazily  # which the guard calls
    captured = to_static(lambda x: x * module.scale, full_graph=True)
    captured(paddle.ones([1]))
    on_alarm(time_out)
    asked.append(True)
    with pytest.raises(TimeoutError):
        captured(paddle.ones([1]))


def test_the_disk_cache_does_not_take_a_time_out_for_its_own(on_alarm, monkeypatch):
    on_alarm(time_out)
    monkeypatch.setattr(disk_cache, "open", lambda *_, **__: ring(), raising=False)
    with pytest.raises(TimeoutError):
        compiler.load("define void @nothing() { ret void }", ["nothing"], {})
