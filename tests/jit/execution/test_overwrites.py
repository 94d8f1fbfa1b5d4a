"""A backward pass that needs an overwritten tensor raises just when it does in eager mode."""

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from wrappers import captured, eager


def leaf():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


@pytest.mark.parametrize("wrap", [eager, paddle.jit.to_static], ids=["eager", "captured"])
def test_a_backward_pass_through_weights_that_a_step_has_changed_raises(wrap):
    generator, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizer = paddle.optimizer.SGD(0.1, critic.parameters())

    @wrap
    def step(noise):
        score = critic(generator(noise))
        score.square().mean().backward(retain_graph=True)
        optimizer.step()
        (-score.mean()).backward()

    with pytest.raises(RuntimeError):
        step(paddle.ones([2, 4]))


class Square(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient * ctx.saved_tensor()[0]


def a_result_that_is_kept(x, table, n):
    y = x.exp()
    if n > 0:
        y.scale_(2)
    return y


def a_write_in_a_later_turn(x, table, n):
    cache, total = paddle.zeros([3, 2]), x * 1
    for at in range(n):
        cache[at] = x
        total = total + (cache * x).sum(0)
    return total


def a_view_of_an_argument(x, table, n):
    y = table.T[0] * x
    if n > 1:
        table.scale_(2)
    return y


def kept_on_one_path_and_written_on_another(x, table, n):
    y = x * table[0] if n > 1 else x + table[0]
    if n < 2:
        table.scale_(2)
    return y


def saved_by_a_pylayer(x, table, n):
    hidden = x * 2
    y = Square.apply(hidden)
    if n > 0:
        hidden.scale_(2)
    return y


def kept_by_what_has_no_gradient(x, table, n):
    hidden = x.exp()
    y = hidden.detach() + x
    hidden.scale_(2)
    return y


def replaced_by_set_value(x, table, n):
    y = x * table.T[0] if n > 0 else x * table[0]
    table.set_value(table * 2)
    return y


def outcome(function, n, afterwards=lambda table, y: None):
    x, table = leaf(), paddle.ones([2, 2])
    try:
        y = function(x, table, paddle.to_tensor(n))
        afterwards(table, y)
        return y, paddle.grad(y, x, allow_unused=True)
    except paddle.jit.CaptureError:
        raise
    except RuntimeError as error:
        assert "overwritten in place" in str(error)
        return "raises"


# Each function, with the values of `n` for which its gradient raises.
WRITES = {
    a_result_that_is_kept: [1, 2],
    a_write_in_a_later_turn: [2],
    a_view_of_an_argument: [2],
    kept_on_one_path_and_written_on_another: [],
    saved_by_a_pylayer: [1, 2],
    kept_by_what_has_no_gradient: [],
    replaced_by_set_value: [],
}


@pytest.mark.parametrize("inside", [False, True], ids=["pass outside", "pass inside"])
@pytest.mark.parametrize("function", WRITES)
def test_a_write_inside_the_function(function, inside):
    def with_gradient(x, table, n):
        return paddle.grad(function(x, table, n), x)[0]

    plain = with_gradient if inside else function
    compiled = captured(plain)
    assert [n for n in range(3) if outcome(plain, n) == "raises"] == WRITES[function]
    assert_same_bits([outcome(compiled, n) for n in range(3)], [outcome(plain, n) for n in range(3)])
    assert compiled.stats.eager_calls <= len(WRITES[function]) * inside


@pytest.mark.parametrize("written", ["the argument", "the result"])
def test_a_write_after_the_call_counts_on_the_path_taken(written):
    def function(x, table, n):
        return x * table.T[0] if n == 0 else x.tanh() if n == 1 else x + table[0]

    def write(table, y):
        (table if written == "the argument" else y).scale_(2)

    expected, compiled = [outcome(function, n, write) for n in range(3)], captured(function)
    assert expected.count("raises") == 1
    assert_same_bits([outcome(compiled, n, write) for n in range(3)], expected)


@pytest.mark.parametrize("function", [lambda x, table, n: (x * table.T[0]).tanh(), a_view_of_an_argument])
def test_set_value_after_the_call_leaves_the_old_values_to_the_gradient(function):
    def replace(table, y):
        table.set_value(table * 2)
        y.set_value(y * 2)

    assert outcome(function, 0, replace) != "raises"
    assert_same_bits(outcome(captured(function), 0, replace), outcome(function, 0, replace))


def test_a_forward_pass_with_such_writes_is_one_native_call():
    function = captured(a_write_in_a_later_turn)
    function(leaf(), paddle.ones([2, 2]), paddle.to_tensor(3))
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


@pytest.mark.parametrize("retain", [False, True])
def test_a_training_step_gains_nothing_from_this(retain):
    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 1))
    optimizer = paddle.optimizer.SGD(0.1, net.parameters())

    @captured
    def step(x):
        loss = net(x).square().mean()
        loss.backward(retain_graph=retain)
        if loss.isfinite():
            optimizer.step()
        optimizer.clear_grad()
        return loss

    step(paddle.ones([3, 2]))
    assert (step.stats.native_calls, step.stats.host_ops) == (1, 0)
    assert "spoil" not in str(step.concrete_program)


