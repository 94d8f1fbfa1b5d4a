"""Ordinary Python works under `to_static`, and the tensor code around it is still compiled."""

import numpy as np
import pytest
from scipy import optimize

import oarlock as paddle
from oarlock import nn
from wrappers import captured, eager

may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
in_both_modes = pytest.mark.parametrize("full_graph", [False, True], ids=["default", "full_graph"])


def assert_compiled(function):
    assert function.stats.eager_calls == 0
    assert function.stats.native_calls >= 1


def weights_of(net):
    return [parameter.tolist() for parameter in net.parameters()]


# `not_to_static` runs as Python on every call


def test_a_not_to_static_method_sees_eval():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.dropout = nn.Dropout(0.5)

        @paddle.jit.not_to_static
        def head(self, x):
            return self.dropout(x)

        def forward(self, x):
            return self.head(x)

    net, x = paddle.jit.to_static(Net()), paddle.ones([8])
    net(x)
    net.eval()
    assert net(x).tolist() == x.tolist()


def test_a_not_to_static_function_draws_from_numpy_once_in_each_call():
    @paddle.jit.not_to_static
    def jitter(x):
        return x * np.random.rand()

    def forward(x):
        return jitter(x + 1)

    def draws(function):
        np.random.seed(0)
        return [function(paddle.ones([1])).item() for _ in range(3)]

    assert draws(paddle.jit.to_static(forward)) == draws(forward)


def test_a_not_to_static_method_sees_a_changed_attribute():
    class Net(nn.Layer):
        temperature = 1.0

        @paddle.jit.not_to_static
        def soften(self, x):
            return x / self.temperature

        def forward(self, x):
            return self.soften(x * 2)

    net = paddle.jit.to_static(Net())
    for temperature in (1.0, 2.0, 4.0):
        net.temperature = temperature
        assert net(paddle.to_tensor(4.0)).item() == 8 / temperature


# `.numpy()`


@in_both_modes
def test_numpy_in_a_condition(full_graph):
    @paddle.jit.to_static(full_graph=full_graph)
    def adjust(x):
        if x.sum().numpy() > 0:
            return -x
        return x * 3

    assert [adjust(paddle.to_tensor([x])).item() for x in (2.0, -2.0, 5.0)] == [-2, -6, -5]
    assert_compiled(adjust)


@in_both_modes
def test_numpy_as_a_loop_bound(full_graph):
    @paddle.jit.to_static(full_graph=full_graph)
    def double(x, turns):
        for _ in range(turns.numpy()[0]):
            x = x * 2
        return x

    assert [double(paddle.to_tensor(1.0), paddle.to_tensor([n])).item() for n in (3, 0, 5)] == [8, 1, 32]
    assert_compiled(double)


def assert_same_as_eager_and_compiled(loss):
    def value_and_gradient(function, seed):
        x = paddle.to_tensor(np.random.default_rng(seed).normal(size=(4, 4)), stop_gradient=False)
        value = function(x)
        value.backward()
        return value.item(), x.grad.tolist()

    function = paddle.jit.to_static(loss)
    for seed in range(3):
        assert value_and_gradient(function, seed) == value_and_gradient(loss, seed)
    assert_compiled(function)


def test_numpy_in_the_middle_of_a_function():
    def trimmed_loss(x):
        errors = x.tanh().square()
        limit = np.percentile(errors.numpy(), 75)
        return (errors * (errors < float(limit)).astype(errors.dtype)).sum()

    assert_same_as_eager_and_compiled(trimmed_loss)


def test_scipy_in_the_middle_of_a_function():
    def matching_loss(x):
        costs = (x - 0.5).square()
        rows, columns = optimize.linear_sum_assignment(costs.numpy())
        return costs[paddle.to_tensor(rows), paddle.to_tensor(columns)].sum()

    assert_same_as_eager_and_compiled(matching_loss)


# Derivatives


class Derivatives:
    """The memo that DeepXDE and PaddleScience keep, and empty in each step."""

    def __init__(self):
        self.known = {}

    def __call__(self, y, x):
        if (y, x) not in self.known:
            self.known[y, x] = paddle.grad(y, x, create_graph=True)[0]
        return self.known[y, x]

    def clear(self):
        self.known = {}


@pytest.mark.parametrize("clear_first", [False, True])
def test_a_memo_of_derivatives_keyed_by_tensors(clear_first):
    derivative = Derivatives()

    def residual(x):
        if clear_first:
            derivative.clear()
        y = x.sin()
        result = derivative(derivative(y, x), x) + derivative(y, x)
        derivative.clear()
        return result

    function = captured(residual)
    for _ in range(4):
        x = paddle.randn([3])
        x.stop_gradient = False
        assert function(x).tolist() == residual(x).tolist()
    assert function.stats.captures <= 2


@pytest.mark.parametrize("dimensions", [2, 16])
def test_a_step_with_a_hessian_is_one_native_call(dimensions):
    def train(wrap):
        paddle.seed(0)
        net = nn.Sequential(nn.Linear(dimensions, 8), nn.Tanh(), nn.Linear(8, 1))

        @wrap
        def step(x):
            x = x.detach()
            x.stop_gradient = False
            paddle.autograd.hessian(net(x), x, batch_axis=0)[:].square().mean().backward()

        step(paddle.randn([4, dimensions]))
        return step, net[0].weight.grad.tolist()

    step, gradient = train(captured)
    assert gradient == train(eager)[1]
    assert (step.stats.native_calls, step.stats.host_ops) == (1, 0)


