"""Checkpoints that hold more than tensors: standard objects come back, and any other as a placeholder."""

import argparse
import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import pathlib
import pickle
import random
import types
import uuid
import zoneinfo

import numpy as np
import pytest
from mutations import FILES

import oarlock as paddle
from bits import assert_same_bits
from oarlock.__main__ import main

RAN = []


class Settings:
    """Notes in `RAN` whenever one is made or filled in."""

    def __new__(cls):
        RAN.append("__new__")
        return super().__new__(cls)

    def __init__(self):
        self.rate = 0.1

    def __setstate__(self, state):
        RAN.append("__setstate__")


def saved(obj, protocol=4):
    paddle.save(obj, buffer := io.BytesIO(), protocol)
    return io.BytesIO(buffer.getvalue())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "extra",
    [argparse.Namespace(rate=0.1), pathlib.Path("runs/first"), datetime.datetime(2020, 1, 2), Settings()],
    ids=["Namespace", "Path", "datetime", "user class"],
)
def test_a_checkpoint_with_an_object_gives_its_tensors_back_and_runs_no_code(extra, tmp_path):
    path = str(tmp_path / "latest.pdparams")
    paddle.save({"before": paddle.ones([2]), "extra": extra, "after": paddle.zeros([1]), "epoch": 3}, path)
    RAN.clear()
    state = paddle.load(path)
    assert (state["before"].tolist(), state["after"].tolist(), state["epoch"]) == ([1, 1], [0], 3)
    assert RAN == []


STANDARD = [
    argparse.Namespace(rate=0.1, folder=pathlib.Path("a/b"), inner=types.SimpleNamespace(sizes=[1])),
    {pathlib.PureWindowsPath("c:/a"): 1, datetime.date(2020, 1, 2): 2, paddle.int8: 3},
    datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.timezone(datetime.timedelta(hours=2), "east")),
    datetime.time(1, 2),
    decimal.Decimal("1.50"),
    fractions.Fraction(1, 3),
    uuid.UUID(int=5),
    (range(1, 9, 2), slice(None, 3), ..., bytearray(b"\xff"), int, str, np.float32, paddle.bfloat16),
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    collections.deque([1, 2], 5),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_standard_objects_come_back_as_they_were(protocol):
    loaded = paddle.load(saved(STANDARD, protocol))
    assert loaded == STANDARD and repr(loaded) == repr(STANDARD)


class Phase(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass(slots=True)
class Averager:
    shadow: list
    owner: object = None


Pair = collections.namedtuple("Pair", "first second")


class Keyed:
    def __getnewargs_ex__(self):
        return (), {"size": 1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "extra",
    [
        {Phase.TRAIN: {Phase.TRAIN}},
        argparse.Namespace(pair=Pair(1, 2), act=paddle.nn.functional.relu, net=paddle.nn.Linear(1, 1)),
        [np.array([None, 1]), np.zeros(2, "i4,f4"), np.datetime64("2020"), np.ma.array([1.0]), np.dtype("O")],
        [np.random.default_rng(0), np.random.RandomState(0), random.Random(0), ValueError("a")],
        [datetime.datetime(2020, 1, 2, tzinfo=datetime.tzinfo()), slice("a"), zoneinfo.ZoneInfo, Keyed()],
        [paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=[paddle.ones([1])])],
        [paddle.CPUPlace(), paddle.ones([2]).shape, paddle.ones([2]).size, "".join],
    ],
    ids=["enum", "layer", "arrays", "generators", "odd", "optimizer", "ours"],
)
def test_no_object_costs_the_tensors(extra, protocol):
    state = paddle.load(saved({"extra": extra, "weight": paddle.ones([1])}, protocol))
    assert paddle.load(saved(state, protocol))["weight"].tolist() == [1]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_placeholder_names_its_class_and_holds_its_data(protocol):
    averager = Averager([paddle.ones([2], "bfloat16")])
    averager.owner = argparse.Namespace(averager=averager)
    with pytest.warns(UserWarning, match="will give placeholders for test_objects.Averager$"):
        file = saved(averager, protocol)
    with pytest.warns(UserWarning, match="placeholders stand for test_objects.Averager$"):
        first = paddle.load(file)
    with pytest.warns(UserWarning, match="test_objects.Averager$"):
        again = paddle.load(saved(first, protocol))
    for loaded in (first, again, copy.deepcopy(first)):
        assert loaded.saved_type == "test_objects.Averager" and loaded.owner.averager is loaded
        assert type(loaded.shadow[0]) is paddle.Tensor
        assert_same_bits(loaded.shadow, averager.shadow)
        with pytest.raises(AttributeError, match="Averager.*'update'.*saved_state"):
            loaded.update()


