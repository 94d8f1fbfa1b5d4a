import numpy as np

import oarlock as paddle

net, x = paddle.nn.Linear(16, 1), paddle.randn([32, 16])


@paddle.jit.to_static
def loss(x):
    errors = net(x).square()
    limit = float(np.percentile(errors.numpy(), 90))
    return errors.clip(max=limit).mean()


for _ in range(5):
    loss(x)
print(loss.stats)  # for a Layer: net.forward.stats
assert (loss.stats.calls, loss.stats.graph_breaks) == (5, 5)


report = str(paddle.jit.explain(loss, x))
assert "with a graph break at line" in report and "np.percentile" in report


@paddle.jit.to_static(full_graph=True)
def loss(x):
    errors = net(x).square()
    return errors.clip(max=errors.detach().quantile(0.9)).mean()


loss(x).backward()
assert (loss.stats.graph_breaks, loss.stats.host_ops) == (0, 0)


with paddle.jit.profile() as profile:
    for _ in range(100):
        loss(x).backward()

print(profile)  # the slowest source lines, and the slowest kernels
in_kernels = sum(kernel.seconds for kernel in profile.kernels) / profile.seconds
print(f"{in_kernels:.0%} of the time was in kernels")
