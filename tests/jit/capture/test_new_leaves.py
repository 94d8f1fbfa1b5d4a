"""`stop_gradient` is set on a tensor that a branch or a loop has produced."""

import pytest

import oarlock as paddle
from bits import assert_same_bits
from wrappers import captured, eager


def descended(position):
    position.stop_gradient = False
    (slope,) = paddle.grad(paddle.sin(position).sum(), position)
    return (position - 0.1 * slope).detach()


def after_a_branch(x, steps):
    return descended(x * 2 if x.sum() > 0 else x * 3)


def in_a_loop(x, steps):
    x = x * 1
    for _ in range(steps):
        x = descended(x)
    return x


def on_some_iterations(x, steps):
    x = x * 1
    for step in range(steps):
        if x.sum() + step > 2:
            x = descended(x)
    return x


@pytest.mark.parametrize("function", [after_a_branch, in_a_loop, on_some_iterations])
def test_it_becomes_a_leaf_with_eager_modes_gradient(function):
    compiled = captured(function)
    for start in (0.3, -0.8, 1.5):
        for steps in (1, 4):
            arguments = paddle.full([2], start), paddle.to_tensor(steps)
            assert_same_bits(compiled(*arguments), eager(function)(*arguments))
    assert compiled.stats.eager_calls == 0


@pytest.mark.parametrize("wrap", [eager, captured])
def test_a_constant_gradient_is_no_leaf(wrap):
    def function(x):
        (slope,) = paddle.grad((x * 3).sum(), x, create_graph=True)
        return slope, slope.is_leaf

    slope, is_leaf_inside = wrap(function)(paddle.to_tensor([1.0], stop_gradient=False))
    assert (is_leaf_inside, slope.is_leaf, slope.stop_gradient) == (False, False, False)


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_a_leaf_that_is_reshaped_in_place_still_needs_a_gradient():
    def function(x):
        weight = x * 1
        weight.stop_gradient = False
        with paddle.no_grad():
            weight.unsqueeze_(0)
        return paddle.grad(weight * weight, weight)[0]

    assert paddle.jit.to_static(function)(paddle.ones([2])).tolist() == [[2, 2]]