def test_higher_orders_through_a_loop_that_outgrow_their_limit_run_at_host_level(monkeypatch):
    def orders(x):
        y, found = x, []
        while y < 2:
            y = y * y + x.sin()
        for _ in range(3):
            found += paddle.grad(y, x, create_graph=True)
            y = found[-1]
        return [slope.detach() for slope in found]

    monkeypatch.setattr("oarlock.jit.transforms.tracking._MOST_ADDED", 10)
    x, function = paddle.to_tensor(0.6, stop_gradient=False), captured(orders)
    assert list(map(float, function(x))) == list(map(float, orders(x)))
    assert function.stats.native_calls > 1 and not function.stats.eager_calls


def test_grad_inside_a_hook():
    def train(wrap):
        weight = paddle.to_tensor([0.5], stop_gradient=False)

        @wrap
        def step(x):  # the implicit gradient of a deep equilibrium model
            state = paddle.tanh(weight * x)
            fixed = state.detach()
            fixed.stop_gradient = False
            again = paddle.tanh(weight * fixed)
            state.register_hook(lambda g: g + paddle.grad(again, fixed, g, retain_graph=True)[0])
            state.sum().backward()

        for x in (1.0, 2.0, 3.0):
            step(paddle.to_tensor([x]))
        return weight.grad.item()

    assert train(captured) == train(eager)


@in_both_modes
def test_a_pylayer_that_recomputes_its_forward_pass(full_graph):
    def train(wrap):
        paddle.seed(0)
        net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
        optimizer = paddle.optimizer.SGD(0.1, net.parameters())

        class Recompute(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                with paddle.no_grad():
                    return net(x)

            @staticmethod
            def backward(ctx, gradient):
                x = ctx.saved_tensor()[0].detach()
                x.stop_gradient = False
                with paddle.enable_grad():
                    y = net(x)
                paddle.autograd.backward([y], [gradient])
                return x.grad

        @wrap
        def step(x):
            Recompute.apply(x * 2).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(3):
            x = paddle.randn([3, 4])
            x.stop_gradient = False
            step(x)
        return step, weights_of(net)

    step, weights = train(paddle.jit.to_static(full_graph=full_graph))
    assert weights == train(eager)[1]
    assert_compiled(step)


def test_an_lbfgs_step_gives_the_weights_of_eager_mode():
    def train(wrap):
        paddle.seed(0)
        net, x, y = nn.Linear(3, 1), paddle.randn([16, 3]), paddle.randn([16, 1])
        optimizer = paddle.optimizer.LBFGS(
            max_iter=4, history_size=3, line_search_fn="strong_wolfe", parameters=net.parameters()
        )

        def closure():
            optimizer.clear_grad()
            loss = (net(x).tanh() - y).square().mean()
            loss.backward()
            return loss

        @wrap
        def step():
            return optimizer.step(closure)

        return [step().item() for _ in range(3)], weights_of(net)

    assert train(captured) == train(eager)


# Sizes, wrappers and caches


def test_split_takes_sizes_that_are_tensors():
    @captured
    def levels(x, shapes):
        return x.split([height * width for height, width in shapes], axis=1)

    x = paddle.arange(7.0).reshape([1, 7])
    for shapes, cut in (([[2, 2], [1, 3]], 4), ([[1, 1], [2, 3]], 1)):
        first, second = levels(x, paddle.to_tensor(shapes))
        assert (first.tolist(), second.tolist()) == (x[:, :cut].tolist(), x[:, cut:].tolist())


def test_to_static_inside_captured_code():
    def successor(x):
        return x + 1

    @captured
    def outer(x):
        return paddle.jit.to_static(successor)(x) * 2

    assert [outer(paddle.to_tensor(x)).item() for x in (1.0, 2.0)] == [4, 6]
    assert outer.stats.captures == 1


def test_wrapping_the_same_function_in_each_step_captures_it_once():
    def update(x):
        return x * 2 + 1

    x, captures = paddle.zeros([3]), 0
    for _ in range(5):
        function = paddle.jit.to_static(update)
        before = function.stats.captures
        x = function(x)
        captures += function.stats.captures - before
    assert x.tolist() == [31, 31, 31]
    assert captures == 1


@may_run_eagerly
def test_a_cache_keyed_by_id_does_not_cause_a_capture_for_each_key():
    boundaries = {}

    @paddle.jit.to_static
    def step(points):
        if id(points) not in boundaries:
            boundaries[id(points)] = paddle.to_tensor(points[:4])
        return paddle.to_tensor(points).sum() + boundaries[id(points)].sum()

    batches = [np.full((16, 2), k, "float32") for k in range(24)]
    for k, points in enumerate(batches):
        assert [step(points).item() for _ in range(3)] == [40 * k] * 3
    assert len(boundaries) == 24
    assert step.stats.captures <= 8
