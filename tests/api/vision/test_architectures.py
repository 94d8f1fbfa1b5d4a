"""What the recorded cases cannot show: fetching weights, and replacing a part."""

import hashlib

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.utils import download
from oarlock.vision import models


def test_pretrained_weights_fill_all_but_a_new_head(tmp_path, monkeypatch, site):
    trained = models.squeezenet1_1(num_classes=5).state_dict()
    paddle.save(trained, str(tmp_path / "trained.pdparams"))
    data = (tmp_path / "trained.pdparams").read_bytes()
    entry = site.put("tiny.pdparams", data).removesuffix(".pdparams"), hashlib.md5(data).hexdigest()
    monkeypatch.setattr(models.weights, "_PUBLISHED", {"squeezenet1_1": entry})
    monkeypatch.setattr(download, "WEIGHTS_HOME", str(tmp_path / "cache"))
    assert_same_bits(models.squeezenet1_1(True, num_classes=5).state_dict(), trained)
    with pytest.warns(UserWarning, match="_conv9"):
        tuned = models.squeezenet1_1(True, num_classes=2).state_dict()
    assert_same_bits(tuned["_conv.weight"], trained["_conv.weight"])


def test_each_set_of_weights_belongs_to_a_model():
    assert [name for name in models.weights._PUBLISHED if name not in models.__all__] == []


def test_a_head_is_replaced_by_assignment():
    net = models.mobilenet_v1(scale=0.125)
    net.fc = paddle.nn.Linear(128, 2)
    assert net(paddle.ones([2, 3, 8, 8])).shape == [2, 2]
