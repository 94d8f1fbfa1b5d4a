"""A Python loop too long to unroll becomes a loop of the graph, or is refused."""

import itertools

import pytest

import oarlock
from bits import assert_same_bits
from oarlock.jit import CaptureError
from oarlock.jit.capture.python import iteration

TURNS = 20_000


def over_a_range(x):
    for turn in range(TURNS):
        x = x * 0.5 + turn
    return x


def with_a_counter(x):
    turn = 0
    while turn < TURNS:
        x, turn = x * 0.5 + turn, turn + 1
    return x


def nested(x):
    for _ in range(150):
        for _ in range(150):
            x = x * 0.5 + 1
    return x


def three_deep(x):
    for _ in range(30):
        for _ in range(30):
            for _ in range(30):
                x = x * 0.5 + 1
    return x


def into_a_list(x):
    return oarlock.stack([x * turn for turn in range(TURNS)])


def over_rows(x):
    for row in oarlock.ones([TURNS, 2]):
        x = x * 0.5 + row
    return x


@pytest.mark.parametrize(
    "function", [over_a_range, with_a_counter, nested, three_deep, into_a_list, over_rows]
)
def test_a_long_loop_becomes_a_loop_of_the_graph(function):
    captured, x = oarlock.jit.to_static(function, full_graph=True), oarlock.ones([2])
    assert_same_bits(captured(x), function(x))
    assert len(list(captured.concrete_program.main_program.walk())) < TURNS // 2
    assert (captured.stats.native_calls, captured.stats.host_ops) == (1, 0)


def test_a_long_loop_that_cannot_is_refused_at_its_line(monkeypatch):
    monkeypatch.setattr(iteration, "MOST_NODES", 3000)

    def function(x):
        for factor in itertools.cycle([0.5, 2.0]):
            x = x * factor

    with pytest.raises(CaptureError, match=r"(?s)unrolls into more than.*for factor in"):
        oarlock.jit.to_static(function, full_graph=True)(oarlock.ones([2]))
