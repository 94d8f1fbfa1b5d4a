"""`save` and `load`: Paddle's files both ways, resuming, hostile pickles, and saves that fail."""

import argparse
import io
import os
import pickle
import random
import shutil
import subprocess
import sys
import warnings
from collections import OrderedDict
from unittest import mock

import numpy as np
import pytest
import record
from mutations import FILES

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit.formats import checkpoints
from oarlock.optimizer import lr
from oarlock.static import InputSpec


def test_paddle_resumed_our_checkpoint_as_we_do():
    net, optimizer, schedule = record.setup(paddle)
    net.set_state_dict(paddle.load(FILES / "version1.pdparams"))
    optimizer.set_state_dict(paddle.load(FILES / "version1.pdopt"))
    record.train(paddle, net, optimizer, schedule)
    for ours, file in ((net.state_dict(), "paddle.pdparams"), (optimizer.state_dict(), "paddle.pdopt")):
        theirs = paddle.load(FILES / file)
        assert ours.keys() == theirs.keys() and ours.pop("LR_Scheduler", 0) == theirs.pop("LR_Scheduler", 0)
        for key in ours:
            np.testing.assert_allclose(
                theirs[key].numpy(), ours[key].numpy(), rtol=1e-4, atol=1e-6, strict=True
            )


def test_we_take_up_paddles_checkpoint():
    net, optimizer, schedule = record.setup(paddle)
    state, moments = paddle.load(FILES / "paddle.pdparams"), paddle.load(FILES / "paddle.pdopt")
    assert net.set_state_dict(state) == ([], []) and state["0.weight"].name == "linear_0.w_0"
    optimizer.set_state_dict(moments)
    assert_same_bits({key: optimizer.state_dict()[key] for key in moments}, moments)
    assert (schedule.last_epoch, optimizer.get_lr()) == (4, 0.05)


def test_values_of_every_kind_came_back_from_paddle():
    assert_same_bits(paddle.load(FILES / "paddle.nest"), record.nest(paddle))
    theirs, ours = paddle.load(FILES / "paddle.safetensors"), paddle.load(FILES / "version1.pdparams")
    assert_same_bits({key: theirs[key] for key in ours}, ours)
    assert_same_bits(paddle.load(FILES / "version1.safetensors"), ours)


@pytest.mark.parametrize("suffix", ["pdparams", "pdopt", "nest"])
def test_we_still_write_what_paddle_was_seen_to_read(suffix):
    """Both pickles are this project's own."""
    paddle.save(paddle.load(FILES / f"version1.{suffix}"), written := io.BytesIO())
    assert_same_bits(
        pickle.loads(written.getvalue()), pickle.loads((FILES / f"version1.{suffix}").read_bytes())
    )


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_objects_follow_one_another_in_a_buffer(protocol):
    objects = [
        record.nest(paddle),
        paddle.ones([300, 300]).T,
        OrderedDict(a=[paddle.zeros([0, 2])], b=1),
        {},
        [b"\xff", b"", {3}, frozenset("a"), "text"],
    ]
    buffer = io.BytesIO()
    for obj in objects:
        paddle.save(obj, buffer, protocol)
    buffer.seek(0)
    loaded = [paddle.load(buffer) for _ in objects]
    assert_same_bits(loaded, objects)
    assert [type(obj) for obj in loaded] == [type(obj) for obj in objects]
    assert type(loaded[0]["array"]) is np.ndarray and loaded[0]["scalar"].stop_gradient


def test_options_and_bare_arrays_are_as_in_paddle(tmp_path):
    paddle.save({"a": np.ones(2), "state": np.arange(3, dtype="uint32")}, path := tmp_path / "a b" / "é.1")
    assert [type(x) for x in paddle.load(path).values()] == [paddle.Tensor, np.ndarray]
    kept = paddle.load(FILES / "paddle.pdparams", return_numpy=True, keep_name_table=True)
    assert (
        type(kept["0.bias"]) is np.ndarray and kept["StructuredToParameterName@@"]["0.bias"] == "linear_0.b_0"
    )


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_plain_pickle_of_arrays_loads(protocol):
    arrays = [
        np.arange(6, dtype=">i4").reshape(3, 2).T,
        np.asfortranarray(np.eye(2, 3)),
        np.array(["ab", "é"]),
    ]
    loaded = paddle.load(io.BytesIO(pickle.dumps(arrays, protocol)), return_numpy=True)
    assert [x.tolist() for x in loaded] == [x.tolist() for x in arrays] and all(
        x.flags.writeable for x in loaded
    )


