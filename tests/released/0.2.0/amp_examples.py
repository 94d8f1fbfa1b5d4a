import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import amp, nn

net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 3))
optimizer = paddle.optimizer.AdamW(1e-2, parameters=net.parameters())
x, labels = paddle.randn([16, 8]), paddle.randint(0, 3, [16])


@paddle.jit.to_static(full_graph=True)
def step(x, labels):
    with amp.auto_cast(dtype="bfloat16"):
        logits = net(x)
        loss = F.cross_entropy(logits, labels)
    loss.backward()
    optimizer.step()
    optimizer.clear_grad()
    return logits, loss


logits, loss = step(x, labels)
assert (logits.dtype, loss.dtype, net[0].weight.grad.dtype) == (
    paddle.bfloat16,
    paddle.float32,
    paddle.float32,
)
assert step.stats.host_ops == 0


net, optimizer = amp.decorate(net, optimizer, level="O2", dtype="bfloat16")
step(x, labels)
assert net[0].weight.dtype == paddle.bfloat16
assert optimizer.state_dict()["master_weights"][net[0].weight.name].dtype == paddle.float32


scaler = amp.GradScaler(init_loss_scaling=1024.0)


@paddle.jit.to_static(full_graph=True)
def scaled_step(x, labels):
    with amp.auto_cast(level="O2", dtype="bfloat16"):
        loss = F.cross_entropy(net(x), labels)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.clear_grad()


before = net[0].weight.clone()
scaled_step(x * float("inf"), labels)
assert (net[0].weight == before).all() and scaler.state_dict()["scale"] == 512
