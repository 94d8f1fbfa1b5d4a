"""A loop whose residuals pass the budget computes them again, and gives the same bits."""

import platform
import subprocess
import sys

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit.transforms import long_loops


def plain(x, w, turns):
    for _ in range(turns):
        x = (x * w).sin() + w
    return x


def with_branches_and_an_inner_loop(x, w, turns):
    y = x
    for turn in range(turns):
        if turn % 3 == 0:
            x, y = y, (x * w).tanh()
        for _ in range(turn % 4):
            x = (x * y).cos()
    return x * y


def with_sizes_that_change(x, w, turns):
    for turn in range(turns):
        x = paddle.concat([x, x[:1] * w[0]]).sin() if turn % 2 else (x[1:] * x[:-1]).cos()
    return x


def with_random_numbers_and_a_list(x, w, turns):
    path = [x]
    for _ in range(turns):
        path.append((path[-1] * w * paddle.rand([5])).cos())
    return paddle.stack(path).mean(0)


def with_a_write_off_the_tape(x, w, turns):
    for _ in range(turns):
        x = x * w
        with paddle.no_grad():
            x.scale_(0.9)
        x = x.sin()
    return x


def with_forces(x, w, turns):
    for _ in range(turns):
        place = x.detach()
        place.stop_gradient = False
        x = (x + paddle.grad((place * w).sin().sum(), place, create_graph=True)[0]).cos()
    return x


LOOPS = [
    plain,
    with_branches_and_an_inner_loop,
    with_sizes_that_change,
    with_random_numbers_and_a_list,
    with_a_write_off_the_tape,
    with_forces,
]


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("f", LOOPS)
def test_gradients_keep_their_bits(f, inside, monkeypatch):
    monkeypatch.setattr(long_loops, "BUDGET", 200)
    monkeypatch.setattr(long_loops, "SMALL_TURN", 0)
    made, init = [], long_loops.WayBack.__init__
    monkeypatch.setattr(long_loops.WayBack, "__init__", lambda *args: made.append(1) or init(*args))
    gradient = lambda f: lambda x, w, turns: paddle.grad(f(x, w, turns).sum(), [x, w], allow_unused=True)
    fast = paddle.jit.to_static(gradient(f) if inside else f, full_graph=True)
    x, w = (paddle.to_tensor(paddle.rand([5]).numpy(), stop_gradient=False) for _ in range(2))
    for turns in map(paddle.to_tensor, (0, 1, 12, 13, 60)):
        paddle.seed(0)
        expected = gradient(f)(x, w, turns)
        paddle.seed(0)
        assert_same_bits((fast if inside else gradient(fast))(x, w, turns), expected)
    assert made


def test_a_write_to_what_the_loop_read_does_not_reach_the_way_back(monkeypatch):
    monkeypatch.setattr(long_loops, "BUDGET", 0)
    monkeypatch.setattr(long_loops, "SMALL_TURN", 0)

    def f(x, shift):
        doubled = shift * 2
        for _ in range(paddle.to_tensor(20)):
            x = (x + shift + doubled).sin() * 2
        return x, doubled

    def run(f, written):
        x, shift = paddle.to_tensor([0.5], stop_gradient=False), paddle.ones([1])
        y, doubled = f(x, shift)
        (shift, doubled)[written].zero_()
        return paddle.grad(y, x)

    for written in (0, 1):
        assert_same_bits(run(paddle.jit.to_static(f, full_graph=True), written), run(f, written))


MEMORY = """
import re, sys
import oarlock as paddle
from oarlock.jit.transforms import long_loops

def megabytes(name):
    return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

def f(x, turns):
    for _ in range(turns):
        x = x + 0.001 * x * (1 - x)
    return x.sum()

def by_the_tape(x, turns):
    return paddle.grad(paddle.jit.to_static(f)(x, turns), x)

long_loops.BUDGET = 1 << 24
gradient = by_the_tape if sys.argv[1] == "tape" else paddle.func.grad(f)
x = paddle.rand([128, 128])
x.stop_gradient = sys.argv[1] != "tape"
gradient(x, paddle.to_tensor(2))
before = megabytes("VmHWM")
gradient(x, paddle.to_tensor(10_000))
print(megabytes("VmHWM") - before)
"""
RETURNED = MEMORY.replace("1 << 24", "1 << 30").replace("VmHWM", "VmRSS").replace("10_000", "3_000")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries decide this themselves")
def test_the_memory_of_a_large_tape_goes_back_to_the_system(tmp_path):
    (script := tmp_path / "long.py").write_text(RETURNED)
    assert int(subprocess.check_output([sys.executable, script, "tape"], timeout=300)) < 200


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("way", ["tape", "func"])
def test_ten_thousand_turns_keep_a_small_share_of_their_states(way, tmp_path):
    (script := tmp_path / "long.py").write_text(MEMORY)
    assert int(subprocess.check_output([sys.executable, script, way], timeout=300)) < 625 / 8
