"""An op without machine code is called from inside the stretch, so the loop round it stays native."""

import signal
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from op_table import OPS, op_cases

import oarlock as paddle
from bits import assert_same_bits
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.ops import movement, searching
from oarlock.static import InputSpec
from oarlock.testing import assert_parity


def captured(function, **options):
    return paddle.jit.to_static(function, full_graph=True, **options)


def succeeds(case):
    try:
        case.call(*case.inputs())
    except ZeroDivisionError:
        return False
    return True


@pytest.mark.parametrize("op", [op for op in OPS if not op.effect and op is not movement.transfer], ids=str)
def test_no_op_leaves_the_stretch_of_a_loop(op):
    cases = list({case.dtype: case for case in op_cases(ops=[op]) if succeeds(case)}.values())
    inputs = [case.inputs() for case in cases]

    def in_a_loop(inputs, turns):
        results = []
        while turns > 0:
            results, turns = [case.call(*operands) for case, operands in zip(cases, inputs)], turns - 1
        return results

    function = captured(in_a_loop)
    assert_same_bits(function(inputs, paddle.to_tensor(2)), in_a_loop(inputs, 2))
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


def thinned(x):
    total = x.sum() * 0
    while total < 30:
        kept = x[x > total * 0.02]
        total = total + (kept * kept).sum() + paddle.unique(kept).sum() + 1
    return total, kept


@pytest.mark.parametrize("size", [0, 1, 7, 100_000])
def test_sizes_that_depend_on_the_data(size, rng):
    x = paddle.to_tensor(rng.random(size), stop_gradient=False)
    assert_parity(thinned, x, order=1)
    function = captured(thinned, input_spec=[InputSpec([None], "float64")])
    assert_same_bits(function(x), thinned(x))
    assert function.stats.host_ops == 0


def test_threads_keep_their_results_apart(rng):
    function, inputs = captured(thinned), [paddle.to_tensor(rng.random(50)) for _ in range(16)]
    function(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_same_bits(list(pool.map(function, inputs * 8)), [thinned(x) for x in inputs] * 8)


def test_an_error_in_a_kernel_is_eager_modes_at_the_users_line():
    def spread(x, turns):
        for _ in range(turns):
            x = x * paddle.linalg.svd(x)[1].sum()
        return x

    function, turns = captured(spread), paddle.to_tensor(3)
    with pytest.raises(ValueError, match="holds NaN") as caught:
        function(paddle.full([2, 2], np.nan), turns)
    assert any("paddle.linalg.svd(x)" in entry.line for entry in traceback.extract_tb(caught.tb))
    assert_same_bits(function(paddle.eye(2), turns), spread(paddle.eye(2), turns))


@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt])
def test_a_signal_handlers_exception_in_a_kernel_reaches_the_caller(error, monkeypatch):
    kernel, rings = RUNNERS[searching.nonzero], []

    def interrupted(*arrays, **attrs):
        if rings and rings.pop():
            signal.raise_signal(signal.SIGALRM)
        return kernel(*arrays, **attrs)

    def handler(*_):
        raise error

    monkeypatch.setitem(RUNNERS, searching.nonzero, interrupted)
    function, x = captured(thinned), paddle.to_tensor([0.5, 0.9])
    function(x)
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        rings.append(True)
        with pytest.raises(error):
            function(x)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_same_bits(function(x), thinned(x))
    assert function.stats.host_ops == 0
