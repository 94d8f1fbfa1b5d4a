"""Programs that suit capture badly. 200 calls under `to_static`, capture included, against eager mode.

    python awkward.py [NAME ...]

The exit status is 1 if a result differs, or if one takes more than 1.2 times eager mode's time plus 3 s.
"""

import os
import random
import sys
import tempfile
import time
import warnings

import numpy as np

import oarlock as paddle
from oarlock import nn

CALLS = 200


def quadrature(step):
    def area(low, high, depth):
        middle = (low + high) / 2
        coarse = (low.sin() + high.sin()) * (high - low) / 2
        fine = (coarse + middle.sin() * (high - low)) / 2
        if depth == 0 or (fine - coarse).abs() < 1e-3:
            return fine
        return area(low, middle, depth - 1) + area(middle, high, depth - 1)

    return area(paddle.zeros([]), paddle.rand([]) + 2, 50)


def quicksort(step):
    def ordered(x):
        if x.shape[0] <= 1:
            return x
        return paddle.concat([ordered(x[x < x[0]]), x[x == x[0]], ordered(x[x > x[0]])])

    return ordered(paddle.randn([24]))


def random_trees(step):
    def grown(depth):
        return [grown(depth - 1) for _ in range(random.randint(1, 3))] if depth else paddle.randn([8])

    def folded(tree):
        return sum(map(folded, tree)).tanh() if isinstance(tree, list) else tree

    return folded(grown(3))


def changing_ranks(step):
    return paddle.randn([2] * (1 + step % 11)).square().cumsum(-1).mean()


def changing_depth(step):
    x, layers = paddle.randn([4, 16]), LAYERS[: 1 + step * 7 % 24]
    for layer in layers:
        x = layer(x).tanh()
    return x


def changing_scales(step):
    side = 16 + 2 * (step * 7 % 40)
    x = nn.functional.interpolate(paddle.ones([1, 3, 16, 16]), size=[side, side], mode="bilinear")
    anchors = paddle.to_tensor(np.linspace(0, 1, side, dtype="float32"))
    return (CONVOLUTIONS(x) * anchors).mean()


def changing_keys(step):
    table = {f"run {step} item {at}": paddle.rand([4]) for at in range(3)}
    return sum(value * len(key) for key, value in table.items())


def growing_history(step):
    del HISTORY[step:]
    HISTORY.append(paddle.randn([4]))
    return paddle.stack(HISTORY).mean(0)


def numpy_on_every_line(step):
    x = paddle.randn([64])
    x = x - float(np.median(x.numpy()))
    x = x * paddle.to_tensor(np.hanning(64) * x.numpy().std(), "float32")
    order = np.argsort(x.numpy())
    x = x[paddle.to_tensor(order)]
    peak = np.abs(np.fft.rfft(x.numpy())).max()
    x = x / peak
    x = x.clip(*np.percentile(x.numpy(), [10, 90]).tolist())
    return x * np.float32(np.sign(x.numpy().sum()))


def numpy_in_a_loop(step):
    x = paddle.randn([16])
    for _ in range(50):
        x = x.tanh() + 0.1
        if np.linalg.norm(x.numpy()) > 3:
            x = x / 2
    return x


def mostly_python(step):
    total = 0.0
    for at in range(2000):
        share = random.random()
        total += share * at % 7
    return paddle.ones([4]) * total


def dropped_layers(step):
    x = paddle.randn([4, 16])
    for layer in LAYERS:
        if random.random() < 0.5:
            continue
        x = x + layer(x).tanh()
    return x


def new_layers(step):
    head = nn.Linear(16, 2 + step % 9)
    return head(paddle.randn([4, 16])).tanh().sum()


LAYERS, HISTORY = [nn.Linear(16, 16) for _ in range(24)], []
CONVOLUTIONS = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2D(8, 8, 3, padding=1))
PROGRAMS = [
    quadrature, quicksort, random_trees, changing_ranks, changing_depth, changing_scales, changing_keys,
    growing_history, numpy_on_every_line, numpy_in_a_loop, mostly_python, dropped_layers, new_layers,
]  # fmt: skip


def timed(function):
    paddle.seed(0)
    random.seed(0)
    start = time.perf_counter()
    results = [function(step) for step in range(CALLS)]
    return time.perf_counter() - start, [result.tolist() for result in results]


def main(names):
    warnings.simplefilter("ignore", paddle.jit.CaptureWarning)
    failed = False
    for program in [program for program in PROGRAMS if program.__name__ in names or not names]:
        (eager, expected), (captured, results) = timed(program), timed(paddle.jit.to_static(program))
        verdict = "wrong" if results != expected else "slow" if captured > 1.2 * eager + 3 else ""
        print(
            f"{program.__name__:22} eager {eager:6.2f} s   to_static {captured:6.2f} s   {verdict}",
            flush=True,
        )
        failed |= bool(verdict)
    return failed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["OARLOCK_CACHE_DIR"]:
        sys.exit(main(sys.argv[1:]))
