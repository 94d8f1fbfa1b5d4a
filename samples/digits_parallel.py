"""Trains a digit classifier in several processes, each step as one graph. A job that was killed resumes.

python samples/digits_parallel.py                                      # a world of one
mpiexec -n 2 python samples/digits_parallel.py --checkpoint digits.pd  # one machine
mpiexec -n 8 -host first:4,second:4 python samples/digits_parallel.py  # several, with the same files on each
"""

import argparse
import os
import sys

from digits import load

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn


def resume(path, model, optimizer):
    """The first epoch still to do. Rank 0 reads for all, so the machines need not share the file."""
    found = [paddle.load(path) if dist.get_rank() == 0 and path and os.path.exists(path) else None]
    dist.broadcast_object_list(found, src=0)
    if found[0] is None:
        return 0
    model.set_state_dict(found[0]["model"])
    optimizer.set_state_dict(found[0]["optimizer"])
    return found[0]["epochs"]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=48, help="images in a step, over all ranks")
    parser.add_argument("--checkpoint", help="a file to write after each epoch, and to resume from")
    parser.add_argument("--min-accuracy", type=float, default=0.95, help="fail below this held-out accuracy")
    options = parser.parse_args(argv)

    dist.init_parallel_env()
    ranks, is_first = dist.get_world_size(), dist.get_rank() == 0
    training, (images, labels) = load()
    data = paddle.io.TensorDataset(training)
    sampler = paddle.io.DistributedBatchSampler(data, max(1, options.batch // ranks), shuffle=True)

    paddle.seed(0)
    layers = nn.Sequential(nn.Linear(64, 128), nn.SyncBatchNorm(128), nn.ReLU(), nn.Linear(128, 10))
    model = paddle.DataParallel(layers)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())

    @paddle.jit.to_static(full_graph=True)
    def step(x, y):
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()  # averages the gradients over the ranks
        optimizer.step()
        optimizer.clear_grad()
        return loss.detach()

    for epoch in range(resume(options.checkpoint, model, optimizer), options.epochs):
        sampler.set_epoch(epoch)
        loss = paddle.stack(
            [step(*batch) for batch in paddle.io.DataLoader(data, batch_sampler=sampler)]
        ).mean()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        if is_first:
            print(f"epoch {epoch + 1}: loss {float(loss):.4f}", flush=True)
        if is_first and options.checkpoint:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch + 1}
            paddle.save(state, options.checkpoint)

    accuracy = float((model.eval()(images).argmax(axis=1) == labels).astype("float32").mean())
    weights = []
    dist.all_gather_object(weights, [parameter.numpy().tobytes() for parameter in model.parameters()])
    identical = all(other == weights[0] for other in weights)
    if is_first:
        print(
            f"held-out accuracy {accuracy:.1%}; the same weights on all {ranks} ranks: {'yes' if identical else 'NO'}"
        )
    return 0 if identical and accuracy >= options.min_accuracy else 1


if __name__ == "__main__":
    sys.exit(main())
