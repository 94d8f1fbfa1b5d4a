"""A static program gives the bits of eager mode: through control flow, to any order, and in training."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn, static
from oarlock.base.dygraph import guard
from oarlock.nn import functional as F
from oarlock.static.nn import cond, switch_case, while_loop


def straight(x, w, n):
    y = paddle.tanh(x * w) + x
    y[0] = x[1] * w[0]
    return y * y / (w.exp() + x * x)


def branch_that_may_pass_its_input_on(x, w, n):
    y = cond(n > 1, lambda: x * w.sin(), lambda: x)
    return y * x + y * w


def branch_in_a_loop(x, w, n):
    def body(i, y):
        return i + 1, cond(i % 2 == 0, lambda: y.sin() * w, lambda: y * y + x)

    return while_loop(lambda i, _: i < n, body, [paddle.zeros([], "int64"), x])[1] * w


def loop_in_a_branch_from_a_constant(x, w, n):
    def loop():
        body = lambda i, y: (i + 1, (y * 0.5 + x * w).tanh())
        return while_loop(lambda i, _: i < n, body, [paddle.zeros([], "int64"), paddle.ones([3])])[1]

    return switch_case(n, {0: lambda: x * x * w * w}, default=loop)


def growing(x, w, n):
    body = lambda i, rows: (i + 1, paddle.concat([rows, (rows[-1:] * w).sin()]))
    rows = while_loop(lambda i, _: i < n, body, [paddle.zeros([], "int64"), (x * w).unsqueeze(0)])[1]
    return (rows * rows).sum(0)


def writes_to_outer_tensors(x, w, n):
    total, turns = x * w, paddle.zeros([1])

    def body(i):
        total.multiply_(w.cos())
        cond(i > 0, lambda: paddle.increment(turns) is None, lambda: False)
        return i + 1

    while_loop(lambda i: i < n, body, [paddle.zeros([], "int64")])
    return total * x * (turns + 1)


def random_draws(x, w, n):
    body = lambda i, y: (i + 1, cond(i > 0, lambda: y * paddle.rand([3]) * w, lambda: y * y))
    return while_loop(lambda i, _: i < n, body, [paddle.zeros([], "int64"), x * w])[1] * paddle.rand([3])


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return paddle.to_tensor(x.numpy() ** 3)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * 3 * x * x


def custom_function(x, w, n):
    return Cube.apply(x * w) * x


def tower(function, x, w, n, order, differentiate):
    level = [function(x, w, n)]
    found = list(level)
    for _ in range(order):
        level = differentiate([value * value for value in level], [x, w])
        found += level
    return found


@pytest.mark.parametrize(
    ("function", "order"),
    [
        (straight, 3),
        (branch_that_may_pass_its_input_on, 1),
        (branch_that_may_pass_its_input_on, 3),
        (branch_in_a_loop, 1),
        (branch_in_a_loop, 2),
        (loop_in_a_branch_from_a_constant, 1),
        (growing, 1),
        (writes_to_outer_tensors, 1),
        (random_draws, 1),
        (custom_function, 2),
    ],
    ids=lambda item: getattr(item, "__name__", item),
)
def test_values_and_gradients(executor, rng, function, order):
    x, w, n = static.data("x", [3]), static.data("w", [3]), static.data("n", [], "int64")
    x.stop_gradient = w.stop_gradient = False
    fetches = tower(function, x, w, n, order, static.gradients)
    for count in (3, 0):
        feed = {
            "x": rng.normal(size=3).astype("f"),
            "w": rng.normal(size=3).astype("f"),
            "n": np.array(count),
        }
        paddle.seed(1)
        found = executor.run(feed=feed, fetch_list=fetches)
        with guard():
            paddle.seed(1)
            inputs = [paddle.to_tensor(array, stop_gradient=name == "n") for name, array in feed.items()]
            assert_same_bits(
                found, tower(function, *inputs, order, lambda *a: paddle.grad(*a, create_graph=True))
            )
    assert executor.stats.captures == 1
    if order == 1:
        assert (executor.stats.native_calls, executor.stats.host_ops) == (2, 0)


def conv_net():
    return nn.Sequential(
        nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.ReLU(), nn.Dropout(0.3), nn.Flatten(), nn.Linear(8, 3)
    )


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells = nn.GRU(4, 3, direction="forward")
        nn.initializer.Constant(0.5)(self.cells[0].cell.bias_ih)
        self.cells[0].cell.bias_hh.set_value(np.arange(9, dtype="float32") / 9)

    def forward(self, x):
        return self.cells(x[:, 0])[0].mean(1)


@pytest.mark.parametrize(("make", "shape"), [(conv_net, [None, 1, 4, 4]), (Recurrent, [None, 1, None, 4])])
def test_training_with_tests_between_the_steps(executor, rng, make, shape):
    feeds = [{"x": rng.normal(size=(4, 1, 4, 4)).astype("f"), "y": rng.integers(0, 3, 4)} for _ in range(3)]

    def optimiser(parameters):
        schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.7)
        return schedule, paddle.optimizer.AdamW(
            schedule, parameters=parameters, grad_clip=nn.ClipGradByGlobalNorm(0.5)
        )

    with guard():
        paddle.seed(5)
        net, expected = make(), []
        schedule, adam = optimiser(net.parameters())
        for feed in feeds:
            loss = F.cross_entropy(net.train()(paddle.to_tensor(feed["x"])), paddle.to_tensor(feed["y"]))
            loss.backward()
            adam.step()
            adam.clear_grad()
            schedule.step()
            expected += [loss.numpy(), net.eval()(paddle.to_tensor(feed["x"])).numpy()]
        expected += [p.numpy() for p in net.parameters()]

    paddle.seed(5)
    net, found = make(), []
    scores = net(static.data("x", shape))
    loss = F.cross_entropy(scores, static.data("y", [None], "int64"))
    schedule, adam = optimiser(None)
    adam.minimize(loss)
    test = static.default_main_program().clone(for_test=True)
    assert not any(op.name().endswith(("_grad", "adamw_")) for op in test.global_block().ops)
    executor.run(static.default_startup_program())
    for feed in feeds:
        found += executor.run(feed=feed, fetch_list=[loss])
        schedule.step()
        found += executor.run(test, {"x": feed["x"]}, [scores])  # the label is not needed for these
    assert_same_bits(found + [np.array(p.get_value()) for p in net.parameters()], expected)
    assert (executor.stats.captures, executor.stats.native_calls) == (3, 6)


def test_clones_keep_control_flow_and_switch_the_dropout_inside_it(executor):
    x, norm = static.data("x", [None, 2]), nn.BatchNorm1D(2, epsilon=0.0)
    x.stop_gradient = False
    body = lambda i, y: (i + 1, F.dropout(norm(y), 0.5, mode="downscale_in_infer"))
    y = while_loop(lambda i, _: i < 2, body, [paddle.zeros([], "int64"), x])[1]
    (grad,) = static.gradients(y, x)
    test = static.default_main_program().clone().clone(for_test=True)
    executor.run(static.default_startup_program())
    feed, before = {"x": [[4.0, 8.0], [12.0, 0.0]]}, paddle.get_rng_state()
    assert [a.tolist() for a in executor.run(test, feed, [y, grad])] == [[[1, 2], [3, 0]], [[0.25] * 2] * 2]
    assert np.array(norm._mean.get_value()).tolist() == [0, 0] and paddle.get_rng_state() == before
    executor.run(feed=feed)
    assert np.array(norm._mean.get_value()).all() and paddle.get_rng_state() != before


def test_two_optimisers_on_one_weight_both_use_its_value_before_the_step(executor):
    w = static.create_parameter([1], "float32", default_initializer=nn.initializer.Constant(2.0))
    square, cube = w * w, w * w * w
    paddle.optimizer.SGD(0.125).minimize(square)
    paddle.optimizer.SGD(0.25).minimize(cube)
    executor.run(static.default_startup_program())
    assert executor.run(fetch_list=[w])[0] == 2 - 0.125 * 4 - 0.25 * 12


def test_control_flow_functions_are_captured_too():
    x, w, n = np.float32([0.3, 0.7, 1.1]), np.float32([1.5, -0.5, 0.2]), np.array(3)
    paddle.testing.assert_parity(loop_in_a_branch_from_a_constant, x, w, n)
