import oarlock as paddle

steps = []


@paddle.jit.to_static(full_graph=True)
def shrink(x):
    count = 0
    while x.abs().sum() > 1:  # a loop of the graph
        x, count = x / 2, count + 1
    steps.append(count)  # happens on every call
    return x


for value in (3.0, 40.0):
    x = paddle.to_tensor([value], stop_gradient=False)
    shrink(x).backward()
assert steps == [2, 6] and x.grad.item() == 2**-6
assert shrink.stats.captures == 1


import numpy as np


@paddle.jit.to_static(full_graph=True)
def repeat(x, turns):
    for _ in range(turns.numpy()[0]):
        if x.mean().numpy() < 3:
            x = x * 2
    return x.reshape([np.prod(x.shape)])


assert repeat(paddle.ones([1, 2]), paddle.to_tensor([5])).tolist() == [4, 4]
assert (repeat.stats.native_calls, repeat.stats.graph_breaks) == (1, 0)


from oarlock.static import InputSpec

net = paddle.jit.to_static(paddle.nn.Linear(4, 2), input_spec=[InputSpec([None, 4])], full_graph=True)
for batch in (1, 5, 32):
    net(paddle.ones([batch, 4]))
assert (net.forward.stats.captures, net.forward.stats.host_ops) == (1, 0)


@paddle.jit.to_static
def trimmed_loss(x):
    errors = x.tanh().square()  # a graph
    limit = float(np.percentile(errors.numpy(), 75))  # Python
    return errors.clip(max=limit).sum()  # a graph


for _ in range(3):
    trimmed_loss(paddle.randn([100]))
assert (trimmed_loss.stats.graph_breaks, trimmed_loss.stats.native_calls) == (3, 6)


def peak(x):
    return x / x.numpy().max()


try:
    paddle.jit.to_static(peak, full_graph=True)(paddle.ones([3]))
except paddle.jit.CaptureError as error:
    assert error.location.function == "peak" and "numpy()" in error.cause
