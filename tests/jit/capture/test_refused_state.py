"""State that no guard can check, or that no replay can keep, is refused."""

import os
import random

import numpy as np
import pytest

import oarlock as paddle

COUNTER, BUFFER, RANDOM = iter(range(100)), bytearray(1), random.Random(0)
UNGUARDED = {
    "random": lambda x: x * random.random(),
    "random choice": lambda x: x * RANDOM.choice([1, 2]),
    "numpy random": lambda x: x * np.random.rand(),
    "numpy generator": lambda x: x * np.random.default_rng().random(),
    "iterator": lambda x: x * next(COUNTER),
    "bytearray read": lambda x: x * BUFFER[0],
    "bytearray written": lambda x: BUFFER.append(1),
    "clock": lambda x: x * os.times()[0],
}


@pytest.mark.parametrize("name", UNGUARDED)
def test_state_that_cannot_be_guarded_is_refused(name):
    with pytest.raises(paddle.jit.CaptureError):
        paddle.jit.to_static(UNGUARDED[name], full_graph=True)(paddle.ones([3]))


@pytest.mark.parametrize("make", [lambda x: [x], lambda x: {0: x}], ids=["list", "dict"])
def test_changing_an_object_that_two_names_share_on_one_path_is_refused(make):
    def shared(x):
        first = second = None
        if x.sum() > 0:
            first = second = make(x)
        else:
            first, second = make(x), make(x)
        if x.max() > 5:  # a later join does not forget it
            x = x + 1
        first[0] = x * 2
        return second[0]

    with pytest.raises(paddle.jit.CaptureError, match="whether another name refers to it") as caught:
        paddle.jit.to_static(shared, full_graph=True)(paddle.ones([3]))
    assert "first[0] = x * 2" in str(caught.value)


@pytest.mark.parametrize("array", [np.array([[1], 2], object), np.ma.array([1.0, 2.0], mask=[0, 1])])
def test_an_array_that_holds_more_than_numbers_is_refused(array):
    with pytest.raises(paddle.jit.CaptureError, match="holds more than numbers"):
        paddle.jit.to_static(lambda: array.tolist(), full_graph=True)()


def test_a_numpy_view_does_not_leave_as_a_copy():
    array = np.zeros(3)
    with pytest.raises(paddle.jit.CaptureError, match="shares memory with another"):
        paddle.jit.to_static(lambda: array[:2], full_graph=True)()
    assert paddle.jit.to_static(lambda: array[:2] + 1, full_graph=True)().tolist() == [1, 1]
