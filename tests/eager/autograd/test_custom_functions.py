"""`PyLayer`."""

import gc
import weakref

import numpy as np
import pytest
from leaves import leaf

import oarlock as paddle
from oarlock.autograd import PyLayer
from oarlock.testing import check_gradient
from wrappers import captured, eager


def custom(forward, backward):
    return type(
        "Custom", (PyLayer,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    ).apply


def saving(ctx, result, *saved):
    ctx.save_for_backward(*saved)
    return result


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = paddle.to_tensor(np.exp(x.numpy()))
        return saving(ctx, y, y)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0]


class ExpByAttribute(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.y = x.exp()
        return ctx.y

    @staticmethod
    def backward(ctx, grad):
        return Product.apply(grad, ctx.y)


class ExpInPlace(Exp):
    @staticmethod
    def forward(ctx, x):
        return saving(ctx, x.copy_(x.exp()), x)


class Product(PyLayer):
    @staticmethod
    def forward(ctx, x, y, scale=1):
        ctx.scale = scale
        return saving(ctx, x * y * scale, x, y)

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensor()
        return Product.apply(grad, y, ctx.scale), Product.apply(grad, x, ctx.scale)


class SinCos(PyLayer):
    @staticmethod
    def forward(ctx, x):
        pair = x.sin(), x.cos()
        return saving(ctx, pair, *pair)

    @staticmethod
    def backward(ctx, dsin, dcos):
        sin, cos = ctx.saved_tensor()
        return dsin * cos - dcos * sin


def overwrites_its_input(x, y):
    z = x * y
    assert ExpInPlace.apply(z) is z
    return z


FUNCTIONS = {
    "saved_output": lambda x, y: Exp.apply(x) * y,
    "output_as_attribute": lambda x, y: ExpByAttribute.apply(x * y),
    "keyword_operand": lambda x, y: Product.apply(x.sin(), y=y, scale=3),
    "same_operand_twice": lambda x, y: Product.apply(x, x) * y,
    "two_outputs": lambda x, y: SinCos.apply(x * y),
    "one_of_two_outputs": lambda x, y: SinCos.apply(x * y)[0],
    "written_output": lambda x, y: Exp.apply(x).multiply_(y),
    "in_place": overwrites_its_input,
}


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_of_any_order(rng, name, order):
    check_gradient(FUNCTIONS[name], rng.normal(size=(2, 3)), order)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nothing_is_left_in_a_cycle(name):
    gc.disable()
    try:
        x = leaf([1.0])
        slope = paddle.grad(FUNCTIONS[name](x, leaf([2.0])), x, create_graph=True)
        edge = weakref.ref(x._edge)
        del x, slope
        assert edge() is None
    finally:
        gc.enable()


def test_an_input_returned_as_it_is_gets_the_custom_gradient():
    x = leaf([2.0])
    y = custom(lambda ctx, x: x, lambda ctx, g: -g)(x)
    (y * 3 + x).backward()
    assert y is not x and x.is_leaf and x.grad.item() == -2


def test_lists_and_other_values_pass_through():
    def backward(ctx, first, rest):
        return [first + rest[0], rest[1]]

    x, y = leaf(1.0), leaf(2.0)
    a, label, (b, c) = custom(lambda ctx, xs: (xs[0], "label", [xs[0], xs[1]]), backward)([x, y])
    (a * 2 + b * 3 + c * 7).backward()
    assert (label, x.grad.item(), y.grad.item()) == ("label", 5, 7)


@pytest.mark.parametrize("materialize", [True, False])
def test_outputs_without_a_gradient(materialize):
    def forward(ctx, x):
        outputs = x * 1, x * 2, x * 3, x.astype("int32")
        ctx.mark_non_differentiable(outputs[2])
        ctx.set_materialize_grads(materialize)
        return outputs

    seen = []
    outputs = custom(forward, lambda ctx, *grads: seen.extend(grads))(x := leaf([1.0]))
    assert [out.stop_gradient for out in outputs] == [False, False, True, True]
    outputs[0].backward()
    assert [None if g is None else g.item() for g in seen] == [1, *[0 if materialize else None] * 3]
    assert x.grad is None


def test_nothing_is_recorded_without_a_need():
    assert Exp.apply(paddle.ones([1])).stop_gradient
    with paddle.no_grad():
        assert Exp.apply(leaf([1.0])).stop_gradient


def test_backward_can_recompute_and_run_another_backward_pass():
    weight = leaf([3.0])

    def backward(ctx, grad):
        x = ctx.saved_tensor()[0].detach().requires_grad_()
        with paddle.enable_grad():
            paddle.autograd.backward(x * x * weight, grad)
        return x.grad

    x = leaf([2.0])
    custom(lambda ctx, x: saving(ctx, x * x * weight, x), backward)(x).backward()
    assert (x.grad.item(), weight.grad.item()) == (12, 4)


def test_saved_tensors_are_freed_and_checked():
    y = Exp.apply(leaf([1.0]))
    y.backward()
    with pytest.raises(RuntimeError, match="Exp.*retain_graph"):
        y.backward()
    x = leaf([1.0]) * 1
    y = Product.apply(x, x)
    x.zero_()
    with pytest.raises(RuntimeError, match="Product.*overwritten"):
        y.backward()


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: g, "returned 1 gradients"),
        (lambda ctx, g: (g, g, g), "returned 3 gradients"),
        (lambda ctx, g: (g, g.sum()), r"the shape \[\] for tensor 1"),
        (lambda ctx, g: (1.0, g), "a float for tensor 0"),
    ],
)
def test_a_backward_that_does_not_fit_is_refused(backward, message):
    with pytest.raises(ValueError, match=message):
        custom(lambda ctx, x, y: x + y, backward)(leaf([1.0]), leaf([2.0])).backward()


def test_forward_has_to_return_a_tensor():
    with pytest.raises(ValueError, match="at least one Tensor"):
        custom(lambda ctx, x: 3, None)(leaf([1.0]))


def keeping(how, is_constant=False):
    """`x * x * x`, whose backward uses a square that forward has computed."""

    class Cube(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, scale):
            square = x * x
            if how == "saved":
                ctx.save_for_backward(square)
            ctx.kept, ctx.scale = {"square": square}, scale
            if is_constant:
                ctx.mark_non_differentiable(square)
            return square * x * scale

        @staticmethod
        def backward(ctx, grad):
            square = ctx.saved_tensor()[0] if how == "saved" else ctx.kept["square"]
            return grad * 3 * square * ctx.scale, None

    def slope(x, weight):
        return paddle.grad(Cube.apply(x, paddle.ones([])) * weight, x, create_graph=True)[0]

    return slope


@pytest.mark.parametrize("wrap", [eager, captured])
@pytest.mark.parametrize("how", ["saved", "attribute"])
def test_a_second_derivative_through_what_forward_computed_raises(how, wrap):
    x, weight = (paddle.to_tensor(value, stop_gradient=False) for value in (2.0, 5.0))
    slope = wrap(keeping(how))(x, weight)
    assert slope.item() == 60
    assert paddle.grad(slope, weight, retain_graph=True)[0].item() == 12
    with pytest.raises(RuntimeError, match="Cube.forward computed"):
        paddle.grad(slope, x)

    wrap(keeping(how, is_constant=True))(x, weight).backward()
    assert weight.grad.item() == 12 and x.grad.item() == 0