def test_safetensors_keeps_order_dtypes_and_ties(tmp_path):
    x = paddle.to_tensor([[1.5, -2.0], [0.0, 3.0]])
    state = {name: x.T.astype(name) for name in ("int8", "bfloat16", "complex128", "bool", "float16")}
    state |= {"scalar": x.sum(), "empty": x[:0], "x": x, "tied": x}
    paddle.save(state, tmp_path / "w.safetensors")
    assert_same_bits(paddle.load(tmp_path / "w.safetensors"), state)


SCHEDULES = {
    "warmup": lambda: lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 5), 2, 0.01, 0.1),
    "restarts": lambda: lr.CosineAnnealingWarmRestarts(0.1, 2, 2),
    "plateau": lambda: lr.ReduceOnPlateau(0.1, patience=0, threshold=0.3),
    "lambda": lambda: lr.LambdaDecay(0.1, lambda epoch: 0.9**epoch),
    "cycle": lambda: lr.OneCycleLR(0.1, 10),
}


@pytest.mark.parametrize("kind", ["AdamW", "Momentum", "RMSProp"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_resumed_run_goes_on_bit_for_bit(tmp_path, kind, name):
    def setup(seed):
        paddle.seed(seed)
        with paddle.utils.unique_name.guard():
            net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout())
            schedule = SCHEDULES[name]()
            return net, getattr(paddle.optimizer, kind)(schedule, parameters=net.parameters()), schedule

    def train(net, optimizer, schedule):
        for _ in range(3):
            (loss := (net(paddle.randn([6, 3])) - 1).square().mean()).backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step(*[loss] * (name == "plateau"))
        return net.state_dict(), optimizer.state_dict()

    states = train(*(run := setup(0)))
    paddle.save({"states": states, "random": paddle.get_rng_state()}, tmp_path / "run")
    expected, (net, optimizer, schedule), saved = train(*run), setup(1), paddle.load(tmp_path / "run")
    net.set_state_dict(saved["states"][0])
    optimizer.set_state_dict(saved["states"][1])
    paddle.set_rng_state(saved["random"])
    assert_same_bits(train(net, optimizer, schedule), expected)


def prepared():
    model = paddle.Model(nn.Linear(2, 1))
    model.prepare(paddle.optimizer.Adam(0.1, parameters=model.parameters()), nn.MSELoss())
    return model


def test_a_model_saves_while_it_fits_and_resumes(tmp_path):
    x = paddle.randn([4, 2])
    batches, first, second = [(x, x[:, :1])], prepared(), prepared()
    stop = paddle.callbacks.EarlyStopping(patience=9, verbose=0)
    first.fit(batches, batches, epochs=3, save_dir=tmp_path, save_freq=2, verbose=0, callbacks=stop)
    names = {
        f"{stem}.{suffix}" for stem in ("0", "2", "final", "best_model") for suffix in ("pdparams", "pdopt")
    }
    assert set(os.listdir(tmp_path)) == names
    second.load(tmp_path / "final.pdparams")
    for model in (first, second):
        model.fit(batches, verbose=0)
    assert_same_bits(second.parameters(), first.parameters())
    first.save(tmp_path / "served", training=False)
    assert_same_bits(paddle.jit.load(tmp_path / "served")(x[:3]), first.network(x[:3]))

    wider = paddle.Model(nn.Linear(3, 1))
    with pytest.raises(ValueError, match="Nothing was loaded.*weight has the shape"):
        wider.load(tmp_path / "final")
    assert not wider.network.bias.any()
    with pytest.warns(UserWarning, match="weight has the shape"):
        wider.load(tmp_path / "final", skip_mismatch=True)
    assert wider.network.bias.any()


class Calls:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_no_callable_in_a_pickle_runs(tmp_path, protocol):
    made = tmp_path / "made"
    for obj, name in [
        (Calls(os.mkdir, str(made)), "mkdir"),
        (Calls(eval, f"open({str(made)!r}, 'w')", {}), "eval"),
        (Calls(np.ndarray, (3,)), "numpy.ndarray"),
        (np.dtype, "numpy.dtype"),
        (np.array([None]), "numpy._core.multiarray._reconstruct"),
        (argparse.Namespace, "argparse.Namespace"),
    ]:
        (tmp_path / "file").write_bytes(pickle.dumps({"weight": [obj]}, protocol))
        with warnings.catch_warnings(action="ignore"):
            (inert,) = paddle.load(tmp_path / "file")["weight"]
            paddle.save(inert, again := io.BytesIO())
        assert name in repr(inert) and not callable(inert)
        assert repr(pickle.loads(again.getvalue())) == repr(inert)  # saving it again arms nothing
    assert not made.exists()


def cyclic():
    items = []
    items.append(items)
    return items


OURS = (FILES / "version1.pdparams").read_bytes()


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "cut short"),
        (OURS[:-1], "cut short"),
        (OURS.replace(b"0.bias", b"0.bian"), "checksum"),
        (OURS.replace(b"pickle-1", b"pickle-2"), "version 2"),
        (b"\x80\x04\x8e" + (2**62).to_bytes(8, "little"), "cut short"),
        (pickle.dumps(cyclic()), "holds itself"),
        (b"\x80\x04)" + b"\x85" * 5000 + b".", "nested more than"),
        (b"\x80\x04})" + b"\x85" * 5000 + b"Ns.", "a key has more than"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "bad.pdparams").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.pdparams cannot be loaded: .*{cause}"):
        paddle.load(tmp_path / "bad.pdparams")


