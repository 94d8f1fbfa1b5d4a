"""DeepXDE's network for Burgers' equation, with and without `to_static` on its step. It needs `pip install deepxde`.

python burgers.py [ITERATIONS]
"""

import os
import sys
import time
import warnings

import numpy as np

import oarlock.compat

oarlock.compat.install()
os.environ["DDE_BACKEND"] = "paddle"

import deepxde as dde  # noqa: E402


def residual(points, u):
    by_x, by_time = (dde.grad.jacobian(u, points, j=axis) for axis in (0, 1))
    return by_time + u * by_x - 0.01 / np.pi * dde.grad.hessian(u, points, i=0, j=0)


def make_model():
    dde.config.set_random_seed(0)
    domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 0.99))
    conditions = [
        dde.icbc.DirichletBC(domain, lambda points: 0, lambda _, is_on_boundary: is_on_boundary),
        dde.icbc.IC(domain, lambda points: -np.sin(np.pi * points[:, :1]), lambda _, is_initial: is_initial),
    ]
    data = dde.data.TimePDE(domain, residual, conditions, num_domain=2540, num_boundary=80, num_initial=160)
    return dde.Model(data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal"))


def train(is_captured, optimizer, resamples, iterations):
    """The seconds that it takes, capture included, and the weights."""
    model = make_model()
    dde.optimizers.set_LBFGS_options(maxiter=iterations // 5)
    model.compile(optimizer, lr=1e-3 if optimizer == "adam" else None, verbose=0)
    if is_captured:
        model.train_step = oarlock.jit.to_static(model.train_step)
    callbacks, start = [dde.callbacks.PDEPointResampler()] if resamples else [], time.perf_counter()
    model.train(iterations=iterations, callbacks=callbacks, verbose=0)
    return time.perf_counter() - start, [parameter.tolist() for parameter in model.net.parameters()]


def main(iterations):
    warnings.simplefilter("ignore", oarlock.jit.CaptureWarning)
    for optimizer, resamples in ("adam", False), ("L-BFGS", False), ("adam", True):
        (captured, weights), (eager, expected) = (
            train(c, optimizer, resamples, iterations) for c in (True, False)
        )
        name = optimizer + (", resampling" if resamples else "")
        print(
            f"{name:18} eager {eager:5.1f} s   to_static {captured:5.1f} s   same weights: {weights == expected}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
