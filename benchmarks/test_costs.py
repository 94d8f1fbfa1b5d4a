"""Costs grow with the work that is asked for. Times are the process's own, and only compared as ratios.

make costs
"""

import runpy
import time

import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn


def eager(function):
    return function


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
in_both_modes = pytest.mark.parametrize("wrap", [eager, captured])


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    """The compiler has started, and finds nothing on disk."""
    monkeypatch.setenv("OARLOCK_CACHE_DIR", str(tmp_path / "cache"))
    captured(lambda x: x.exp().sum())(leaf([1.0])).backward()


def seconds(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def best_seconds(function, *args):
    function(*args)
    return min(seconds(function, *args) for _ in range(15))


def leaf(value):
    return paddle.to_tensor(value, stop_gradient=False)


# A small write costs the same in a tensor of 16 kB and in one of 32 MB


def write_a_slice(table, index, rows):
    table[3:5] = rows


def write_by_index(table, index, rows):
    table[index] = rows


def scatter_in_place(table, index, rows):
    table.scatter_(index, rows)


def index_add_in_place(table, index, rows):
    table.index_add_(index, 0, rows)


@in_both_modes
@pytest.mark.parametrize("write", [write_a_slice, write_by_index, scatter_in_place, index_add_in_place])
def test_a_small_write_does_not_cost_more_in_a_large_tensor(write, wrap):
    def cost(length):
        function, table = wrap(write), paddle.zeros([length, 256])
        arguments = table, paddle.to_tensor([3, 4]), paddle.ones([2, 256])
        function(*arguments)
        assert table[:6, 0].tolist() == [0, 0, 0, 1, 1, 0]
        return best_seconds(function, *arguments)

    small, large = cost(16), cost(32768)
    assert large < 5 * small + 1e-4


@in_both_modes
def test_a_decoding_step_does_not_cost_more_with_a_roomy_cache(wrap):
    class Decoder(nn.Layer):
        def __init__(self, room):
            super().__init__()
            self.register_buffer("keys", paddle.zeros([room, 256]))

        def forward(self, key, at):
            self.keys[at : at + 1] = key
            seen = self.keys[: at + 1]
            return F.softmax(key @ seen.T) @ seen

    def cost(room):
        net, key = wrap(Decoder(room)), paddle.ones([1, 256])
        return min(seconds(net, key, at) for at in range(16))

    small, large = cost(16), cost(32768)
    assert large < 5 * small + 1e-4


# Eager backward passes


def stacked(count):
    x = leaf([1.0, 2.0])
    return paddle.stack([x * 1 for _ in range(count)]).sum()


def unbound(count):
    x = paddle.ones([count, 256])
    x.stop_gradient = False
    return sum(row.sum() for row in x.unbind())


@pytest.mark.parametrize(("loss", "count"), [(stacked, 1000), (unbound, 250)], ids=["stack", "unbind"])
def test_the_backward_pass_is_linear_in_the_number_of_pieces(loss, count):
    few, many = (min(seconds(loss(n).backward) for _ in range(2)) for n in (count, 16 * count))
    assert many < 3 * 16 * few


# Derivatives through a loop


def flow(x, turns):
    for _ in range(turns):
        x = x + 0.01 * x.sin()
    return x.sum()


def test_a_second_derivative_does_not_slow_later_first_derivatives():
    function, x, turns = captured(flow), leaf([0.3, 0.5]), paddle.to_tensor(200)

    def first_order():
        paddle.grad(function(x, turns), x)

    before = best_seconds(first_order)
    (slope,) = paddle.grad(function(x, turns), x, create_graph=True)
    paddle.grad(slope.sum(), x)
    after = best_seconds(first_order)
    assert after < 4 * before


# The time of the first call


def test_250_runge_kutta_steps_compile_about_as_fast_as_300(cold_cache):
    def first_call(steps, width):
        net = nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 3))

        def train(y):
            for _ in range(steps):
                a = net(y)
                b = net(y + 0.005 * a)
                c = net(y + 0.005 * b)
                d = net(y + 0.01 * c)
                y = y + 0.01 / 6 * (a + 2 * b + 2 * c + d)
            y.square().mean().backward()

        return seconds(captured(train), paddle.ones([16, 3]))

    longer, shorter = first_call(300, 32), first_call(250, 24)  # the widths differ, so no kernel is shared
    assert shorter < 3 * longer


