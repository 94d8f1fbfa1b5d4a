"""How a captured training step grows with the model: the time of its first call, and its memory.

    python growth.py [--depth 4]

The first call is timed for a transformer of some depth and of ten times that depth, in fresh processes with empty
caches. The arena that a step plans is compared with the most memory that the same step's tensors take in eager mode.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from frameworks import make_step
from workloads import WORKLOADS

import oarlock
from oarlock.runtime import memory
from oarlock.runtime.cpu import executable


def first_call(depth):
    net = oarlock.nn.TransformerEncoder(oarlock.nn.TransformerEncoderLayer(64, 4, 128), depth)
    optimizer = oarlock.optimizer.Adam(parameters=net.parameters())

    @oarlock.jit.to_static(full_graph=True)
    def step(x):
        net(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    x, start = oarlock.randn([4, 16, 64]), time.perf_counter()
    step(x)
    return time.perf_counter() - start


def first_call_afresh(depth):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--only-first-call", "--depth", str(depth)]
        return float(subprocess.check_output(command, env=os.environ | {"OARLOCK_CACHE_DIR": cache}))


def arena_and_eager_peak(name):
    work, layouts, lay_out = WORKLOADS[name](np.random.default_rng(0), 0), [], executable.lay_out
    executable.lay_out = lambda *args: layouts.append(lay_out(*args)) or layouts[-1]
    make_step("oarlock-step", work)(0)
    executable.lay_out = lay_out
    eager = make_step("oarlock-eager", work)
    eager(0)
    tracemalloc.start()
    eager(0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return layouts[0].size, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--depth", type=int, default=4)
    parser.add_argument("--only-first-call", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only_first_call:
        return print(first_call(args.depth))
    for depth in (args.depth, 10 * args.depth):
        print(f"first call, {depth:3} layers: {first_call_afresh(depth):6.2f} s")
    memory.POOLED_BYTES = sys.maxsize  # so that only live tensors count, and no idle block of the pool
    for name in ("transformer", "resnet"):
        arena, peak = arena_and_eager_peak(name)
        print(f"{name:12} arena {arena / 2**20:6.1f} MB   eager peak {peak / 2**20:6.1f} MB")


if __name__ == "__main__":
    main()
