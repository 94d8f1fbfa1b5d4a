"""`backward()` inside a hook or a PyLayer, while the captured function's own backward pass runs."""

import contextlib

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from wrappers import captured, eager

pytestmark = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")


class Recompute(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, block, x):
        ctx.block = block
        ctx.save_for_backward(x)
        return block(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensor()[0].detach()
        x.stop_gradient = False
        with paddle.enable_grad():
            y = ctx.block(x)
        paddle.autograd.backward([y], [grad])
        return x.grad


def with_shared_weights(net, optimizer, x):
    Recompute.apply(net, net(Recompute.apply(net, x * 2))).square().sum().backward()
    optimizer.step()
    optimizer.clear_grad()


def accumulating(net, optimizer, x):
    for scale in (1, 3):
        Recompute.apply(net, x * scale).square().sum().backward()
    return net[0].weight.grad * 2


def on_some_paths(net, optimizer, x):
    optimizer.clear_grad(set_to_zero=False)
    y = Recompute.apply(net, x) if x.sum() > 0 else x * 2
    return paddle.grad(y.square().sum(), x), net[0].bias.grad is None


def in_a_hook(net, optimizer, x):
    def hook(grad):
        with paddle.enable_grad():
            net(grad).sum().backward()

    y = net(x)
    y.register_hook(hook)
    y.square().sum().backward()


def failing_afterwards(net, optimizer, x):
    optimizer.clear_grad()
    Recompute.apply(net, x * 2).square().sum().backward()
    return x.flatten().gather((x.abs().max() * 5).astype("int64"))


def with_its_own_wrapper(net, optimizer, x):
    y = x * 2
    y.register_hook(lambda grad: inner_step(net, grad))
    y.square().sum().backward()
    optimizer.step()


@captured
def inner_step(net, x):
    with paddle.enable_grad():
        net(x).sum().backward()


def observed(function, wrap):
    paddle.seed(1)
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    optimizer, step, seen = paddle.optimizer.SGD(0.1, net.parameters()), wrap(function), []
    for _ in range(6):
        x = paddle.randn([2, 3])
        x.stop_gradient = False
        with contextlib.suppress(IndexError):
            seen.append(step(net, optimizer, x))
        seen.append([(p.clone(), None if p.grad is None else p.grad.clone()) for p in (x, *net.parameters())])
    return step, seen


@pytest.mark.parametrize(
    "function", [with_shared_weights, accumulating, on_some_paths, in_a_hook, failing_afterwards]
)
def test_it_is_one_graph_with_eager_modes_gradients(function):
    step, seen = observed(function, captured)
    assert_same_bits(seen, observed(function, eager)[1])
    assert step.stats.graph_breaks == 0 and step.stats.captures <= 2
    assert (step.stats.eager_calls > 0) == (function is failing_afterwards)


def test_an_inner_pass_under_another_to_static_is_an_allowed_break():
    step, seen = observed(with_its_own_wrapper, captured)
    assert_same_bits(seen, observed(with_its_own_wrapper, eager)[1])
    assert step.stats.graph_breaks == 6
