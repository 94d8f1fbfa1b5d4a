"""Keys, receivers and defaults that differ from call to call, and iterators that hold a position."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import CaptureError, to_static
from oarlock.static import InputSpec
from wrappers import captured

WEIGHTS = dict(zip(np.arange(4), [2.0, 3.0, 4.0, 5.0]))


@pytest.mark.parametrize(
    "function",
    [lambda x, label: x * WEIGHTS.get(int(x.argmax()), 1.0), lambda x, label: x * WEIGHTS.get(label, 1.0)],
)
def test_a_symbolic_number_finds_a_numpy_key(function):
    compiled = captured(function)
    for label, x in enumerate(paddle.eye(5)):
        assert_same_bits(compiled(x, label), function(x, label))


def test_the_order_of_number_keys_stays_guarded():
    joined = captured(lambda groups: paddle.concat(list(groups.values())))
    for order in itertools.permutations(range(3)):
        assert joined({key: paddle.to_tensor([key]) for key in order}).tolist() == list(order)


def in_pairs(x):
    positions, total = iter(range(x.shape[0])), paddle.zeros([])
    for a, b in zip(positions, positions):
        total = total + x[a] * x[b]
    return total


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_an_iterator_of_a_dynamic_length_does_not_start_again():
    x = paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
    assert to_static(in_pairs, input_spec=[InputSpec([None])])(x).item() == 14
    with pytest.raises(CaptureError, match="used twice"):
        captured(in_pairs, input_spec=[InputSpec([None])])(x)


def test_a_count_of_floats_rounds_at_each_step():
    def time_of_arrival(x):
        for time in itertools.count(0.0, 0.1):
            x = x + 1
            if x > 9:
                return time

    assert captured(time_of_arrival)(paddle.zeros([])) == time_of_arrival(paddle.zeros([])) != 0.9


class Scale(NamedTuple):
    gain: float

    def apply(self, x):
        return x * self.gain


@pytest.mark.parametrize("function", [lambda f, x: f(x), lambda f, x: x * f.__self__.gain])
def test_a_bound_method_of_a_named_tuple_sees_its_own_numbers(function):
    compiled = captured(function)
    assert [compiled(Scale(gain).apply, paddle.ones([])).item() for gain in (1.0, 2.0, 3.0)] == [1, 2, 3]


class Config:
    gain = None


CONFIG = Config()


class Named(NamedTuple):
    x: object
    config: Config = CONFIG


@dataclasses.dataclass(slots=True)
class Slotted:
    x: object
    config: Config = CONFIG


@pytest.mark.parametrize("kind", [Named, Slotted])
def test_a_default_of_a_generated_constructor_is_guarded(kind):
    compiled = captured(lambda x: x * kind(x).config.gain)
    for CONFIG.gain in (2.0, 3.0, 4.0):
        assert compiled(paddle.ones([])).item() == CONFIG.gain
