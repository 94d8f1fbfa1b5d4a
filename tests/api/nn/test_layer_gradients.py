"""Gradients of the composite layers against finite differences, where Paddle has none or a wrong one."""

import pytest

import oarlock
import oarlock.nn.functional as F
from oarlock import nn
from oarlock.testing import check_gradient


def batch_norm(**options):
    def call(x, weight, bias):
        return F.batch_norm(x, oarlock.zeros([4]), oarlock.ones([4]), weight, bias, **options)

    return call


def seeded_dropout(x):
    oarlock.seed(3)
    return F.dropout(x * x, 0.4, axis=1)


def ragged(kind):
    def call(x, *states):
        oarlock.seed(3)
        out, final = kind(3, 2, direction="bidirect")(x, states, oarlock.to_tensor([3, 1]))
        return out, final[0]

    return call


def converged_spectral_norm(weight):
    oarlock.seed(3)
    return nn.SpectralNorm([2, 3], power_iters=60, dtype="float64")(weight + 2)


IMAGES, VECTOR = (2, 4, 3, 4), (4,)
# name: (function, the highest order, the shapes of its inputs)
CASES = {
    "batch": (batch_norm(training=True), 3, IMAGES, VECTOR, VECTOR),
    "batch_last": (batch_norm(training=True, data_format="NHWC"), 3, IMAGES, VECTOR, VECTOR),
    "batch_stored": (batch_norm(), 2, IMAGES, VECTOR, VECTOR),
    "batch_statistics_in_eval": (batch_norm(use_global_stats=False), 1, IMAGES, VECTOR, VECTOR),
    "layer": (lambda x, w, b: F.layer_norm(x, 4, w, b), 3, IMAGES, VECTOR, VECTOR),
    "group": (lambda x, w, b: F.group_norm(x, 2, 1e-3, w, b), 3, IMAGES, VECTOR, VECTOR),
    "group_plain": (lambda x: F.group_norm(x, 4, data_format="NHWC"), 2, IMAGES),
    "instance": (lambda x, w: F.instance_norm(x, weight=w), 3, IMAGES, VECTOR),
    "dropout": (seeded_dropout, 2, IMAGES),
    "pad": (lambda x: F.pad(x * x, [2, -1, 1, 0], "reflect"), 2, IMAGES),
    "bicubic": (lambda x: F.interpolate(x * x, [5, 3], mode="bicubic"), 2, IMAGES),
    "grid_sample": (
        lambda x, grid: F.grid_sample(x, grid, padding_mode="reflection"),
        3,
        IMAGES,
        (2, 2, 2, 2),
    ),
    "attention": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), 3, *[(1, 3, 2, 2)] * 3),
    "ragged_elman": (ragged(nn.SimpleRNN), 1, (2, 3, 3), (2, 2, 2)),
    "ragged_gru": (ragged(nn.GRU), 2, (2, 3, 3), (2, 2, 2)),
    "ragged_lstm": (ragged(nn.LSTM), 2, (2, 3, 3), (2, 2, 2), (2, 2, 2)),
    "spectral": (converged_spectral_norm, 1, (2, 3)),
}


@pytest.mark.parametrize(
    "name, order", [(name, order + 1) for name, case in CASES.items() for order in range(case[1])]
)
def test_gradient_matches_finite_differences(rng, name, order):
    oarlock.set_default_dtype("float64")
    function, _, *shapes = CASES[name]
    check_gradient(function, [rng.normal(size=shape) for shape in shapes], order)
