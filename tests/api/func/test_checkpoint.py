"""A checkpoint changes no bit at any order, and keeps less."""

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func, jit


def three_orders(wrap, block):
    paddle.seed(0)
    w, x = (paddle.to_tensor(paddle.randn([4, 4]).numpy(), stop_gradient=False) for _ in range(2))
    y, found = x * w, []
    for _ in range(2):
        y = wrap(block)(y, w) + y * w
    total = y.square().sum()
    for order in range(3):
        found += paddle.grad(total, [x, w], retain_graph=True)
        slopes = paddle.grad(total, [x, w], create_graph=True)
        total = (slopes[0] * slopes[1]).tanh().sum() * order + slopes[1].sum()
    return found


def straight(x, w):
    return paddle.nn.functional.dropout((x @ w).tanh() * w, 0.3).sin() + x[0]


def with_a_branch(x, w):
    y = (x * w).exp().sin()
    if y.sum() > 0:
        y = y.cos() * w
    return (y * x).tanh()


def nested(x, w):
    return func.checkpoint(straight)(x.sin(), w).cos()


@pytest.mark.parametrize("block", [straight, with_a_branch, nested])
def test_gradients_to_the_third_order_keep_their_bits(block):
    assert_same_bits(three_orders(func.checkpoint, block), three_orders(lambda f: f, block))


def chain(x):
    for _ in range(8):
        x = x.sin().cumsum() * 0.01
    return x


def deep(wrap):
    def loss(x):
        for _ in range(8):
            x = wrap(chain)(x)
        return x.sum()

    return loss


@pytest.mark.parametrize(
    "gradient", [lambda f: lambda x: func.grad(f)(x.detach()), lambda f: lambda x: paddle.grad(f(x), x)[0]]
)
def test_a_whole_step_needs_a_smaller_workspace(gradient):
    def run(wrap):
        step = jit.to_static(gradient(deep(wrap)), full_graph=True)
        found = step(x)
        (record,) = step._cache.newest_first()
        return found, max(
            variant.executable.workspace_bytes for variant in record.program.body._variants.values()
        )

    x = paddle.rand([4096])
    x.stop_gradient = False
    (found, small), (expected, large) = run(func.checkpoint), run(lambda f: f)
    assert_same_bits(found, expected)
    assert small < large / 2


def test_its_effects_happen_once_and_a_later_write_to_its_input_does_no_harm():
    def run(wrap):
        norm, shift = paddle.nn.BatchNorm1D(2), paddle.ones([2])
        x = paddle.to_tensor([[1.0, 2.0], [3.0, 5.0], [0.0, 1.0]], stop_gradient=False)
        y = wrap(lambda x: norm(x * 2 + shift).sin() * 3)(x)
        shift.add_(shift)
        y.sum().backward()
        return [x.grad, norm._mean, norm.weight.grad]

    assert_same_bits(run(func.checkpoint), run(lambda f: f))
