"""Solves Poisson's equation with a physics-informed net: u'' = -pi^2 sin(pi x) on [-1, 1], 0 at both ends.

The loss holds a second derivative of the net, so each step takes third derivatives, all in one graph.
The exact solution is sin(pi x).
"""

import argparse
import math
import sys

from tqdm import trange

import oarlock as paddle
from oarlock import nn


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--max-error", type=float, default=0.01, help="fail above this relative error")
    parser.add_argument("--eager", action="store_true", help="train without to_static")
    options = parser.parse_args(argv)

    paddle.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, options.steps)
    optimizer = paddle.optimizer.Adam(schedule, parameters=net.parameters())
    ends = paddle.to_tensor([[-1.0], [1.0]])

    def step():
        x = paddle.uniform([64, 1], min=-1, max=1)
        x.stop_gradient = False
        (slope,) = paddle.grad(net(x), x, create_graph=True)
        (curvature,) = paddle.grad(slope, x, create_graph=True)
        residual = curvature + math.pi**2 * paddle.sin(math.pi * x)
        loss = residual.square().mean() + 10 * net(ends).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()

    if not options.eager:
        step = paddle.jit.to_static(step, full_graph=True)

    for _ in trange(options.steps, unit="step"):
        step()
        schedule.step()

    x = paddle.linspace(-1, 1, 201).unsqueeze(1)
    exact = paddle.sin(math.pi * x)
    error = float((net(x) - exact).square().sum() / exact.square().sum()) ** 0.5
    print(f"relative L2 error against the exact solution: {error:.1e}")
    return 0 if error <= options.max_error else 1


if __name__ == "__main__":
    sys.exit(main())
