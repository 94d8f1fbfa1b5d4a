"""`saved_tensors_hooks`: the gradient is computed from what the hooks give back."""

import weakref

import pytest

import oarlock as paddle
from oarlock.autograd import PyLayer, saved_tensors_hooks


def leaf():
    return paddle.to_tensor([1.25, 2.25], stop_gradient=False)


def on_the_host():
    return saved_tensors_hooks(paddle.Tensor.numpy, paddle.to_tensor)


def rounding():
    return saved_tensors_hooks(paddle.Tensor.int8, paddle.Tensor.float32)


def slope(function, x, again=False):
    return paddle.grad(function(x).sum(), x, create_graph=again)[0]


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward([y := x.exp()], x, "not a tensor")
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,), x, _ = ctx.saved_tensor()
        return grad * y * (x / x)


def test_the_hooks_decide_the_values_but_only_inside_the_context():
    x = leaf()
    with rounding():
        with on_the_host():
            inner = x * x
        outer, custom = x * x, Exp.apply(x)
    slopes = [paddle.grad(y, x)[0].tolist() for y in (inner, outer, custom, x * x)]
    assert slopes == [[2.5, 4.5], [2, 4], [3, 9], [2.5, 4.5]]


@pytest.mark.parametrize(
    "function", [paddle.exp, Exp.apply, lambda x: paddle.linalg.qr(x.outer(x) + x.diag())[1]]
)
def test_second_derivatives_go_through_packed_tensors(function):
    second = lambda x: slope(lambda x: slope(function, x, True), x).tolist()
    with on_the_host():
        found = second(leaf())
    assert found == second(leaf())


def test_the_tape_lets_go_of_the_tensor_and_unpacks_for_each_pass():
    x, calls = leaf(), []
    with saved_tensors_hooks(
        paddle.Tensor.tolist, lambda values: calls.append(1) or paddle.to_tensor(values)
    ):
        y = (hidden := x + 1).sin()
    watch = weakref.ref(hidden._data)
    del hidden
    y.backward(retain_graph=True)
    y.backward()
    assert watch() is None and len(calls) == 2


def test_a_write_is_noticed_unless_the_hooks_made_a_copy():
    x = leaf()
    hidden = x + 0
    with on_the_host():
        copied = hidden.square()
    with saved_tensors_hooks(lambda t: t, lambda t: t):
        shared = hidden.square()
    hidden.zero_()
    assert paddle.grad(copied, x)[0].tolist() == [2.5, 4.5]
    with pytest.raises(RuntimeError, match="overwritten"):
        shared.backward()


def test_a_wrong_tensor_is_refused():
    with saved_tensors_hooks(paddle.Tensor.float16, lambda t: t):
        y = leaf().sin()
    with pytest.raises(ValueError, match=r"unpack_hook must return a tensor of float32\[2\]"):
        y.backward()


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_a_captured_function_follows_the_hooks_or_refuses():
    def square(x):
        return x * x

    def square_inside(x):
        with rounding():
            return x * x

    captured = paddle.jit.to_static(square)
    assert slope(captured, leaf()).tolist() == [2.5, 4.5]
    with rounding():
        assert slope(captured, leaf()).tolist() == [2, 4]
        with pytest.raises(paddle.jit.CaptureError, match="saved_tensors_hooks"):
            paddle.jit.to_static(square, full_graph=True)(leaf())
    assert slope(captured, leaf()).tolist() == [2.5, 4.5] and captured.stats.eager_calls == 1
    assert slope(paddle.jit.to_static(square_inside), leaf()).tolist() == [2, 4]
