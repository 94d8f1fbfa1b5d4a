"""Fits 64 oscillators at once: for each, the damping in Van der Pol's equation, from eight noisy observations.

The solver is written for one oscillator, in plain Python, and chooses its own steps. `vmap` batches it, and the
gradient goes back through each oscillator's own steps. The whole training step is one call into machine code.
"""

import argparse
import sys

from matplotlib.figure import Figure
from tqdm import trange

import oarlock as paddle
from oarlock import func

END, OBSERVATIONS, TOLERANCE = 4.0, 8, 1e-4


def slope(y, damping):
    return paddle.stack([y[1], damping * (1 - y[0] ** 2) * y[1] - y[0]])


def advance(y, damping, duration):
    """By the Bogacki-Shampine pair, which takes a step again if its two orders disagree."""
    left, h = duration, 0.1
    while left > 0:
        h = min(h, left)
        k1 = slope(y, damping)
        k2 = slope(y + h / 2 * k1, damping)
        k3 = slope(y + 3 * h / 4 * k2, damping)
        trial = y + h / 9 * (2 * k1 + 3 * k2 + 4 * k3)
        miss = h / 72 * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(trial, damping))
        error = float(miss.abs().max()) / TOLERANCE
        if error <= 1:
            y, left = trial, left - h
        h *= min(max(0.9 * (error + 1e-9) ** (-1 / 3), 0.2), 5.0)
    return y


def positions(y, damping, count):
    """At `count` even times up to `END`."""
    found = []
    for _ in range(count):
        y = advance(y, damping, END / count)
        found.append(y[0])
    return paddle.stack(found)


def plot(path, starts, observed, true, fitted):
    figure = Figure(figsize=(10, 4), layout="constrained")
    paths, dampings = figure.subplots(1, 2)
    times = lambda count: paddle.linspace(END / count, END, count).numpy()
    for at in range(4):
        (line,) = paths.plot(times(100), positions(starts[at], fitted[at], 100).numpy())
        paths.plot(times(OBSERVATIONS), observed[at].numpy(), "o", color=line.get_color())
    paths.set(title="Four fits, and their observations", xlabel="time", ylabel="position")
    dampings.axline((0, 0), slope=1, color="0.8", zorder=0)
    dampings.scatter(true.numpy(), fitted.numpy())
    dampings.set(title="All dampings", xlabel="true", ylabel="fitted")
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--plot", default="fit_odes.png", help="where the picture goes")
    parser.add_argument(
        "--max-error", type=float, default=0.05, help="fail above this median error of the damping"
    )
    options = parser.parse_args(argv)

    paddle.seed(0)
    solve = func.vmap(positions, in_dims=(0, 0, None))
    starts, true = paddle.uniform([64, 2], min=0.5, max=2), paddle.uniform([64], min=0.2, max=3)
    observed = solve(starts, true, OBSERVATIONS) + 0.02 * paddle.randn([64, OBSERVATIONS])

    log_damping = paddle.create_parameter(
        [64], "float32", default_initializer=paddle.nn.initializer.Constant(0)
    )
    optimizer = paddle.optimizer.Adam(0.05, parameters=[log_damping])

    @paddle.jit.to_static(full_graph=True)
    def step():
        (solve(starts, log_damping.exp(), OBSERVATIONS) - observed).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for _ in trange(options.steps, unit="step"):
        step()

    fitted = log_damping.exp().detach()
    error = float((fitted - true).abs().median())
    plot(options.plot, starts, observed, true, fitted)
    print(f"median error of the damping: {error:.3f}; the picture is {options.plot}")
    return 0 if error <= options.max_error else 1


if __name__ == "__main__":
    sys.exit(main())
