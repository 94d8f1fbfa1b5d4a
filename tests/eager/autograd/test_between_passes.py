"""What a script may do between a forward and a backward pass, eagerly and with any part of it captured."""

import tracemalloc
import warnings

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from wrappers import captured, eager


def leaf(value):
    return paddle.to_tensor(np.asarray(value, "float32"), stop_gradient=False)


in_both_modes = pytest.mark.parametrize("mode", [eager, captured])


@pytest.mark.parametrize(("retain_first", "retained"), [(True, 3), (False, 30)])
@pytest.mark.parametrize(("mode", "inside"), [(eager, False), (captured, False), (captured, True)])
def test_retain_grads_keeps_the_gradient_as_it_is_at_its_place_among_the_hooks(
    retain_first, retained, mode, inside
):
    def forward(x):
        hidden = x + 1
        if retain_first:
            hidden.retain_grads()
        hidden.register_hook(lambda gradient: gradient * 10)
        if not retain_first:
            hidden.retain_grads()
        loss = hidden * 3
        if inside:
            loss.backward()
        return hidden, loss

    hidden, loss = mode(forward)(x := leaf(1))
    if not inside:
        loss.backward()
    assert (hidden.grad.item(), x.grad.item()) == (retained, 30)


@in_both_modes
def test_a_result_retains_between_its_hooks_and_grad_sees_them_all(mode):
    hidden, loss = mode(lambda x: (y := x + 1, y * 3))(x := leaf(1))
    hidden.register_hook(lambda gradient: gradient * 2)
    hidden.retain_grads()
    hidden.register_hook(lambda gradient: gradient * 10)
    assert paddle.grad(loss, hidden, retain_graph=True)[0].item() == 60
    loss.backward()
    assert (hidden.grad.item(), x.grad.item()) == (6, 60)


@in_both_modes
def test_a_loss_on_a_gradient_taken_without_create_graph_warns(mode):
    @mode
    def step(x, create_graph):
        (slope,) = paddle.grad(net(x).tanh(), x, create_graph=create_graph)
        slope.square().mean().backward()

    net, x = nn.Linear(2, 1), leaf([[1, 2]])
    for _ in range(2):
        with pytest.warns(Warning, match="create_graph"):
            step(x, False)
    with warnings.catch_warnings(action="error"):
        step(x, True)


@pytest.mark.parametrize("forward", [eager, captured])
@pytest.mark.parametrize("replace", [eager, captured])
def test_backward_after_set_value_uses_the_values_of_the_forward_pass(forward, replace):
    x, weights = leaf([2]), paddle.ones([2])
    loss = forward(lambda: weights[0] * x.sum() + weights[1] * x.square().sum())()
    replace(lambda: weights.set_value(paddle.full([2], 10.0)))()
    loss.backward()
    assert (x.grad.item(), weights.tolist()) == (5, [10, 10])


class Product(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensor()
        return gradient * y, gradient * x


def with_a_branch(x, weight):
    return (x * weight if x.sum() > 0 else x).sin()


@in_both_modes
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, weight: (x @ weight).tanh(),
        lambda x, weight: (x * weight.T[::-1]).exp() * weight[1, 1],
        lambda x, weight: Product.apply(x, weight) ** 2,
        with_a_branch,
    ],
    ids=["whole", "views", "pylayer", "branch"],
)
def test_each_result_keeps_the_values_of_its_own_time_to_second_order(function, mode, inside):
    def derivatives(y, *inputs):
        first = paddle.grad(y, inputs, create_graph=True)
        return first, paddle.grad(first, inputs)

    def forward(x, weight):
        y = function(x, weight)
        if inside:
            weight.set_value(weight + 1)
        return y

    start = np.array([[0.5, -1], [0.25, 2]])
    x, weight, results, step = leaf(start), leaf(start), [], mode(forward)
    for _ in range(2):
        results.append(step(x, weight))
        if not inside:
            weight.set_value(weight + 1)
    for turn, y in enumerate(results):
        then = leaf(start + turn)
        assert_same_bits(derivatives(y, x, weight), derivatives(function(x, then), x, then))


@in_both_modes
def test_windows_keep_the_values_that_set_value_replaces(mode):
    x = leaf([1, 2, 3])
    loss = mode(lambda x: (x.unfold(0, 2, 1) * x.unfold(0, 2, 1)).sum())(x)
    x.set_value(paddle.zeros_like(x))
    loss.backward()
    assert x.grad.tolist() == [2, 8, 6]


@in_both_modes
def test_set_value_does_not_hide_an_earlier_write(mode):
    x, weights = leaf([2]), paddle.ones([1])
    loss = mode(paddle.multiply)(x, weights)
    weights.add_(weights)
    weights.set_value(paddle.zeros([1]))
    with pytest.raises(RuntimeError, match="overwritten in place"):
        loss.backward()


@pytest.mark.parametrize("part", [0, 1, (slice(None), 0)])
def test_set_value_on_a_part_of_a_kept_tensor_is_an_error_as_any_write_is(part):
    weights = paddle.ones([2, 2])
    loss = leaf([2]) * weights
    weights[part].set_value(paddle.zeros([2]))
    with pytest.raises(RuntimeError, match="overwritten in place by set_value"):
        loss.backward()


def test_old_values_do_not_pile_up():
    x, weights = leaf([2]), paddle.ones([250_000])
    stray, new = x * weights[0], weights * 2
    tracemalloc.start()
    try:
        for _ in range(10):
            loss = x * weights[0]
            weights.set_value(new)
            loss.backward()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_500_000 and paddle.grad(stray, x)[0].item() == 1


def test_a_residual_that_is_computed_again_is_not_looked_for():
    x = leaf(np.ones(1 << 20))
    y = captured(lambda x: x * paddle.arange(x.shape[0]).astype("float32"))(x)
    (slope,) = paddle.grad(y, x, create_graph=True)
    assert_same_bits(slope, np.arange(1 << 20, dtype="float32"))
