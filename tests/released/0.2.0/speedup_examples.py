import oarlock as paddle  # under `oarlock run`, keep `import paddle`

net = paddle.nn.Sequential(paddle.nn.Linear(8, 32), paddle.nn.ReLU(), paddle.nn.Linear(32, 1))
optimizer = paddle.optimizer.Adam(0.01, parameters=net.parameters())
data = paddle.io.TensorDataset([paddle.randn([128, 8]), paddle.randn([128, 1])])


@paddle.jit.to_static
def step(x, y):
    loss = paddle.nn.functional.mse_loss(net(x), y)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return loss


for epoch in range(3):
    for x, y in paddle.io.DataLoader(data, batch_size=32):
        loss = step(x, y)
    print(epoch, float(loss))


print(step.stats)
assert (step.stats.calls, step.stats.captures, step.stats.native_calls) == (12, 1, 12)
assert step.stats.graph_breaks == step.stats.eager_calls == step.stats.host_ops == 0
