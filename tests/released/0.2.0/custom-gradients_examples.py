import numpy as np

import oarlock as paddle


@paddle.jit.to_static(full_graph=True)
def round_through(x):
    return x.round().detach() + (x - x.detach())  # the second term is 0, and its derivative is 1


x = paddle.to_tensor([0.4, 1.7], stop_gradient=False)
y = round_through(x)
y.sum().backward()
assert y.tolist() == [0, 2] and x.grad.tolist() == [1, 1]


class Solve(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = paddle.zeros_like(x)
        while (residual := y + y.exp() - x).abs().max() > 1e-13:
            y = y - residual / (1 + y.exp())
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensor()
        return grad / (1 + y.exp())


x = paddle.to_tensor(1.0, "float64", stop_gradient=False)
Solve.apply(x).backward()
assert x.grad.item() == 0.5


for order in (1, 2, 3):
    paddle.testing.check_gradient(Solve.apply, [np.array([0.3, 1.2])], order=order)


@paddle.jit.to_static(full_graph=True)
def slope(x):
    return paddle.grad(Solve.apply(x).sin(), x)[0]


assert slope(x).item() == 0.5


x = paddle.to_tensor([1.0, 10.0], stop_gradient=False)
x.register_hook(lambda grad: grad.clip(-5, 5))
x.square().sum().backward()
assert x.grad.tolist() == [2, 5]