@pytest.mark.parametrize("mode", [eager, captured])
def test_a_view_that_lays_a_tensor_out_anew_does_not_hide_a_write_to_it(mode):
    def start():
        x = paddle.arange(6.0).reshape([2, 3])
        x.stop_gradient = False
        scaled = x.T * 2  # NumPy gives it its operand's layout
        return x, scaled, mode(lambda v: (v * v).sum())(scaled)

    x, scaled, loss = start()
    scaled.add_(scaled)
    scaled.flatten()
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()

    x, scaled, loss = start()
    scaled.set_value(paddle.ones([3, 2]))
    scaled.flatten()
    loss.backward()
    assert x.grad.tolist() == (8 * x).tolist()


def test_a_result_that_keeps_nothing_outlives_the_backward_passes_beside_it():
    def train(x, weight, optimizer, turns):
        doubled = x * weight
        for _ in range(turns):
            for _ in range(turns):
                doubled = weight + weight
            (x * weight).sum().backward()
            optimizer.step()
        return doubled + x * x

    def slopes(function):
        x, weight = leaf(), nn.Parameter(paddle.ones([2]))
        out = function(x, weight, paddle.optimizer.SGD(0.25, [weight]), paddle.to_tensor(2))
        return paddle.grad(out.sum(), [x, weight], create_graph=True)

    assert_same_bits(slopes(captured(train)), slopes(train))


@pytest.mark.parametrize("turns", [0, 2])
def test_a_tensor_that_a_loop_may_write_is_kept_as_the_loop_leaves_it(turns):
    def gradient(wrap, writes_afterwards):
        table, x = paddle.ones([3]), paddle.to_tensor([1.0, 2.0, 3.0], stop_gradient=False)

        @wrap
        def scale(x, turns):
            for _ in range(turns):
                table.add_(x.detach())
            return x * table

        y = scale(x, paddle.to_tensor(turns))
        if writes_afterwards:
            table.add_(table)
        return paddle.grad(y, x)[0].tolist()

    captured = paddle.jit.to_static(full_graph=True)
    assert gradient(captured, False) == gradient(lambda function: function, False)
    with pytest.raises(RuntimeError, match="overwritten in place"):
        gradient(captured, True)


def test_a_pass_that_may_miss_a_node_does_not_excuse_a_write():
    @paddle.jit.to_static(full_graph=True)
    def step(x, weight):
        product = x * weight
        (product if x.sum() > 0 else x * 2).sum().backward()
        with paddle.no_grad():
            weight.add_(x)
        product.sum().backward()

    with pytest.raises(RuntimeError, match="overwritten in place"):
        step(*[paddle.to_tensor([-1.0], stop_gradient=False) for _ in range(2)])
