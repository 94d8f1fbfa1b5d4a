"""`python resuming.py checkpoint [step]` trains from the checkpoint, if there is one. At `step`, rank 1 is killed."""

import hashlib
import os
import signal
import sys

from scenarios import RANK, assert_same_everywhere, batches, network, weights

import oarlock as paddle
import oarlock.distributed as dist

path, fatal_step = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
data = paddle.io.TensorDataset(next(batches(1, whole=True)))
sampler = paddle.io.DistributedBatchSampler(data, 2, shuffle=True)
model = paddle.DataParallel(network(RANK))
optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
state = {"epochs": 0}
if os.path.exists(path):
    state = paddle.load(path)
    model.set_state_dict(state["model"])
    optimizer.set_state_dict(state["optimizer"])


@paddle.jit.to_static(full_graph=True)
def step(x, y):
    paddle.nn.functional.mse_loss(model(x), y).backward()
    optimizer.step()
    optimizer.clear_grad()


for epoch in range(state["epochs"], 4):
    sampler.set_epoch(epoch)
    for batch in paddle.io.DataLoader(data, batch_sampler=sampler):
        if RANK == 1 and step.stats.calls == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        step(*batch)
    if RANK == 0:
        paddle.save(
            {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch + 1}, path
        )

assert_same_everywhere(weights(model))
if dist.get_rank() == 0:
    print("steps", step.stats.calls, hashlib.sha256(b"".join(map(bytes, weights(model)))).hexdigest())
