"""The throughput of several single-threaded ranks against that of one, on the transformer step.

    python benchmarks/data_parallel.py [--ranks 2]

A step is forward, backward, averaging and Adam, captured as one graph. Each rank has the workload's whole batch.
The two jobs take turns, and each reports its median step. The machine needs an idle core for each rank.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

import numpy as np
from frameworks import PaddleApi
from workloads import transformer

import oarlock as paddle
import oarlock.distributed as dist

WARM_UP = 3


class Transformer(paddle.nn.Layer):
    def __init__(self, work):
        super().__init__()
        self.loss, self.api = work.loss, PaddleApi(paddle)
        self.weights = paddle.nn.ParameterList(
            [paddle.nn.Parameter(paddle.to_tensor(p)) for p in work.params]
        )

    def forward(self, x):
        return self.loss(self.api, list(self.weights), [x])


def run_rank(steps, size):
    """Rank 0 prints the sequences per second of the whole job."""
    work = transformer(np.random.default_rng(dist.get_rank()), size)
    model, x = paddle.DataParallel(Transformer(work)), paddle.to_tensor(work.inputs[0])
    optimizer = paddle.optimizer.Adam(1e-4, parameters=model.parameters())

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        model(x).backward()
        optimizer.step()
        optimizer.clear_grad()

    times = []
    for _ in range(WARM_UP + steps):
        start = time.perf_counter()
        step(x)
        times.append(time.perf_counter() - start)
    everyone = []
    dist.all_gather_object(everyone, [p.numpy().tobytes() for p in model.parameters()])
    if any(weights != everyone[0] for weights in everyone):
        sys.exit("the ranks' weights differ")
    if dist.get_rank() == 0:
        print(len(x) * dist.get_world_size() / statistics.median(times[WARM_UP:]))


def throughput(ranks):
    command = [sys.executable, "-m", "oarlock.distributed.launch", f"--nproc_per_node={ranks}"]
    variables = os.environ | {"OARLOCK_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    command += [__file__, "--as-rank", *sys.argv[1:]]
    return float(subprocess.check_output(command, env=variables, stdin=subprocess.DEVNULL))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=30, help="timed steps in each job")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", type=int, default=0, help="0 for the usual shapes, or 1, 2, ... for others")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        return run_rank(options.steps, options.size)

    ratios = []
    for _ in range(options.rounds):
        one, several = throughput(1), throughput(options.ranks)
        ratios.append(several / one)
        print(
            f"sequences/s: {one:.1f} on 1 rank, {several:.1f} on {options.ranks} ({ratios[-1]:.2f}x)",
            flush=True,
        )
    print(f"median: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
