"""Wrappers that share their captures keep their own options and arguments, and copies stand alone."""

import copy
import functools
import tempfile

import pytest
from trial import table

import oarlock as paddle
from oarlock.static import InputSpec
from wrappers import captured, eager

CASES, case = table()
SPEC = InputSpec([1], "float32")


def saved(target, **options):
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(target, folder + "/m", **options)
        return paddle.jit.load(folder + "/m")


class Switch(paddle.nn.Layer):
    def forward(self, x, use_act=False):
        return paddle.nn.functional.relu(x) if use_act else x


@case
def spec_constant_is_shared(wrap):
    net, out = Switch(), []
    for flag in (True, False):
        net = wrap(net, input_spec=[SPEC, flag])
        out.append(
            (
                net(paddle.to_tensor([-1.0]), flag) if wrap is eager else saved(net)(paddle.to_tensor([-1.0]))
            ).item()
        )
    return out


@case
def save_takes_number_of_other_wrapper(wrap):
    def f(x, temperature):
        return x * temperature

    out, keep = [], []
    for t in (2.0, 3.0, 4.0, 5.0):
        keep.append(g := wrap(f))
        y = g(paddle.to_tensor([1.0]), t)
        out.append((y if wrap is eager else saved(g)(paddle.to_tensor([1.0]))).item())
    return out


def run_net(net, x):
    return x * net.gain


class Holder(paddle.nn.Layer):
    def __init__(self, wrap):
        super().__init__()
        self.gain, self.step = 2.0, wrap(functools.partial(run_net, self))


@case
def deepcopy_of_partial(wrap):
    twin = copy.deepcopy(Holder(wrap))
    twin.gain = 5.0
    return twin.step(paddle.to_tensor(1.0)).item()


class Ema:
    def __init__(self):
        self.total = paddle.to_tensor(0.0)

    def __call__(self, x):
        self.total = self.total + x
        return self.total


@case
def deepcopy_of_callable_object(wrap):
    first = wrap(Ema())
    second = copy.deepcopy(first)
    return first(paddle.to_tensor(1.0)).item(), second(paddle.to_tensor(1.0)).item()


@case
def methods_are_equal(wrap):
    class Net:
        @wrap
        def hook(self, x):
            return x + 1

    net, hooks = Net(), []
    for _ in range(2):
        if net.hook not in hooks:
            hooks.append(net.hook)
    return len(hooks)


@case
def spec_example_is_shared(wrap):
    net, out = Switch(), []
    for size in (1, 3):
        net = wrap(net, input_spec=[paddle.ones([size])])
        out.append((net if wrap is eager else saved(net))(paddle.ones([size])).shape)
    return out


@pytest.mark.parametrize("run", CASES, ids=lambda run: run.__name__)
def test_it_does_what_it_does_eagerly(run):
    assert run(captured) == run(eager)


def test_a_callable_object_shows_its_current_attributes():
    class Meter:
        def __init__(self):
            self.calls = 0

        def __call__(self, x):
            self.calls += 1
            return x + 1

    meter = captured(Meter())
    meter(paddle.ones([]))
    assert meter.calls == 1


def test_a_shallow_copy_of_a_captured_layer_reads_its_own_attributes():
    class Scaled(paddle.nn.Layer):
        __slots__ = ("shift",)

        def forward(self, x):
            return x * self.gain + self.shift

    def run(wrap):
        first = wrap(Scaled())
        first.gain, first.shift = 2, 1
        second = copy.copy(first)
        second.gain = 3
        return [layer(paddle.ones([])).item() for layer in (first, second)]

    assert run(captured) == run(eager) == [3, 4]
