"""`Model` gives the same results whether or not its steps are captured."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits
from oarlock import nn
from oarlock.io import TensorDataset
from oarlock.jit.calling import payoff
from oarlock.metric import Accuracy, Metric

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _captures_at_once(monkeypatch):
    monkeypatch.setattr(payoff.Payoff, "affordable_ops", lambda self, call, hits: 10**6 * (call > 1))
    yield
    oarlock.jit.enable_to_static(True)


class MeanScore(Metric):
    def reset(self):
        self.scores = []

    def compute(self, scores, labels):
        return np.median(scores.numpy())

    def update(self, score):
        self.scores.append(float(score))

    def accumulate(self):
        return sum(self.scores)

    def name(self):
        return "score"


class Recorder(oarlock.callbacks.Callback):
    def __init__(self):
        self.seen = []

    def on_train_batch_end(self, step, logs=None):
        self.seen.append((dict(logs), self.model.network[0].weight.numpy(), self.model.network.training))

    on_eval_batch_end = on_train_batch_end


class Meddler(Recorder):
    def on_epoch_begin(self, epoch, logs=None):
        self.model.network[0].weight.stop_gradient = epoch == 1
        self.model.network[0].bias.set_value(np.full(4, epoch, "float32"))
        self.model.network.eval()


class Noisy(nn.Layer):
    def forward(self, x):
        return x * np.random.rand()


def prepared(middle=nn.ReLU, metrics=lambda: Accuracy((1, 2))):
    oarlock.seed(1)
    np.random.seed(1)
    net = nn.Sequential(nn.Linear(3, 4), middle(), nn.Linear(4, 3))
    model, rate = oarlock.Model(net), oarlock.optimizer.lr.ExponentialDecay(0.1, 0.9)
    model.prepare(
        oarlock.optimizer.Momentum(rate, parameters=net.parameters()), nn.CrossEntropyLoss(), metrics()
    )
    return model


def data(rows=12):
    rng = np.random.default_rng(0)
    return TensorDataset([rng.normal(size=(rows, 3)).astype("float32"), rng.integers(3, size=(rows, 1))])


def both_ways(run, **options):
    """Runs `run` on a model eagerly and then captured, compares all that came of it, and gives the second model."""
    results = []
    for is_captured in (False, True):
        oarlock.jit.enable_to_static(is_captured)
        model = prepared(**options)
        result = run(model)
        grads = [parameter.grad for parameter in model.parameters()]
        results.append([result, dict(model.network.state_dict()), grads, oarlock.rand([1])])
    assert_same_bits(results[1], results[0])
    return model


def everything(model, recorder=Recorder, rows=12, **options):
    model.fit(data(rows), data(), 4, epochs=3, verbose=0, callbacks=(callback := recorder()), **options)
    return callback.seen, model.evaluate(data(), 4, verbose=0), model.predict(data(), 4, verbose=0)


def stateful():
    return nn.Sequential(nn.BatchNorm1D(4), nn.Dropout(0.3))


@pytest.mark.parametrize(
    ("made", "run"),
    [
        ({"middle": stateful}, {"rows": 14}),
        ({"metrics": lambda: [MeanScore(), Accuracy()]}, {}),
        ({"metrics": list}, {"accumulate_grad_batches": 2}),
        ({}, {"recorder": Meddler}),
        ({"middle": lambda: oarlock.jit.to_static(nn.LayerNorm(4))}, {}),
    ],
    ids=["state", "own-metric", "accumulation", "meddling", "decorated"],
)
def test_each_step_is_one_native_call_with_eager_modes_results(made, run):
    model = both_ways(lambda model: everything(model, **run), **made)
    for step in (model._training, model._evaluation, model._prediction):
        assert (step.stats.eager_calls, step.stats.native_calls) == (1, step.stats.calls - 1)


def test_a_network_that_is_refused_runs_eagerly_without_a_warning():
    stats = both_ways(everything, middle=Noisy)._training.stats
    assert (stats.eager_calls, stats.native_calls) == (stats.calls, 0)


@pytest.mark.parametrize("labels", [np.full((4, 1), 7), np.zeros((5, 1), "int64")], ids=["value", "shape"])
def test_a_bad_batch_raises_as_in_eager_mode_and_training_goes_on(labels):
    def run(model):
        x, y = data(4).tensors
        before = [model.train_batch(x, y) for _ in range(3)]
        with pytest.raises((ValueError, IndexError)) as raised:
            model.train_batch(x, labels)
        return before, repr(raised.value), model.train_batch(x, y)

    assert both_ways(run, middle=stateful)._training.stats.native_calls >= 3


def test_a_model_with_captures_can_be_copied_and_is_freed():
    everything(model := prepared())
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    batch = data(4).tensors
    assert_same_bits([twin.train_batch(*batch)[0] for twin in twins], [model.train_batch(*batch)[0]] * 2)
    network = weakref.ref(model.network)
    del model
    gc.collect()
    assert network() is None


def test_accuracy_takes_the_first_of_equal_scores():
    scores = oarlock.to_tensor([[1.0, 1.0, 0.0], [0.0, 2.0, 2.0], [0.0, np.nan, 1.0]])
    hits = Accuracy((1, 5)).compute(scores, oarlock.to_tensor([1, 1, 1]))
    assert hits.tolist() == [[0, 1, 0], [1, 0, 0], [1, 0, 0]]
