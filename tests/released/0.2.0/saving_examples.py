import oarlock as paddle

net = paddle.nn.Linear(4, 2)
optimizer = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 10), parameters=net.parameters())
state = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "random": paddle.get_rng_state()}
paddle.save(state, "runs/latest.pdparams")

state = paddle.load("runs/latest.pdparams")
net.set_state_dict(state["net"])
optimizer.set_state_dict(state["optimizer"])  # the schedule too
paddle.set_rng_state(state["random"])  # from here, training goes on bit for bit


import oarlock as paddle
from oarlock.static import InputSpec


class Halving(paddle.nn.Linear):
    def forward(self, x):
        while x.abs().max() > 1:
            x = x / 2
        return super().forward(x)


net, x = Halving(4, 2), paddle.randn([3, 4]) * 50
paddle.jit.save(net, "models/halving", [InputSpec([None, 4])])

loaded = paddle.jit.load("models/halving")
assert (loaded(x) == net(x)).all()
loaded.train()
loaded(x).sum().backward()
assert loaded.weight.grad is not None
