"""The choice of whether small kernels are shared among threads."""

import ctypes
import time

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu import thread_tuning
from oarlock.runtime.cpu.support import support

HOUR = 3600 * 10**9  # so long that the real clock cannot matter


def choices(record, calls, cost):
    """Pretends that a call with a choice takes `cost(choice)`, which is its hours and its work."""
    kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    begin, end = (kind(support().symbols[f"sharing_{name}"]) for name in ("begin", "end"))
    call, made = np.zeros(thread_tuning.CALL_WORDS, np.int64), []
    for _ in range(calls):
        begin(record.ctypes.data, call.ctypes.data)
        made.append(int(call[2]))
        hours, call[3] = cost(made[-1])
        call[0] = time.monotonic_ns() - hours * HOUR
        end(record.ctypes.data, call.ctypes.data)
    return made


def test_the_quicker_choice_is_kept_until_it_is_no_longer_so():
    record, rest = np.zeros(6, np.int64), thread_tuning.PERIOD - thread_tuning.TRIAL
    assert (
        choices(record, thread_tuning.FIRST_TRIAL, lambda shares: (3, 1)) == [0] * thread_tuning.FIRST_TRIAL
    )
    assert choices(record, thread_tuning.TRIAL, lambda shares: (2, 1)) == [1] * thread_tuning.TRIAL
    slower_together = choices(record, 2 * thread_tuning.PERIOD, lambda shares: (4 if shares else 3, 1))
    assert slower_together == [1] * rest + [0] * thread_tuning.PERIOD + [1] * thread_tuning.TRIAL


def test_time_counts_against_work():
    record = np.zeros(6, np.int64)
    assert choices(record, 40, lambda shares: (4, 10) if shares else (3, 1))[-1] == 1


@pytest.mark.skipif(support().threads < 2, reason="one thread has nothing to choose")
def test_no_result_depends_on_the_choice():
    def step(x, w):
        loss = paddle.tanh(paddle.tanh(x @ w) @ w).sum()
        return loss, *paddle.grad(loss, [x, w])

    paddle.seed(0)
    x, w = paddle.randn([33, 130]), paddle.randn([130, 130]) / 12
    x.stop_gradient = w.stop_gradient = False
    captured, expected = paddle.jit.to_static(step, full_graph=True), step(x, w)
    for _ in range(thread_tuning.FIRST_TRIAL + 2 * thread_tuning.TRIAL):
        assert_same_bits(captured(x, w), expected)
