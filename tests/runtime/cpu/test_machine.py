"""The worker pool and the memory pool, as a process sees them."""

import os
import subprocess
import sys

import numpy as np
import pytest

from oarlock.runtime import memory
from oarlock.runtime.cpu import support

PROGRAM = """
import hashlib
import oarlock

def step(x, w):
    while x.abs().max() > 0.5:
        x = oarlock.tanh(x @ w) * x * 0.7
    return oarlock.nn.functional.softmax(x.T @ x).sum(0) + x.sin().sum()

def digest():
    oarlock.seed(1)
    result = oarlock.jit.to_static(step, full_graph=True)(oarlock.rand([1500, 70]), oarlock.rand([70, 70]))
    return hashlib.sha256(result.numpy().tobytes()).hexdigest()

print(digest())
"""


@pytest.fixture
def run(tmp_path):
    def run(**variables):
        script = tmp_path / "program.py"
        script.write_text(PROGRAM)
        done = subprocess.run(
            [sys.executable, script], env=os.environ | variables, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_threads_and_vector_width_change_no_bit(run):
    expected = run(OARLOCK_NUM_THREADS="1")
    assert run(OARLOCK_NUM_THREADS="3") == expected
    assert run(OARLOCK_DISABLE_CPU_FEATURES="avx512") == expected
    assert run(OARLOCK_DISABLE_CPU_FEATURES="avx,fma,f16c") == expected  # four lanes, as NEON has


@pytest.mark.parametrize(("ours", "omp", "expected"), [("3", "5", 3), ("", "5,2", 5), ("", "", None)])
def test_the_thread_count_follows_the_environment(monkeypatch, ours, omp, expected):
    monkeypatch.setenv("OARLOCK_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(7)), raising=False)
    monkeypatch.setattr("oarlock.runtime.mpi.placement.cpu_quota", lambda: 100)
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