@pytest.mark.parametrize(
    "name", ["version1.pdopt", "version1.safetensors", "paddle.nest", "paddle.safetensors"]
)
@pytest.mark.filterwarnings("ignore:invalid escape", "ignore:load")
def test_damaged_bytes_give_only_clean_errors(name):
    """Our own files have checksums, so what does load is what was saved."""
    rng, whole, refused = random.Random(name), (FILES / name).read_bytes(), 0
    expected = paddle.load(FILES / name)
    for _ in range(400):
        at, other = rng.randrange(len(whole)), rng.randrange(len(whole))
        middle = rng.choice([b"", rng.randbytes(1), whole[other : other + rng.randrange(1, 9)]])
        try:
            loaded = paddle.load(
                io.BytesIO(whole[:at] + middle + whole[at + rng.choice([1, 1, len(middle), 9999]) :])
            )
        except ValueError as error:
            refused += "cannot be loaded" in str(error)
            assert "cannot be loaded" in str(error)
        else:
            if name.startswith("version1"):
                assert_same_bits(loaded, expected)
    assert refused > 150


@pytest.mark.parametrize(
    "obj, name, options, error, message",
    [
        ({"net": nn.ReLU()}, "file", {}, ValueError, "state_dict"),
        (cyclic(), "file", {}, ValueError, "holds itself"),
        ({tuple(range(99)): 1}, "file", {}, ValueError, "would refuse it: a key has more"),
        ([1], "file", {"protocol": 5}, ValueError, "protocol"),
        ([1], "file", {"compress": True}, ValueError, "compress"),
        ({"epoch": 1}, "file.safetensors", {}, TypeError, "'epoch' is a int"),
    ],
)
def test_a_save_that_fails_leaves_the_old_file(tmp_path, obj, name, options, error, message):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(error, match=message):
        paddle.save(obj, tmp_path / name, **options)
    assert os.listdir(tmp_path) == [name] and (tmp_path / name).read_bytes() == b"old"


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_large_array_is_cut_into_paddles_slices(monkeypatch, protocol):
    monkeypatch.setattr(checkpoints, "_SLICE_BYTES", 16)
    state = {"large": paddle.arange(10.0).reshape([2, 5]).T, "small": paddle.ones([4])}
    paddle.save(state, buffer := io.BytesIO(), protocol)
    table = pickle.loads(buffer.getvalue())["UnpackBigParamInfor@@"]
    assert table == {"large": {"OriginShape": (5, 2), "slices": ["large@@.0", "large@@.1", "large@@.2"]}}
    assert_same_bits(paddle.load(io.BytesIO(buffer.getvalue())), state)


