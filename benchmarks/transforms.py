"""Steps that need function transforms. JAX does them with its specialist libraries, diffrax and folx."""

import numpy as np
from field import net, wide
from workloads import Workload, dense, normal


def odes(rng, size):
    """The gradient through 1,024 adaptive solves of Van der Pol's equation, which take different numbers of steps."""
    count = 1024 - 96 * size

    def loss(F, params, inputs):
        def slope(y, damping):
            return F.stack([y[1], damping * (1 - y[0] * y[0]) * y[1] - params[1] * y[0]])

        def miss(start, damping, wanted):
            return ((F.solve_ode(slope, start, damping, 10.0, 1e-6) - wanted) ** 2).sum()

        return F.each(miss, inputs[0], params[0], inputs[1]).mean()

    params = [rng.uniform(0.1, 4, count), np.array(1.0)]
    return Workload(loss, params, wide([normal(rng, count, 2), normal(rng, count, 2)]), long_loop=True)


def hundred(rng, size):
    """The Laplacian of a net in 100 dimensions, at each of 256 points."""
    points, dims, n = 256 + 20 * size, 100, 128 - 8 * size

    def loss(F, params, inputs):
        return F.each(F.forward_laplacian(lambda x: net(F, params, x, F.tanh)[0]), inputs[0])

    return Workload(loss, dense(rng, dims, n, n, n, 1), [normal(rng, points, dims)], train=False)


WORKLOADS = {w.__name__: w for w in (odes, hundred)}
