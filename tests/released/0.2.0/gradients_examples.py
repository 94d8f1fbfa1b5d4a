import oarlock as paddle
from oarlock import nn

net = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
optimizer = paddle.optimizer.Adam(parameters=net.parameters())


@paddle.jit.to_static(full_graph=True)
def step():
    x = paddle.rand([32, 1])
    x.stop_gradient = False
    u = net(x)
    (slope,) = paddle.grad(u, x, create_graph=True)
    (curvature,) = paddle.grad(slope, x, create_graph=True)
    (curvature + u).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()


step()
assert (step.stats.native_calls, step.stats.host_ops) == (1, 0)


class ForceField(nn.Layer):
    def __init__(self):
        super().__init__()
        self.bond = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, positions):
        positions.stop_gradient = False
        lengths = (positions[1:] - positions[:-1]).norm(axis=1, keepdim=True)
        return -paddle.grad(self.bond(lengths).sum(), positions, create_graph=True)[0]


field = paddle.jit.to_static(ForceField(), full_graph=True)
forces = field(paddle.randn([5, 3]))
assert forces.sum(axis=0).abs().max() < 1e-5
forces.square().mean().backward()
assert field.bond[0].weight.grad is not None


def error(weight, x, y):
    return (x @ weight - y).square().mean()


@paddle.jit.to_static(full_graph=True)
def error_after_adapting(weight, support, query):
    (slope,) = paddle.grad(error(weight, *support), weight, create_graph=True)
    return error(weight - 0.25 * slope, *query)


weight = paddle.to_tensor([[0.0]], stop_gradient=False)
task = paddle.ones([4, 1]), paddle.full([4, 1], 2.0)
error_after_adapting(weight, task, task).backward()
assert weight.grad.item() == -1  # without the second-order term it would be -2


x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
assert paddle.autograd.hessian((x**3).sum(), x)[:].tolist() == [[6, 0], [0, 12]]


@paddle.jit.to_static(full_graph=True)
def square_until_large(x):
    while x < 10:
        x = x * x
    return x


x = paddle.to_tensor(2.0, stop_gradient=False)
(slope,) = paddle.grad(square_until_large(x), x, create_graph=True)  # of x ** 4
(curvature,) = paddle.grad(slope, x)
assert (slope.item(), curvature.item()) == (32, 48)


x = paddle.to_tensor([0.5, 2.0], stop_gradient=False)
with paddle.autograd.saved_tensors_hooks(lambda t: t.astype("float16"), lambda t: t.astype("float32")):
    y = x * x
y.sum().backward()
assert x.grad.tolist() == [1.0, 4.0]
