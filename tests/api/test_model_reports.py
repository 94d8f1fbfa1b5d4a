"""`Model`, `summary` and `amp`: what they print, warn of and refuse."""

import re

import numpy as np
import pytest

import oarlock
from oarlock import amp, nn
from oarlock.io import IterableDataset, TensorDataset


def prepared():
    net = nn.Linear(2, 2)
    model = oarlock.Model(net)
    model.prepare(
        oarlock.optimizer.SGD(0.5, net.parameters()), nn.CrossEntropyLoss(), oarlock.metric.Accuracy()
    )
    return model


def separable():
    return TensorDataset([np.tile(np.eye(2, dtype="float32"), (3, 1)), np.tile([0, 1], 3)])


def test_fit_learns_and_reports(capsys):
    prepared().fit(separable(), separable(), batch_size=2, epochs=6, eval_freq=5, log_freq=2)
    lines = re.sub(r" - loss: \S+| - \d+ms/step", "", capsys.readouterr().out).splitlines()
    steps = ["step 2/3 - acc: 1.0000", "step 3/3 - acc: 1.0000"]
    assert lines[-7:] == ["Epoch 6/6", *steps, "Eval begin...", *steps, "Eval samples: 6"]
    assert lines.count("Eval begin...") == 2


def test_a_stream_applies_the_gradients_left_over_at_its_end():
    class Stream(IterableDataset):
        def __iter__(self):
            return (separable()[at] for at in range(6))

    weights = []
    for data in (Stream(), separable()):
        oarlock.seed(1)
        model = prepared()
        model.fit(data, batch_size=2, shuffle=False, verbose=0, accumulate_grad_batches=2)
        weights.append(model.network.weight.tolist())
    assert weights[0] == weights[1]


class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(1000, 3), nn.BatchNorm1D(3)
        self.gain = self.create_parameter([3])

    def forward(self, ids, x):
        return self.norm(self.table(ids) + x) * self.gain


def test_summary_counts_every_parameter_and_changes_nothing(capsys):
    net = Branches()
    net.table.eval()
    counts = oarlock.summary(net, [(None,), (4, 3)], ["int64", "float32"])
    assert counts == {"total_params": 3015, "trainable_params": 3009}
    rows = [re.split(r"\s{2,}", line.strip()) for line in capsys.readouterr().out.splitlines()[3:6]]
    assert rows == [
        ["Embedding-1", "[[1]]", "[1, 3]", "3,000"],
        ["BatchNorm1D-1", "[[4, 3]]", "[4, 3]", "12"],
        ["Branches-1", "[[1], [4, 3]]", "[4, 3]", "3"],
    ]
    assert (net.training, net.table.training, net.norm._mean.tolist()) == (True, False, [0, 0, 0])
    assert not net.norm._forward_post_hooks


def test_a_model_summarises_its_last_batch(capsys):
    model = prepared()
    model.predict_batch(np.ones((5, 2), "float32"))
    assert model.summary()["total_params"] == 6 and "[[5, 2]]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: prepared().fit(separable(), save_dir="out", save_freq=0), ValueError, "save_freq"),
        (lambda: prepared().fit(separable(), num_iters=0), AssertionError, "num_iters"),
        (lambda: oarlock.Model(nn.ReLU()).fit(separable(), verbose=0), AssertionError, "prepare"),
        (lambda: prepared().summary(), ValueError, "input_size"),
        (lambda: oarlock.metric.Auc("PR"), NotImplementedError, "PR"),
        (lambda: oarlock.metric.Auc().update(np.array([[2.0, -1]]), np.ones(1)), ValueError, "probabilities"),
        (lambda: oarlock.metric.Recall().update(np.ones(3), np.ones(2)), ValueError, "3 predictions for 2"),
    ],
)
def test_bad_input(call, error, match):
    with pytest.raises(error, match=match):
        call()


@pytest.mark.parametrize("make", [amp.auto_cast, amp.GradScaler])
def test_mixed_precision_warns_only_if_it_is_asked_for(make, recwarn):
    make(enable=False)
    assert not recwarn
    with pytest.warns(UserWarning, match="has no effect"):
        make()


def test_the_loops_call_a_subclass_s_batches_and_log_what_they_give():
    calls = []

    class Mine(oarlock.Model):
        def train_batch(self, inputs, labels=None, update=True):
            calls.append(update)
            return super().train_batch(inputs, labels, update)

        def eval_batch(self, inputs, labels=None):
            return [7.0]

        def predict_batch(self, inputs):
            return ["mine"]

    model = Mine(nn.Linear(2, 2))
    model.prepare(oarlock.optimizer.SGD(0.5, model.parameters()), nn.CrossEntropyLoss())
    model.fit(separable(), batch_size=2, verbose=0, accumulate_grad_batches=2)
    assert calls == [False, True, True]
    assert model.evaluate(separable(), verbose=0) == {"loss": [7.0]}
    assert model.predict(separable(), 6, verbose=0) == [("mine",)]


def test_a_batch_leaves_the_caller_s_tensors_alone():
    class Halving(nn.Linear):
        def forward(self, x):
            x[:, 0] = x[:, 0] / 2
            return super().forward(x)

    model, source = oarlock.Model(Halving(1, 1)), nn.Parameter(oarlock.ones([1, 1]))
    model.prepare(oarlock.optimizer.SGD(0.5, model.parameters()), nn.MSELoss())
    x, label = source * 1, source * 2
    model.train_batch(x, label), model.eval_batch(x, label), model.predict_batch(x)
    assert (x.item(), source.grad) == (1, None)


def test_a_skipped_entry_keeps_the_optimizer_from_being_loaded(tmp_path):
    old, new = (oarlock.Model(nn.Linear(2, width)) for width in (2, 3))
    for model in old, new:
        schedule = oarlock.optimizer.lr.ExponentialDecay(0.5, 0.5)
        model.prepare(oarlock.optimizer.Adam(schedule, parameters=model.parameters()), nn.CrossEntropyLoss())
    old.fit(separable(), verbose=0)
    old.save(tmp_path / "old")
    with pytest.warns(UserWarning, match="Skipped"):
        new.load(tmp_path / "old", skip_mismatch=True)
    assert new._optimizer.get_lr() == 0.5


def test_only_rank_0_saves(tmp_path, monkeypatch):
    monkeypatch.setattr("oarlock.hapi.model.get_rank", lambda: 1)
    prepared().save(tmp_path / "net")
    assert not list(tmp_path.glob("net*"))


def test_a_plateau_leaves_a_schedule_alone():
    net, schedule = nn.Linear(2, 2), oarlock.optimizer.lr.StepDecay(0.5, 100)
    model = oarlock.Model(net)
    model.prepare(oarlock.optimizer.SGD(schedule, net.parameters()), nn.CrossEntropyLoss())
    reduce = oarlock.callbacks.ReduceLROnPlateau(patience=1, min_delta=9)
    with pytest.warns(UserWarning, match="a schedule sets the learning rate"):
        model.fit(separable(), separable(), batch_size=6, epochs=3, verbose=0, callbacks=reduce)
    assert (schedule.last_epoch, schedule()) == (3, 0.5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_metrics_take_half_precision(dtype):
    chances = oarlock.to_tensor([1, 0.5 - 2 ** (-12 if dtype == "float16" else -9)]).astype(dtype)
    auc, precision, labels = oarlock.metric.Auc(), oarlock.metric.Precision(), np.array([1, 0])
    auc.update(oarlock.stack([1 - chances, chances], 1), labels)
    precision.update(chances, labels)
    assert (auc.accumulate(), precision.accumulate()) == (1, 1)