@pytest.mark.filterwarnings("error")
def test_tensors_and_dtypes_that_pickle_wrote_by_itself_load():
    options = paddle.load(io.BytesIO(pickle.dumps(argparse.Namespace(x=paddle.ones([1]), dtype=paddle.int8))))
    assert (type(options.x), options.x.tolist(), options.dtype) == (paddle.Tensor, [1], paddle.int8)


def test_a_file_with_tensors_in_objects_and_dtypes_does_not_need_oarlock():
    content = saved(argparse.Namespace(x=paddle.ones([1]), dtype=paddle.int8)).getvalue()
    assert b"oarlock." not in content


def test_paddles_checkpoint_with_a_generator_state_dtypes_and_objects_loads():
    with pytest.warns(UserWarning, match="placeholders stand for __main__.Averager$"):
        state = paddle.load(FILES / "paddle.objects")
    assert state["weight"].tolist() == [1, 2]
    assert state["dtypes"] == [paddle.bfloat16, paddle.int8, paddle.float16]
    assert state["options"] == argparse.Namespace(folder=pathlib.PurePosixPath("runs"), config={"rate": 0.1})
    assert (state["averager"].decay, (state["averager"].shadow + 1).tolist()) == (0.5, [4])
    draws = []
    for _ in range(2):
        paddle.set_rng_state(state["random"])
        draws.append(paddle.rand([2]))
    assert_same_bits(*draws)


@pytest.mark.filterwarnings("ignore")
def test_inspect_names_a_placeholder(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["oarlock", "inspect", str(FILES / "paddle.objects")])
    main()
    assert "<placeholder for __main__.Averager>" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore")
def test_damaged_objects_give_only_clean_errors():
    rng, refused = random.Random(0), 0
    whole = pickle.dumps([STANDARD, Averager([paddle.ones([1])]), Keyed(), Phase.TRAIN], 4)
    for _ in range(1500):
        at, other = rng.randrange(len(whole)), rng.randrange(len(whole))
        middle = rng.choice([b"", rng.randbytes(1), whole[other : other + rng.randrange(1, 9)]])
        try:
            paddle.load(io.BytesIO(whole[:at] + middle + whole[at + rng.choice([1, len(middle)]) :]))
        except ValueError as error:
            assert "cannot be loaded" in str(error)
            refused += 1
    assert refused > 300


@pytest.mark.filterwarnings("ignore")
def test_capture_treats_a_placeholder_as_an_object_of_the_users():
    averager = paddle.load(FILES / "paddle.objects")["averager"]

    @paddle.jit.to_static(full_graph=True)
    def decayed(x, averager):
        return x * averager.decay + averager.shadow, copy.copy(averager)

    for decay in (0.5, 2.0):
        averager.saved_state["decay"] = decay
        y, twin = decayed(paddle.ones([1]), averager)
        assert (y.tolist(), twin.saved_type, twin.decay) == ([3 + decay], "__main__.Averager", decay)


@pytest.mark.filterwarnings("ignore")
def test_a_captured_function_saves_and_loads_on_every_call(tmp_path):
    path = str(tmp_path / "x")

    def through_a_file(x):
        paddle.save(x + 1, path)
        return paddle.load(path) * 2

    captured = paddle.jit.to_static(through_a_file)
    assert [captured(paddle.to_tensor(n)).item() for n in (1.0, 2.0, 3.0)] == [4, 6, 8]
    with pytest.raises(paddle.jit.CaptureError):
        paddle.jit.to_static(through_a_file, full_graph=True)(paddle.ones([1]))


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_empty_numpy_text_comes_back(protocol, tmp_path):
    labels = [*np.array(["", "cat"]), np.bytes_(b"")]
    paddle.save(labels, tmp_path / "labels", protocol)
    assert list(map(repr, paddle.load(tmp_path / "labels"))) == list(map(repr, labels))
