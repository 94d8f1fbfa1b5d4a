"""Gradients against central differences: `from differences import check_gradient`."""

import numpy as np

import oarlock


def leaf(values):
    return oarlock.to_tensor(np.asarray(values), stop_gradient=False)


def _like(rng, tensor):
    parts = rng.normal(size=(2, *tensor.shape))
    return parts[0] + 1j * parts[1] if tensor.is_complex() else parts[0]


def _weighted_gradients(function, seed):
    def gradients(*inputs):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
        rng = np.random.default_rng(seed)
        weights = [oarlock.to_tensor(_like(rng, out)) for out in outputs]
        found = oarlock.grad(list(outputs), list(inputs), weights, create_graph=True, allow_unused=True)
        pairing = sum(np.vdot(w.numpy(), out.numpy()).real for w, out in zip(weights, outputs))
        return pairing, [oarlock.zeros_like(x) if g is None else g for x, g in zip(inputs, found)]

    return gradients


def check_gradient(function, arrays, order=1, step=1e-6):
    """Checks the derivative of this order along a random direction for each float64 or complex128 array."""
    for seed in range(1, order):
        function = lambda *xs, inner=_weighted_gradients(function, seed): inner(*xs)[1]  # noqa: B008
    evaluate, rng = _weighted_gradients(function, order), np.random.default_rng(0)
    for at, gradient in enumerate(evaluate(*map(leaf, arrays))[1]):
        direction = _like(rng, gradient)
        above, below = (
            evaluate(*[leaf(a + sign * step * direction if i == at else a) for i, a in enumerate(arrays)])[0]
            for sign in (1, -1)
        )
        found = np.vdot(gradient.numpy(), direction).real
        np.testing.assert_allclose(found, (above - below) / (2 * step), 1e-5, 1e-6, err_msg=f"input {at}")
