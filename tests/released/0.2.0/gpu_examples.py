import oarlock as paddle

paddle.set_device("gpu" if paddle.is_compiled_with_cuda() else "cpu")

net = paddle.jit.to_static(paddle.nn.Linear(4, 2))
net(paddle.randn([8, 4])).square().mean().backward()
print(net.weight.grad.place, net.weight.grad.cpu().shape)
