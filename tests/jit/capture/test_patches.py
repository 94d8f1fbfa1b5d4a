"""A patch to the library counts while it lasts, whenever it is made."""

import abc
import builtins
import contextlib
import copy
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import CaptureError, CaptureWarning, explain, to_static
from oarlock.nn.functional import activation

ASTYPE = paddle.Tensor.astype


def widened_softmax(x):
    return nn.functional.softmax(x, dtype="float64")  # which calls `x.astype`


@pytest.mark.parametrize(
    "owner, name, replacement",
    [
        (nn.Linear, "forward", lambda self, x: x * 3),
        (nn.Linear, "__call__", lambda self, x: x * 5),
        (nn.functional, "relu", lambda x, name=None: x - 7),
        (paddle.Tensor, "cumsum", lambda x, axis: x),
        (paddle.Tensor, "__truediv__", lambda x, y: x),
        (paddle.Tensor, "__getitem__", lambda x, at: x),
        (np, "sqrt", lambda value: 9.0),
        (builtins, "round", lambda value, *_: 11),
        # New members
        (nn.Layer, "gain", 4),
        (paddle.Tensor, "gain", 5),
        (nn.Linear, "bias", property(lambda self: paddle.ones([2]) * 9)),
        (nn.Linear, "__bool__", lambda self: False),
        # What a tensor function calls in turn
        (paddle.Tensor, "astype", lambda x, dtype: ASTYPE(x * 2, dtype)),
        (paddle.Tensor, "astype", functools.wraps(ASTYPE)(lambda x, dtype: ASTYPE(x * 3, dtype))),
        (activation, "apply", lambda op, x, **_: x * 8),
    ],
)
def test_a_patch_after_the_first_call_counts_while_it_lasts(owner, name, replacement):
    paddle.seed(0)
    net, x = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), paddle.to_tensor([1.0, 2.0])

    def function(x):
        y = (net(x) + 1).cumsum(0)[1:] / 3 + float(np.sqrt(2)) + round(2.2)
        gain = getattr(net, "gain", 1) * getattr(x, "gain", 1) * (2 if net[0] else 3)
        return paddle.concat([y * gain, ASTYPE(widened_softmax(x), "float32")])

    captured = to_static(function, full_graph=True)
    before = captured(x)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, replacement, raising=False)
        patched = captured(x), function(x)
    assert_same_bits(*patched)
    assert patched[0].tolist() != before.tolist()
    assert_same_bits(captured(x), before)
    assert captured.stats.captures == 2


def test_a_patch_that_a_tensor_function_calls_has_its_reads_guarded_and_its_effects_repeated(monkeypatch):
    state = {"scale": 2, "calls": 0}

    def astype(x, dtype):
        state["calls"] += 1
        return ASTYPE(x * state["scale"] if x.sum() > 0 else x, dtype)

    monkeypatch.setattr(paddle.Tensor, "astype", astype)
    captured = to_static(widened_softmax, full_graph=True)
    for state["scale"], sign in [(2, 1), (2, -1), (3, 1)]:
        x = paddle.to_tensor([1.0, 2.0]) * sign
        assert_same_bits(captured(x), widened_softmax(x))
    assert state["calls"] == 6
    assert vars(paddle.Tensor)["astype"] is astype


@pytest.mark.parametrize("decorate", ["no_grad", "partialmethod", "contextmanager"])
def test_a_patch_is_found_behind_a_decorator_that_is_not_the_users(decorate, monkeypatch):
    calls = []

    def astype(x, dtype):
        calls.append(dtype)
        return ASTYPE(x, dtype)

    @contextlib.contextmanager
    def counting():
        calls.append(None)
        yield

    patches = {
        "no_grad": paddle.no_grad()(astype),
        "partialmethod": functools.partialmethod(astype),
        "contextmanager": counting()(ASTYPE),
    }
    monkeypatch.setattr(paddle.Tensor, "astype", patches[decorate])
    captured = to_static(widened_softmax, backend="reference", full_graph=True)
    for _ in range(3):
        captured(paddle.ones([2]))
    assert len(calls) == 3


def test_threads_capture_and_call_while_there_is_a_patch(monkeypatch):
    monkeypatch.setattr(paddle.Tensor, "astype", lambda x, dtype: ASTYPE(x * 2, dtype))
    x, interval = paddle.to_tensor([1.0, 2.0]), sys.getswitchinterval()
    call = lambda _: to_static(widened_softmax, backend="reference", full_graph=True)(x).tolist()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(call, range(60))) == [widened_softmax(x).tolist()] * 60
    finally:
        sys.setswitchinterval(interval)


def test_a_mock_sees_each_call_that_a_tensor_function_makes():
    captured, x = to_static(widened_softmax), paddle.ones([2])
    captured(x)
    with mock.patch.object(paddle.Tensor, "astype", autospec=True, side_effect=ASTYPE) as spy:
        with pytest.warns(CaptureWarning):
            captured(x), captured(x)
    assert spy.call_count == 2


def test_a_tensor_method_cannot_be_patched_inside_the_function():
    def function(x):
        paddle.Tensor.astype = lambda x, dtype: x * 2
        return widened_softmax(x)

    with pytest.raises(CaptureError, match=r"`Tensor\.astype` is patched inside"):
        to_static(function, full_graph=True)(paddle.ones([2]))
    assert paddle.Tensor.astype is ASTYPE


def test_explain_gives_a_patch_as_the_cause(monkeypatch):
    captured, x = to_static(widened_softmax), paddle.ones([2])
    captured(x)
    monkeypatch.setattr(paddle.Tensor, "astype", lambda x, dtype: x)
    captured(x)
    assert "has been patched" in str(explain(captured, x))


def test_a_write_that_does_not_matter_causes_no_capture(monkeypatch):
    class Block(nn.Linear, abc.ABC): ...

    net, x = to_static(Block(2, 2), full_graph=True), paddle.ones([2])
    for step in range(3):
        monkeypatch.setattr(nn.Layer, "steps", step, raising=False)
        monkeypatch.setattr(paddle.Tensor, "steps", step, raising=False)
        monkeypatch.setattr(nn.Conv2D, "forward", lambda self, x: x)
        net(x), copy.deepcopy(net)
    assert net.forward.stats.captures == 1


def test_a_module_that_loads_causes_no_capture(tmp_path):
    script = """
import oarlock as paddle

function, x = paddle.jit.to_static(lambda x: paddle.nn.functional.relu(x), full_graph=True), paddle.ones([2])
function(x)
for name in dir(paddle):
    getattr(paddle, name)
function(x)
assert function.stats.captures == 1
"""
    (path := tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, path], check=True)


def test_a_tensor_function_follows_what_a_subclass_overrides():
    calls = []

    class Scaled(paddle.Tensor):
        def __mul__(self, other):
            calls.append(self.scale)
            return paddle.multiply(self, other) * self.scale

    x, silu = Scaled(np.ones(3, np.float32)), to_static(lambda x: nn.functional.silu(x), full_graph=True)
    for x.scale in (1.0, 2.0, 3.0):
        assert_same_bits(silu(x), nn.functional.silu(x))
    assert calls == [1, 1, 2, 2, 3, 3]
    del Scaled.__mul__
    assert_same_bits(silu(x), nn.functional.silu(x))
    Scaled.__mul__ = lambda self, other: other
    assert_same_bits(silu(x), nn.functional.silu(x))


def test_an_attribute_of_one_tensor_hides_a_method():
    x, scaled = paddle.ones([2]), to_static(lambda x: x * x.scale, full_graph=True)
    for x.scale in (2.0, 3.0):
        assert_same_bits(scaled(x), x * x.scale)
