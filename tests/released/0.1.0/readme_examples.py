import oarlock as paddle


@paddle.jit.to_static(full_graph=True)
def newton_sqrt(a):
    root = a
    while (root * root - a).abs().max() > 1e-6:  # a loop of the graph
        root = 0.5 * (root + a / root)
    return root


a = paddle.to_tensor([4.0, 9.0], stop_gradient=False)
(slope,) = paddle.grad(newton_sqrt(a), a, create_graph=True)  # 1/4, 1/6
(curvature,) = paddle.grad(slope, a)  # -1/32, -1/108
