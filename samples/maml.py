"""Model-agnostic meta-learning (Finn, Abbeel and Levine, 2017) on sine waves of random amplitude and phase.

It learns weights from which one gradient step on ten points fits a new wave. The outer gradient goes through
that inner step, so it is of second order.
"""

import argparse
import math
import sys

from tqdm import trange

import oarlock as paddle
from oarlock import nn

SHOTS, INNER_RATE = 10, 0.01


def draw_tasks(count):
    """For each wave, points to adapt on and points to be judged on."""
    amplitude = paddle.uniform([count, 1, 1], min=0.1, max=5)
    phase = paddle.uniform([count, 1, 1], min=0, max=math.pi)
    places = [paddle.uniform([count, SHOTS, 1], min=-5, max=5) for _ in range(2)]
    return [(x, amplitude * paddle.sin(x + phase)) for x in places]


def errors(weights, x, y):
    """Each task's mean squared error. Every weight has a leading axis of tasks."""
    for at in range(0, len(weights), 2):
        x = (nn.functional.relu(x) if at else x) @ weights[at] + weights[at + 1]
    return (x - y).square().mean(axis=[1, 2])


def errors_around_adapting(model, count):
    """The mean error on new tasks, before and after each has taken its own gradient step."""
    support, query = draw_tasks(count)
    weights = [p.expand([count, *p.reshape([-1, p.shape[-1]]).shape]) for p in model.parameters()]
    grads = paddle.grad(errors(weights, *support), weights, create_graph=True)
    adapted = [weight - INNER_RATE * grad for weight, grad in zip(weights, grads)]
    return errors(weights, *query).mean(), errors(adapted, *query).mean()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--max-error", type=float, default=1.5, help="fail above this error after adapting")
    parser.add_argument("--eager", action="store_true", help="train without to_static")
    options = parser.parse_args(argv)

    paddle.seed(0)
    model = nn.LayerList([nn.Linear(1, 40), nn.Linear(40, 40), nn.Linear(40, 1)])
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(0.01, options.steps)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())

    def step():
        _, loss = errors_around_adapting(model, 16)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()

    if not options.eager:
        step = paddle.jit.to_static(step, full_graph=True)

    for _ in trange(options.steps, unit="step"):
        step()
        schedule.step()

    before, after = map(float, errors_around_adapting(model, 500))
    print(f"mean squared error on 500 new waves: {before:.2f} at first, {after:.2f} after one gradient step")
    return 0 if after <= options.max_error else 1


if __name__ == "__main__":
    sys.exit(main())
