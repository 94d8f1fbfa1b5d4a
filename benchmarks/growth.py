"""How a captured training step grows with the model: the time of its first call, and its memory.

    python growth.py [--depth 4] [--tensors 2000]

The first call is timed for a transformer of some depth and of ten times that depth, in fresh processes with empty
caches. So is an AdamW step over many parameter tensors, with its later calls. The arena that a step plans is
compared with the most memory that the same step's tensors take in eager mode.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc

import numpy as np
from frameworks import make_step
from workloads import WORKLOADS

import oarlock
from oarlock.runtime import memory
from oarlock.runtime.cpu import executable


def transformer(depth):
    net = oarlock.nn.TransformerEncoder(oarlock.nn.TransformerEncoderLayer(64, 4, 128), depth)
    return net, oarlock.optimizer.Adam(parameters=net.parameters()), oarlock.randn([4, 16, 64])


def many_tensors(count):
    net = oarlock.nn.Sequential(*[oarlock.nn.Linear(16, 16) for _ in range(count // 2)])
    return net, oarlock.optimizer.AdamW(parameters=net.parameters()), oarlock.randn([8, 16])


MODELS = {model.__name__: model for model in (transformer, many_tensors)}


def time_calls(net, optimizer, x):
    """The seconds of a step's first call, and of the best of some later ones."""

    @oarlock.jit.to_static(full_graph=True)
    def step(x):
        net(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    first, *later = timeit.repeat(lambda: step(x), "gc.enable()", number=1, repeat=10, globals={"gc": gc})
    return first, min(later)


def time_calls_afresh(model, size):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--only", model.__name__, str(size)]
        return map(
            float, subprocess.check_output(command, env=os.environ | {"OARLOCK_CACHE_DIR": cache}).split()
        )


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
    parser.add_argument("--tensors", type=int, default=2000)
    parser.add_argument("--only", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only:
        return print(*time_calls(*MODELS[args.only[0]](int(args.only[1]))))
    for depth in (args.depth, 10 * args.depth):
        first, _ = time_calls_afresh(transformer, depth)
        print(f"first call, {depth:3} layers: {first:6.2f} s")
    first, later = time_calls_afresh(many_tensors, args.tensors)
    print(f"first call, {args.tensors} tensors: {first:6.2f} s, and then {later * 1e3:.1f} ms")
    memory.POOLED_BYTES = sys.maxsize  # so that only live tensors count, and no idle block of the pool
    for name in ("transformer", "resnet"):
        arena, peak = arena_and_eager_peak(name)
        print(f"{name:12} arena {arena / 2**20:6.1f} MB   eager peak {peak / 2**20:6.1f} MB")


if __name__ == "__main__":
    main()
