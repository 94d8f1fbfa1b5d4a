"""Metrics."""

import numpy as np
import paddle
from paddle import metric

from oracle import Cases, array, integers, normal, uniform

cases = Cases(grad=0)

RUNNING = "a running metric reads its batches' values"


def gathered(measure, batches):
    before = measure.accumulate()
    steps = []
    for batch in batches:
        computed = measure.compute(*batch)
        result = measure.update(*(computed if isinstance(computed, tuple) else [computed]))
        steps.append((result, measure.accumulate()))
    measure.reset()
    return before, steps, measure.accumulate(), measure.name()


cases.table(
    {
        "accuracy": lambda x, y: [metric.accuracy(x, y, k) for k in (1, 3)],
        "compute": lambda x, y: metric.Accuracy((1, 3)).compute(x, y),
        "compute_flat": lambda x, y: metric.Accuracy().compute(x, y[:, 0]),
        "compute_one_hot": lambda x, y: metric.Accuracy((2,)).compute(x, paddle.eye(5)[y[:, 0]]),
        "compute_sequences": lambda x, y: metric.Accuracy().compute(
            x.reshape([3, 4, 5]), y.reshape([3, 4, 1])
        ),
        "compute_ties": lambda x, y: metric.Accuracy().compute(paddle.zeros_like(x), y),
    },
    normal(12, 5),
    integers(12, 1, high=5),
)


@cases.case(normal(12, 5), integers(12, 1, high=5))
def accuracy_counts(x, y):
    correct, total = paddle.zeros([], "int32"), paddle.zeros([], "int32")
    return metric.accuracy(x, y, 2, correct, total), correct, total


@cases.case(normal(12, 5), integers(12, 1, high=5), eager_only=RUNNING)
def running_accuracy(x, y):
    measures = metric.Accuracy(), metric.Accuracy((1, 2), name="hits")
    return [gathered(measure, [(x[:5], y[:5]), (x[5:], y[5:])]) for measure in measures]


@cases.case(uniform(20, 1), integers(20, 1, high=2), array([[0.5]]), eager_only=RUNNING)
def precision_and_recall(p, y, half):
    batches = [(p[:8], y[:8]), (p[8:].numpy(), y[8:].numpy()), (half, paddle.ones([1, 1], "int64"))]
    return gathered(metric.Precision(), batches), gathered(metric.Recall(), batches)


@cases.case(uniform(30, 1).map(lambda p: np.hstack([1 - p, p])), integers(30, high=2), eager_only=RUNNING)
def auc(p, y):
    return [gathered(metric.Auc(num_thresholds=n), [(p[:9], y[:9]), (p[9:], y[9:])]) for n in (4, 4095)]


cases.add(
    "flat_labels", metric.accuracy, normal(3, 2), integers(3, high=2), raises=ValueError, match=r"\[3\]"
)
cases.add("lists", lambda: metric.Precision().update([1], [1]), raises=ValueError, match="preds")
