import oarlock as paddle
from oarlock.func import grad, vmap


def sqrt(a):  # Newton's method for one number, in plain Python
    root = a + 1
    while abs(root * root - a) > 1e-9:
        root = (root + a / root) / 2
    return root


# Differentiated twice, batched and compiled. Each number leaves the loop on its own.
curvature = paddle.jit.to_static(vmap(grad(grad(sqrt))), full_graph=True)
print(curvature(paddle.to_tensor([4.0, 9.0, 100.0], "float64")))  # -1/32, -1/108, -1/4000
assert curvature.stats.native_calls == 1  # all of it in one call into machine code
