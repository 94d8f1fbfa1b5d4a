import oarlock as paddle
from oarlock import func


def kepler(mean, eccentricity):
    """Solves E - e sin(E) = M by Newton's method."""
    angle = mean
    while (miss := angle - eccentricity * angle.sin() - mean).abs() > 1e-12:
        angle = angle - miss / (1 - eccentricity * angle.cos())
    return angle


means, e = paddle.linspace(0.1, 3, 1000, "float64"), paddle.to_tensor(0.6, "float64")
angles = func.vmap(kepler, in_dims=(0, None))(means, e)  # each takes its own number of iterations
slopes = func.vmap(func.grad(kepler), in_dims=(0, None))(means, e)
curvatures = func.vmap(func.hessian(kepler), in_dims=(0, None))(means, e)
assert angles[7] == kepler(means[7], e)
assert paddle.allclose(slopes, 1 / (1 - e * angles.cos()))


net = paddle.nn.Sequential(paddle.nn.Linear(20, 32), paddle.nn.Tanh(), paddle.nn.Linear(32, 1))
optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())


@paddle.jit.to_static(full_graph=True)
def step(points):
    loss = (func.vmap(func.laplacian(net))(points) - 1).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


points = paddle.randn([64, 20])
losses = [float(step(points)) for _ in range(20)]
assert losses[-1] < losses[0] and step.stats.native_calls == 20


def loss(params, x, y):
    return (func.functional_call(net, params, x) - y).square().sum()


params = {name: p.detach() for name, p in net.named_parameters()}
each = func.vmap(func.grad(loss), in_dims=(None, 0, 0))(params, points, paddle.ones([64]))
assert each["0.weight"].shape == [64, 20, 32]


block = func.checkpoint(net)
assert paddle.grad(block(points), net[0].weight)[0].equal_all(paddle.grad(net(points), net[0].weight)[0])
