"""The disk cache, the worker pool and the memory pool, as a process sees them."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import oarlock
from oarlock.runtime.cpu import memory, support

PROGRAM = """
import hashlib, os, signal, sys
import oarlock

def step(x, w):
    while x.abs().max() > 0.5:
        x = oarlock.tanh(x @ w) * x * 0.7
    return oarlock.nn.functional.softmax(x.T @ x).sum(0) + x.sin().sum()

def digest():
    oarlock.seed(1)
    result = oarlock.jit.to_static(step, full_graph=True)(oarlock.rand([1500, 70]), oarlock.rand([70, 70]))
    return hashlib.sha256(result.numpy().tobytes()).hexdigest()
"""


@pytest.fixture
def run(tmp_path):
    def run(ending="print(digest())", **variables):
        script = tmp_path / "program.py"
        script.write_text(PROGRAM + ending)
        done = subprocess.run(
            [sys.executable, script], env=os.environ | variables, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_state_of_the_cache_changes_no_result(run, tmp_path):
    cache = tmp_path / "cache"
    cold = run(OARLOCK_CACHE_DIR=str(cache))
    entries = {path: (path.read_bytes(), path.stat().st_ino) for path in cache.glob("*/*")}
    assert entries and cache.stat().st_mode & 0o077 == 0
    assert run(OARLOCK_CACHE_DIR=str(cache)) == cold
    assert {
        path: (path.read_bytes(), path.stat().st_ino) for path in cache.glob("*/*")
    } == entries  # all were hits
    for at, (path, (code, _)) in enumerate(entries.items()):
        path.write_bytes(code[: len(code) // 2] if at % 2 else code[:-9] + bytes([code[-9] ^ 1]) + code[-8:])
    assert run(OARLOCK_CACHE_DIR=str(cache)) == cold
    assert all(path.read_bytes() == code for path, (code, _) in entries.items())
    assert run(OARLOCK_CACHE_DIR=str(next(iter(entries)) / "not a folder")) == cold


def test_threads_and_vector_width_change_no_bit(run):
    expected = run(OARLOCK_NUM_THREADS="1")
    assert run(OARLOCK_NUM_THREADS="3") == expected
    assert run(OARLOCK_DISABLE_CPU_FEATURES="avx512") == expected
    assert run(OARLOCK_DISABLE_CPU_FEATURES="avx,fma,f16c") == expected  # four lanes, as NEON has


def test_a_forked_child_computes(run):
    ending = "first = digest()\nif not os.fork():\n    os._exit(digest() != first)\nprint(os.wait()[1])"
    assert run(ending, OARLOCK_NUM_THREADS="2") == "0\n"


def test_a_signal_handler_can_stop_an_endless_native_loop(run):
    ending = """
@oarlock.jit.to_static(full_graph=True)
def spin(x):
    while x > 0:
        x = x * 1
    return x

spin(oarlock.zeros([]))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    spin(oarlock.ones([]))
except KeyboardInterrupt:
    print(float(spin(-oarlock.ones([]))), spin.stats.host_ops)
"""
    assert run(ending) == "-1.0 0\n"


@pytest.mark.parametrize(("ours", "omp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", None)])
def test_the_thread_count_follows_the_environment(monkeypatch, ours, omp, expected):
    monkeypatch.setenv("OARLOCK_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(7), raising=False)
    assert support.thread_count() == (expected or 7)


def test_a_thread_count_that_makes_no_sense_is_named(monkeypatch):
    monkeypatch.setenv("OARLOCK_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="OARLOCK_NUM_THREADS.*many"):
        support.thread_count()


def test_a_pooled_block_is_reused_only_when_no_view_of_it_is_left():
    make = memory.allocator((123, 457), np.dtype("float64"))
    first = make()
    address, row = first.ctypes.data, first[5]
    del first
    second = make()
    assert not np.shares_memory(second, row)
    del row
    assert make().ctypes.data == address


def test_threads_can_call_and_capture_one_function_at_once():
    def chain(x):
        for _ in range(4):
            x = oarlock.tanh(x @ x.T @ x) + 0.1
        return x

    captured, agreed = oarlock.jit.to_static(chain, full_graph=True), []

    def work(seed):
        x = oarlock.to_tensor(np.random.default_rng(seed).normal(size=(90, 40)))
        agreed.append(all(np.array_equal(captured(x).numpy(), chain(x).numpy()) for _ in range(20)))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agreed == [True] * 6 and captured.stats.captures == 1
