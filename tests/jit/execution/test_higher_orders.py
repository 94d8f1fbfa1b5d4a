"""Derivatives of any order through branches, loops and lists are one native call, with the bits of the tape."""

import pytest

import oarlock as paddle
from bits import assert_same_bits


def loop(x, w):
    while x.sum() < 6:
        x = x + 0.3 * (x * w).sin().square() + 0.4
    return x


def branch(x, w):
    return x * x * w if x[0] > 0.5 else (x * w).exp() + x


def one_tensor_under_two_names(x, w):
    y = (x * w).tanh() if x[0] > 0.5 else x
    return x * y * y + y.sin() * w


def absent_on_one_path(x, w):
    return x**3 * w if x[0] > 0.5 else x**3


def nested(x, w):
    while x.sum() < 5:
        y = x
        while y.sum() < 2 * x.sum():
            y = y * 1.3 + w.square() if y[1] > y[0] else y + (y * w).abs() + 0.2
        x = y + x * w * 0.1
    return x


def listed(x, w):
    steps = []
    while x.sum() < 4:
        x = x + (x * w).cos().square()
        steps.append(x * w)
    return paddle.stack(steps).square().sum(0) + steps[-1]


def written(x, w):
    total = x * 1
    while total.sum() < 4:
        total[0] = total[1].clone() * w[0].square() + total[0].clone() + 0.5
    return total * x


def factorised(x, w):
    while x.sum() < 4:
        x = x + paddle.linalg.svd(paddle.outer(x, w) + paddle.diag(x + 1))[1] * 0.3
    return x * x


FUNCTIONS = [
    loop,
    branch,
    one_tensor_under_two_names,
    absent_on_one_path,
    nested,
    listed,
    written,
    factorised,
]
STARTS = [[0.3, 0.7, 0.45], [0.9, 0.2, 0.6]]


def leaves(start):
    return [paddle.to_tensor(values, stop_gradient=False) for values in (start, [0.7, -0.4, 1.1])]


def derivatives(function, order):
    """Each order's loss depends on all the earlier ones, so that their gradients meet in the same sums."""

    def step(x, w):
        loss, found = function(x, w).square().sum(), []
        for level in range(1, order + 1):
            grads = paddle.grad(loss, [x, w], create_graph=level < order, allow_unused=True)
            found.append(grads)
            for grad in grads:
                if grad is not None:
                    loss = loss + (grad * grad).sum() * 0.01
        return found

    return step


@pytest.mark.parametrize(
    "function, order", [*((f, 2) for f in FUNCTIONS), (loop, 3), (one_tensor_under_two_names, 3), (branch, 4)]
)
def test_inside_the_function(function, order):
    step = derivatives(function, order)
    captured = paddle.jit.to_static(step, full_graph=True)
    for start in STARTS:
        assert_same_bits(captured(*leaves(start)), step(*leaves(start)))
    assert (captured.stats.captures, captured.stats.native_calls, captured.stats.host_ops) == (1, 2, 0)


@pytest.mark.parametrize("function", [loop, one_tensor_under_two_names, listed])
def test_a_returned_gradient_is_differentiated_outside(function):
    def slope(x, w):
        y = function(x, w)
        return y, paddle.grad(y.square().sum(), x, create_graph=True)[0]

    def trained(slope, start):
        x, w = leaves(start)
        y, gradient = slope(x, w)
        (y.sum() + gradient.square().sum()).backward()
        return x.grad, w.grad

    captured = paddle.jit.to_static(slope, full_graph=True)
    for start in STARTS:
        assert_same_bits(trained(captured, start), trained(slope, start))
    assert (captured.stats.native_calls, captured.stats.host_ops) == (4, 0)


def test_a_gradient_through_a_branch_in_each_turn_of_a_loop():
    def descend(x, w):
        for _ in range(paddle.to_tensor(3)):
            x = x - 0.1 * paddle.grad(branch(x, w).sum(), x, create_graph=True)[0]
        return paddle.grad(x.square().sum(), w)

    captured = paddle.jit.to_static(descend, full_graph=True)
    for start in STARTS:
        assert_same_bits(captured(*leaves(start)), descend(*leaves(start)))
    assert captured.stats.host_ops == 0


def test_a_second_order_from_outside_leaves_later_calls_native():
    captured, (x, w) = paddle.jit.to_static(loop, full_graph=True), leaves(STARTS[0])
    (slope,) = paddle.grad(captured(x, w).sum(), x, create_graph=True)
    paddle.grad(slope.sum(), x)
    before = captured.stats.native_calls
    paddle.grad(captured(x, w).sum(), x)
    assert captured.stats.native_calls == before + 2
