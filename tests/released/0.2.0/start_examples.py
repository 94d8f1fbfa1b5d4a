import oarlock as paddle
from oarlock import nn

paddle.seed(0)
net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
optimizer = paddle.optimizer.Adam(0.02, parameters=net.parameters())


def draw(count):
    points = paddle.randn([count, 2])
    return points, (points.norm(axis=1) > 1).astype("int64")


def step(x, y):
    loss = nn.functional.cross_entropy(net(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


print(float(step(*draw(64))))


step = paddle.jit.to_static(step, full_graph=True)
for _ in range(300):
    loss = step(*draw(64))

assert loss < 0.2
assert (step.stats.captures, step.stats.eager_calls, step.stats.host_ops) == (1, 0, 0)


paddle.save(net.state_dict(), "circle.pdparams")  # the weights, in Paddle's format
paddle.jit.save(net, "circle", [paddle.static.InputSpec([None, 2])])  # the weights and the graph

loaded = paddle.jit.load("circle")  # needs no source
assert loaded(paddle.to_tensor([[0.0, 0.0], [2.0, 0.0]])).argmax(axis=1).tolist() == [0, 1]