def test_a_save_keeps_links_and_permissions(tmp_path):
    paddle.save(1, tmp_path / "real")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    paddle.save(2, tmp_path / "link")
    assert paddle.load(tmp_path / "real") == 2 and (tmp_path / "real").stat().st_mode & 0o777 == 0o600


KILLED = """
import os, resource, signal, oarlock
layer = oarlock.nn.Linear(40, 40)
saves = [
    lambda: oarlock.jit.save(layer, "model", [oarlock.static.InputSpec([None, 40])]),
    lambda: oarlock.save(layer.state_dict(), "state.pdparams"),
    lambda: oarlock.Model(layer).save("state"),
]
for save in saves:
    if not os.fork():  # the system kills it in the middle of its file
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        save()
        os._exit(0)
    assert os.WTERMSIG(os.wait()[1]) == signal.SIGXFSZ
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_old_files(tmp_path):
    layer = nn.Linear(2, 2)
    paddle.jit.save(layer, tmp_path / "model", [InputSpec([None, 2])])
    paddle.save(layer.state_dict(), tmp_path / "state.pdparams")
    subprocess.run([sys.executable, "-B", "-c", KILLED], cwd=tmp_path, check=True)
    assert [path.stat().st_size for path in tmp_path.glob(".oarlock-*")] == [3000] * 3
    for name in ("model", "state.pdparams"):
        assert_same_bits(paddle.load(tmp_path / name), layer.state_dict())


@pytest.mark.parametrize("writer", ["version1", "paddle"])
def test_an_interruption_between_the_renames_of_a_pair_is_noticed(tmp_path, writer):
    for suffix in ("pdparams", "pdopt"):
        shutil.copy(FILES / f"{writer}.{suffix}", tmp_path / f"state.{suffix}")
    net, optimizer, schedule = record.setup(paddle)
    (model := paddle.Model(net)).prepare(optimizer)
    model.load(tmp_path / "state")
    record.train(paddle, net, optimizer, schedule)
    renames = [os.replace, mock.Mock(side_effect=KeyboardInterrupt)]
    with mock.patch("os.replace", lambda *paths: renames.pop(0)(*paths)), pytest.raises(KeyboardInterrupt):
        model.save(tmp_path / "state")
    trained = {key: x.clone() for key, x in net.state_dict().items()}
    with pytest.raises(ValueError, match=r"state.pdopt cannot be loaded: .* other weights.*reset_optimizer"):
        model.load(tmp_path / "state")
    assert_same_bits(dict(net.state_dict()), trained)
    model.load(tmp_path / "state", reset_optimizer=True)
    next(tmp_path.glob(".oarlock-*.tmp")).rename(tmp_path / "state.pdparams")
    model.load(tmp_path / "state")
    assert_same_bits(dict(net.state_dict()), trained)


def test_a_model_refuses_static_mode_at_once():
    model = paddle.Model(nn.Linear(2, 2))
    with paddle.pir_utils.IrGuard():
        for call in (lambda: paddle.Model(model.network), lambda: model.predict_batch(np.ones((1, 2)))):
            with pytest.raises(NotImplementedError, match="disable_static"):
                call()


def test_an_array_with_permuted_axes_in_protocol_5(tmp_path):
    array = np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)
    (tmp_path / "permuted.pdparams").write_bytes(pickle.dumps({"a": array}, 5))
    assert paddle.load(tmp_path / "permuted.pdparams")["a"].tolist() == array.tolist()
