"""Threads, forks, signals and the interpreter's exit."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from wrappers import traced_as_is

SPIN = """
    @oarlock.jit.to_static(full_graph=True)
    def spin(x):
        while x.sum() > 0:
            x = oarlock.tanh(x) + 1
        return x.sum()

    spin(oarlock.zeros([300, 300]))
"""


@pytest.fixture
def restless():
    """Makes threads change places as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def relaxed(x, w):
    while x.abs().max() > 0.3:
        x = oarlock.tanh(x @ w) * x * 0.8
    return x.square().sum()


def test_eight_threads_call_and_capture_one_function(restless):
    captured, gate = oarlock.jit.to_static(relaxed, full_graph=True), threading.Barrier(8)

    def observe(function, x, w):
        loss = function(x, w)
        return [loss, *([] if w.stop_gradient else oarlock.grad(loss, w))]

    def work(seed):
        rng = np.random.default_rng(seed)
        w = oarlock.to_tensor(rng.normal(size=(40, 40)), stop_gradient=seed % 2 == 0)
        gate.wait()
        for turn in range(12):
            x = oarlock.to_tensor(rng.normal(size=(300 + (seed + turn) % 5, 40)))
            assert_same_bits(observe(captured, x, w), observe(relaxed, x, w))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert captured.stats.captures <= 6 and captured.stats.eager_calls == 0


def test_eager_code_runs_on_while_another_thread_captures():
    layer, x, count = oarlock.nn.Linear(3, 3), oarlock.ones([2, 3]), oarlock.zeros([])
    inside, done = threading.Event(), threading.Event()

    @traced_as_is
    def pause():
        inside.set()
        assert done.wait(60)

    @oarlock.jit.to_static(full_graph=True)
    def function(x):
        count.add_(oarlock.ones([]))
        with oarlock.no_grad():
            y = layer(x)
            pause()
        return y

    expected = layer(x)
    with ThreadPoolExecutor(1) as pool:
        captured = pool.submit(function, x)
        assert inside.wait(60)
        meanwhile = layer(x)
        meanwhile.astype("float64").erf().cumprod(1).sum().backward()  # with kernels to compile
        count_meanwhile = float(count)
        done.set()
        assert_same_bits(captured.result().numpy(), expected.numpy())
    assert_same_bits(meanwhile, expected)
    assert (count_meanwhile, float(count)) == (0, 1) and layer.weight.grad is not None


def test_a_forked_child_computes_whatever_other_threads_were_doing(run):
    script = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads

    def work(size):
        function = oarlock.jit.to_static(lambda x: oarlock.tanh(x @ x).sum(), full_graph=True)
        return float(function(oarlock.ones([size, size]))) == size * size

    def keep_busy():
        while busy:
            work(200)

    busy, thread = True, threading.Thread(target=keep_busy)
    thread.start()
    for size in range(200, 206):
        if not os.fork():
            os._exit(not work(size))
        print(os.wait()[1], end="")
    busy = False
    """
    assert run(script, OARLOCK_NUM_THREADS="2") == "000000"


def test_a_fork_waits_for_a_module_that_another_thread_has_asked_for(run):
    script = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    importing = threading.Event()

    class Watch:
        def find_spec(self, name, path, target=None):
            if name == "oarlock.nn.clip":
                importing.set()

    sys.meta_path.insert(0, Watch())
    threading.Thread(target=lambda: oarlock.hapi).start()
    importing.wait()
    if not os.fork():
        signal.alarm(30)
        os._exit(not (oarlock.nn.Linear and oarlock.Model))
    print(os.wait()[1])
    """
    assert run(script) == "0"


def test_ctrl_c_stops_an_endless_native_loop(start):
    script = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        print("ready", flush=True)
        spin(oarlock.ones([300, 300]))
    except KeyboardInterrupt:
        print(float(spin(-oarlock.ones([300, 300]))), spin.stats.host_ops)
    """
    child = start(SPIN + script, OARLOCK_NUM_THREADS="2")
    assert child.stdout.readline() == "ready\n"
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.3)
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=10) == ("-90000.0 0\n", "")


def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_native_loop(run):
    script = """
    class Slow:
        def __del__(self, sleep=time.sleep):
            sleep(0.2)  # long enough for the loop to look for signals while Python shuts down

    threading.Thread(target=spin, args=[oarlock.ones([300, 300])], daemon=True).start()
    time.sleep(0.1)
    slow = Slow()
    print("done")
    """
    assert run(SPIN + script, OARLOCK_NUM_THREADS="2") == "done"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it reads the threads' states from /proc")
def test_idle_workers_sleep(run):
    script = """
    from pathlib import Path

    def switches():
        others = [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
        lines = [line for task in others for line in (task / "status").read_text().splitlines()]
        return len(others), [line for line in lines if "ctxt" in line or line.startswith("State")]

    oarlock.ones([500, 500]) @ oarlock.ones([500, 500])
    for _ in range(100):
        before = switches()
        time.sleep(0.1)
        if before == switches() and "running" not in str(before):
            sys.exit(print(before[0] >= 3))
    """
    assert run(script, OARLOCK_NUM_THREADS="4") == "True"
