"""Objects that a release pickled open whole, and compute what they did there."""

import pickle

import numpy as np
import pickled
import pytest
from mutations import FILES

import oarlock as paddle
from bits import assert_same_bits


@pytest.fixture(scope="module", params=sorted(FILES.glob("*.pickles")), ids=lambda file: file.stem)
def recorded(request):
    return pickle.loads(request.param.read_bytes())


@pytest.mark.parametrize("name", pickled.MAKERS)
def test_a_released_pickle_computes_the_same(name, recorded):
    content, expected = recorded[name]
    actual = pickled.behaviour(pickle.loads(content))
    assert actual["facts"] == expected["facts"]
    assert_same_bits(actual["stored"], expected["stored"])
    for ours, theirs in zip(actual["computed"], expected["computed"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)  # releases may round differently


@pytest.mark.parametrize("name", pickled.MAKERS)
def test_a_released_pickle_has_every_field_of_a_new_object(name, recorded):
    def fields(obj):
        parts = obj.sublayers(include_self=True) + obj.parameters() if hasattr(obj, "sublayers") else [obj]
        return {(at, type(part), key) for at, part in enumerate(parts) for key in vars(part)}

    old = pickle.loads(recorded[name][0])
    with paddle.utils.unique_name.guard():
        new = pickle.loads(pickle.dumps(pickled.MAKERS[name]()))
    assert fields(new) - fields(old) == set()


def test_a_released_captured_layer_keeps_its_input_spec(tmp_path, recorded):
    layer = pickle.loads(recorded["captured"][0])
    paddle.jit.save(layer, tmp_path / "model")
    x = paddle.ones([5, 3, 4])
    assert_same_bits(paddle.jit.load(tmp_path / "model")(x), layer(x))
