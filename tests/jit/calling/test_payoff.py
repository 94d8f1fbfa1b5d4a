"""When a function that nobody has decorated is captured. The clock is a double, so nothing is timed."""

import types

import pytest

import oarlock
from oarlock.jit.calling import payoff
from oarlock.jit.calling.payoff import CapturedWhenItPays, Payoff

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def clock(monkeypatch):
    """Whatever is timed takes `clock.tick` seconds."""

    def perf_counter():
        clock.now += clock.tick
        return clock.now

    clock = types.SimpleNamespace(now=0.0, tick=1e-3, perf_counter=perf_counter)
    monkeypatch.setattr(payoff, "time", clock)
    return clock


def double(batch):
    return batch[0] * 2


def run(function, sizes):
    for size in sizes:
        assert function([oarlock.ones([size])]).tolist() == [2] * size
    return function.stats.captures, function.stats.eager_calls


@pytest.mark.parametrize(
    ("expected", "calls", "outcome"), [(20, 20, (0, 20)), (1000, 20, (1, 3)), (0, 300, (1, 172))]
)
def test_a_capture_waits_until_the_calls_so_far_and_to_come_repay_it(clock, expected, calls, outcome):
    function = CapturedWhenItPays(double, 10)
    function.expect(expected)
    assert run(function, [4] * calls) == outcome


def test_a_rare_size_stays_eager(clock):
    function = CapturedWhenItPays(double, 10)
    function.expect(1000)
    assert run(function, ([4] * 99 + [3]) * 10) == (1, 13)


def test_sizes_that_keep_changing_are_open_in_the_first_capture(clock):
    function = CapturedWhenItPays(double, 10)
    function.expect(1000)
    assert run(function, range(2, 30)) == (1, 3)


def test_a_graph_that_is_far_larger_than_the_guess_waits_for_a_longer_run(clock):
    def long(batch):
        x = batch[0]
        for _ in range(250):
            x = -x
        return x * 2

    function = CapturedWhenItPays(long, 10)
    function.expect(200)
    assert run(function, [4] * 200) == (0, 200)
    function.expect(10_000)
    assert run(function, [4] * 10) == (1, 200)


@pytest.mark.parametrize(("seconds", "is_kept"), [(1e-3, True), (2e-3, False)])
def test_a_graph_with_python_in_it_is_dropped_if_it_is_slower(clock, capsys, seconds, is_kept):
    def chatty(batch):
        x = batch[0] + 3
        print(float(x.sum()))
        return x - 2

    function = CapturedWhenItPays(chatty, 10)
    function.expect(10_000)
    assert run(function, [4] * 4) == (1, 3)
    clock.tick = seconds
    assert run(function, [4] * 42) == (1, 3 if is_kept else 13)
    assert capsys.readouterr().out.split() == ["16.0"] * 46


def test_captures_that_are_never_used_take_a_small_share_of_the_time():
    account, spent = Payoff(200), 0.0
    account.last_call = 100_000
    for call in range(1, 100_000):
        if account.affordable_ops(call, 0):
            account.note_capture(call, 0.25)
            spent += 0.25
        else:
            account.note_miss(1e-3)
    assert 0 < spent < 11