def nested_whiles(depth):
    lines = ["import oarlock as paddle", "def f(x):"]
    for level in range(1, depth + 1):
        indent, count = "    " * level, f"count{level}"
        lines += [f"{indent}{count} = paddle.zeros([])", f"{indent}while {count} < 1:"]
        lines += [f"{indent}    x, {count} = x.sin(), {count} + 1"]
    return "\n".join([*lines, "    return x"])


def elif_chain(length):
    lines = ["def f(x):", "    total = x.sum()", "    if total < -1:", "        y = x"]
    for arm in range(length):
        lines += [f"    elif total < {(arm + 1) / length}:", f"        y = x * {arm}"]
    return "\n".join([*lines, "    else:", "        y = -x", "    return y"])


@pytest.mark.parametrize(("source", "size"), [(nested_whiles, 3), (elif_chain, 30)], ids=["while", "elif"])
def test_nested_control_flow_compiles_in_about_linear_time(source, size, tmp_path, cold_cache):
    def first_call(size):
        path = tmp_path / f"nested_{size}.py"
        path.write_text(source(size))
        function = captured(runpy.run_path(str(path))["f"])
        return seconds(lambda: function(leaf([0.3, 0.5])).sum().backward())

    small, large = first_call(size), first_call(4 * size)
    assert large < 2 * 4 * small


# Recursion that a tensor ends


def nuts_sampler():
    """The No-U-Turn sampler, on a logistic regression. A point is (position, momentum, gradient)."""
    features, labels = paddle.randn([100, 10]), (paddle.rand([100]) < 0.5).astype("float32")

    def density_and_gradient(position):
        position = position.detach()
        position.stop_gradient = False
        logits = features @ position
        density = (labels * logits - F.softplus(logits)).sum() - 0.5 * position.square().sum()
        return density.detach(), paddle.grad(density, position)[0]

    def goes_on(left, right):
        span = right[0] - left[0]
        return (span * left[1]).sum() >= 0 and (span * right[1]).sum() >= 0

    def tree(point, level, direction, depth):
        if depth == 0:
            position, momentum, gradient = point
            momentum = momentum + 0.025 * direction * gradient
            position = position + 0.05 * direction * momentum
            density, gradient = density_and_gradient(position)
            momentum = momentum + 0.025 * direction * gradient
            joint, point = density - 0.5 * momentum.square().sum(), (position, momentum, gradient)
            return point, point, position, (level <= joint).astype("float32"), level < joint + 1000
        left, right, chosen, count, alive = tree(point, level, direction, depth - 1)
        if alive:
            if direction < 0:
                left, _, other, more, alive = tree(left, level, direction, depth - 1)
            else:
                _, right, other, more, alive = tree(right, level, direction, depth - 1)
            if paddle.rand([]) * (count + more) < more:
                chosen = other
            count, alive = count + more, alive and goes_on(left, right)
        return left, right, chosen, count, alive

    def draw(position):
        density, gradient = density_and_gradient(position)
        momentum = paddle.randn([10])
        level = density - 0.5 * momentum.square().sum() + paddle.rand([]).log()
        left = right = (position, momentum, gradient)
        depth, count, alive = 0, paddle.ones([]), True
        while alive and depth < 8:
            direction = paddle.sign(paddle.randn([]))
            if direction < 0:
                left, _, other, more, alive = tree(left, level, direction, depth)
            else:
                _, right, other, more, alive = tree(right, level, direction, depth)
            if alive and paddle.rand([]) < more / count:
                position = other
            depth, count, alive = depth + 1, count + more, alive and goes_on(left, right)
        return position

    return draw


def twenty_draws(draw):
    """The seconds that they take, and where they end."""
    paddle.seed(1)
    position, start = paddle.zeros([10]), time.process_time()
    for _ in range(20):
        position = draw(position)
    return time.process_time() - start, position.tolist()


@may_run_eagerly
def test_recursive_nuts_warms_up_in_the_time_of_a_thousand_eager_draws(cold_cache):
    plain = nuts_sampler()
    twenty_draws(plain)
    assert twenty_draws(paddle.jit.to_static(plain))[0] < 50 * twenty_draws(plain)[0]


@may_run_eagerly
def test_recursive_nuts_is_not_much_slower_than_in_eager_mode_once_warm():
    plain = nuts_sampler()
    wrapped = paddle.jit.to_static(plain)
    assert twenty_draws(wrapped)[1] == twenty_draws(plain)[1]
    rounds = [(twenty_draws(wrapped)[0], twenty_draws(plain)[0]) for _ in range(5)]
    wrapped_seconds, plain_seconds = map(min, zip(*rounds))
    assert wrapped_seconds <= 1.5 * plain_seconds
