"""Samples of the distributions, against their moments."""

import math

import numpy as np
import pytest

import oarlock
from oarlock.distribution import Categorical, Normal, Uniform

COUNT = 20_000


@pytest.mark.parametrize(
    ("family", "mean", "deviation"),
    [(Normal, [-1, 2], [3, 3]), (Uniform, [1, 2.5], [4 / math.sqrt(12), 1 / math.sqrt(12)])],
)
def test_moments_and_fixed_seeds(family, mean, deviation):
    distribution = family([-1, 2], 3)
    draws = distribution.sample([COUNT]).numpy()
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.08)
    np.testing.assert_allclose(draws.std(axis=0), deviation, rtol=0.03)
    assert distribution.sample([2], seed=5).tolist() == distribution.sample([2], seed=5).tolist()


def test_a_normal_draw_is_differentiable_in_its_parameters():
    loc, scale = (oarlock.to_tensor([value], stop_gradient=False) for value in (1.0, 2.0))
    draws = Normal(loc, scale).rsample([5])
    draws.sum().backward()
    assert loc.grad.item() == 5
    assert scale.grad.item() == pytest.approx(((draws.numpy() - 1) / 2).sum(), abs=1e-5)


def test_categorical_draws_follow_the_softmax_of_each_row():
    chances = np.array([[0.2, 0.3, 0.5], [0.9, 0.05, 0.05]])
    draws = Categorical(np.log(chances)).sample([COUNT]).numpy()
    np.testing.assert_allclose([np.bincount(column) / COUNT for column in draws.T], chances, atol=0.015)


def test_a_masked_class_adds_no_entropy():
    logits = oarlock.to_tensor([0.0, 0.0, -math.inf], stop_gradient=False)
    entropy = Categorical(logits).entropy()
    entropy.backward()
    assert entropy.item() == pytest.approx(math.log(2))
    np.testing.assert_allclose(logits.grad.numpy(), 0, atol=1e-6)
