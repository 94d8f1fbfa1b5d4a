"""`jit.profile` counts every run, gives each its line and pass, and counts no time twice. No test depends on speed."""

import gc
import json
import linecache

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit
from oarlock.eager.autograd import engine
from oarlock.jit.execution import plan
from oarlock.runtime.cpu import support, timing
from oarlock.runtime.ops.collectives import all_sum


def leaf(*shape):
    x = paddle.rand(shape)
    x.stop_gradient = False
    return x


def by_text(profile):
    text = lambda at: at and linecache.getline(at.file, at.line).strip()
    return {text(row.location): (row.forward > 0, row.backward > 0) for row in profile.lines}


def check_sums(profile):
    total = sum(row.seconds for row in profile.kernels)
    assert all(row.seconds >= 0 for row in profile.kernels) and 0 < total <= profile.seconds
    assert sum(row.forward + row.backward for row in profile.lines) == pytest.approx(total)


def layer(x, w):
    y = x @ w
    return y.tanh()


def inner_gradient(x, w):
    (slope,) = paddle.grad(layer(x, w), w)
    return slope.cumsum(0)


def test_forward_and_backward_by_kernel_and_by_line():
    function, x, w = jit.to_static(layer), paddle.ones([2, 4]), leaf(4, 4)
    with jit.profile() as profile:
        for _ in range(3):
            y = function(x, w)
        y.backward()
    rows = {(row.name, row.backward): (row.calls, row.shape) for row in profile.kernels}
    assert rows["matmul+tanh", False] == (3, "float32[2, 4]") and rows["matmul", True] == (1, "float32[4, 4]")
    assert by_text(profile) == {"y = x @ w": (True, True), "return y.tanh()": (True, True)}
    assert "matmul+tanh" in str(profile) and "y = x @ w" in str(profile)
    check_sums(profile)
    assert_same_bits(y.numpy(), layer(x, w).numpy())


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_a_gradient_inside_the_function_is_backward(backend):
    with jit.profile() as profile:
        jit.to_static(inner_gradient, backend=backend)(paddle.ones([2, 4]), leaf(4, 4))
        gc.collect()  # the function has gone, and its kernels are still known
    lines = by_text(profile)
    assert lines["y = x @ w"] == (True, True) and lines["return slope.cumsum(0)"] == (True, False)
    check_sums(profile)


def test_host_level_ops_and_the_trace(tmp_path):
    @jit.to_static
    def mixed(x):
        total = all_sum(x.tanh(), average=False)
        print(total.shape)
        return total

    with jit.profile() as profile:
        mixed(leaf(3)).backward()
    hosted = {(row.name, row.backward) for row in profile.kernels if row.on_host}
    assert hosted == {("all_sum", False), ("all_sum", True), ("the call of `print`", False)}
    profile.save_trace(tmp_path / "trace.json")
    events = [e for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [e["name"] for e in events[:4]] == ["tanh", "all_sum", "the call of `print`", "all_sum (gradient)"]
    assert [e["cat"] for e in events[-2:]] == ["host,backward", "kernel,backward"]
    assert "total = all_sum(x.tanh(), average=False)" in events[0]["args"]["lines"][0]
    assert sum(e["dur"] for e in events) / 1e6 == pytest.approx(sum(row.seconds for row in profile.kernels))
    assert 0 <= events[0]["ts"] and events[-1]["ts"] + events[-1]["dur"] <= profile.seconds * 1e6


def test_the_kernels_of_a_band_share_its_time():
    function = jit.to_static(lambda x, w: layer(layer(x, w), w))
    x, w = paddle.ones([8192 * support.support().threads, 64]), paddle.ones([64, 64])
    with jit.profile() as profile:
        function(x, w), function(x, w)
    assert "take turns on some rows" in str(jit.explain(function, x, w))
    assert [row.calls for row in profile.kernels if row.name == "matmul+tanh"] == [2, 2]
    parts = {part for span in profile._intervals for part in span.launch.parts}
    outermost = sum(span.end - span.start for span in profile._intervals if span.launch not in parts)
    assert sum(row.seconds for row in profile.kernels) == pytest.approx(outermost / 1e9)


def test_a_full_profile_says_so(monkeypatch):
    function, x = jit.to_static(layer), paddle.ones([4, 4])
    monkeypatch.setattr(timing, "_words", timing._words[:0])
    monkeypatch.setattr(timing, "MOST_EVENTS", 2)
    with jit.profile() as profile:
        for _ in range(5):
            function(x, x)
    assert "The profile was full, so it lacks" in str(profile)


def test_misuse_and_errors_leave_nothing_behind():
    runners = plan.run_node, engine._run_node
    with pytest.raises(KeyError), jit.profile() as profile:
        with pytest.raises(RuntimeError, match="only after its `with` block"):
            profile.save_trace("early.json")
        with pytest.raises(RuntimeError, match="already being timed"), jit.profile():
            pass
        paddle.ones([2]).exp()
        raise KeyError
    assert (plan.run_node, engine._run_node) == runners
    assert profile.kernels == [] and "No kernel or host-level node" in str(profile)
