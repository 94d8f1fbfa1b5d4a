"""A long loop stays in machine code, whatever its ops and the order of its derivative."""

import pytest

import oarlock as paddle
from wrappers import captured


def leaf(value):
    return paddle.to_tensor(value, stop_gradient=False)


def solve(x):
    return paddle.linalg.solve(paddle.to_tensor([[2.0, 0.1], [0.1, 2.0]]), x)


def lgamma(x):
    return paddle.lgamma(x + 2) * 0.1


def fft(x):
    return paddle.fft.irfft(paddle.fft.rfft(x, axis=0), axis=0) * 0.5


@pytest.mark.parametrize("op", [solve, lgamma, fft])
def test_a_loop_of_a_thousand_turns_is_one_native_call(op):
    def slope(start):
        x = start
        for _ in range(1000):
            x = op(x).tanh() + start
        return paddle.grad(x.sum(), start)[0]

    function, start = captured(slope), leaf([[1.0], [0.5]])
    assert function(start).tolist() == slope(start).tolist()
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)


def flow(x, turns):
    for _ in range(turns):
        x = x + 0.01 * x.sin()
    return x.sum()


def test_a_second_derivative_through_a_loop_is_one_native_call():
    def curvature(x, turns):
        (slope,) = paddle.grad(flow(x, turns), x, create_graph=True)
        return paddle.grad(slope.sum(), x)[0]

    function, arguments = captured(curvature), (leaf([0.3, 0.5]), paddle.to_tensor(200))
    assert function(*arguments).tolist() == curvature(*arguments).tolist()
    assert (function.stats.native_calls, function.stats.host_ops) == (1, 0)
