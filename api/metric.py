"""Measures of a classifier, gathered batch by batch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


class Metric(ABC):
    """A running measure. `Model` passes outputs and labels to `compute`, and its results to `update`."""

    @abstractmethod
    def reset(self) -> None:
        """Forgets the batches seen so far."""

    @abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Takes in one batch."""

    @abstractmethod
    def accumulate(self) -> Any:
        """The measure over all batches since the last `reset`."""

    @abstractmethod
    def name(self) -> Any:
        """The measure's name, or a list with one for each of its values."""

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        """The part of the work that is done on tensors; by default, none."""
        return args


def _hits(name: str, scores: Tensor, label: Tensor, k: int) -> Tensor:
    """Whether each of the `k` best classes is the label, which has a last axis of size 1."""
    if label.shape != [*scores.shape[:-1], 1]:
        raise ValueError(f"{name}: labels of the shape {label.shape} do not fit scores of {scores.shape}")
    best = oarlock.topk(scores, min(k, scores.shape[-1])).indices
    return best == label.astype(best.dtype)


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of rows whose label, [rows, 1], is among the `k` best. `correct` and `total` get counts."""
    if input.ndim != 2 or not 1 <= k <= input.shape[1]:
        raise ValueError(f"accuracy: scores of the shape {input.shape} have no {k} best classes for each row")
    if not label.dtype.is_integer:
        raise TypeError(f"accuracy: labels must be integers, not {label.dtype.label}")
    count = _hits("accuracy", input, label, k).astype("int64").sum()
    for counter, value in ((correct, count), (total, oarlock.full([], input.shape[0], "int64"))):
        if counter is not None:
            oarlock.assign(value.astype(counter.dtype).reshape(counter.shape), counter)
    return count.astype("float32") / max(input.shape[0], 1)


def _single(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


class Accuracy(Metric):
    """How often the label is among the `k` best classes, for each `k` of `topk`."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        if not topk or min(topk) < 1:
            raise ValueError(f"Accuracy: topk must hold positive integers, not {topk!r}")
        self.topk, self.maxk = topk, max(topk)
        name = name or "acc"
        self._name = [name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """1.0 where a best class, in order of score, is the label. Labels are classes or one-hot rows."""
        if label.ndim == pred.ndim - 1:
            label = label.unsqueeze(-1)
        elif label.ndim == pred.ndim and label.shape[-1] != 1:
            if label.shape != pred.shape:
                raise ValueError(
                    f"Accuracy: one-hot labels of {label.shape} do not fit scores of {pred.shape}"
                )
            label = label.argmax(axis=-1, keepdim=True)
        return _hits("Accuracy", pred, label, self.maxk).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Takes in a result of `compute`, and gives that batch's accuracy."""
        correct = np.asarray(correct)
        samples = math.prod(correct.shape[:-1])
        hits = [correct[..., :k].sum(dtype=np.float64) for k in self.topk]
        self.total = [before + new for before, new in zip(self.total, hits)]
        self.count = [before + samples for before in self.count]
        return _single([new / max(samples, 1) for new in hits])

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def accumulate(self) -> Any:
        return _single([total / max(count, 1) for total, count in zip(self.total, self.count)])

    def name(self) -> list[str]:
        return self._name


def _array(metric: Metric, argument: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray | Tensor):
        kind = type(value).__name__
        raise ValueError(f"{type(metric).__name__}: {argument} must be a Tensor or an array, not a {kind}")
    array = np.asarray(value)
    is_half = array.itemsize == 2 and array.dtype.kind not in "iu"  # too coarse for thresholds and bins
    return array.astype(np.float32) if is_half else array


def _paired(metric: Metric, preds: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    """One prediction and one label for each sample."""
    preds, labels = _array(metric, "preds", preds), _array(metric, "labels", labels)
    if preds.size != labels.size:
        raise ValueError(f"{type(metric).__name__}: got {preds.size} predictions for {labels.size} labels")
    return preds.ravel(), labels.ravel()


class Precision(Metric):
    """The share of predicted positives that are right. A probability of 0.5 or more is a positive."""

    def __init__(self, name: str = "precision") -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        preds, labels = _paired(self, preds, labels)
        chosen = labels[np.floor(preds + 0.5) == 1]
        self.tp += int((chosen == 1).sum())
        self.fp += int((chosen != 1).sum())

    def reset(self) -> None:
        self.tp, self.fp = 0, 0

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)

    def name(self) -> str:
        return self._name


class Recall(Metric):
    """The share of true positives that are found. Unlike in `Precision`, exactly 0.5 is a negative."""

    def __init__(self, name: str = "recall") -> None:
        self._name = name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        preds, labels = _paired(self, preds, labels)
        found = np.rint(preds[labels == 1]) == 1
        self.tp += int(found.sum())
        self.fn += int((~found).sum())

    def reset(self) -> None:
        self.tp, self.fn = 0, 0

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)

    def name(self) -> str:
        return self._name


class Auc(Metric):
    """The area under the ROC curve, from histograms of the positive class's probability, `preds[:, 1]`."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve != "ROC":
            raise NotImplementedError(f"Auc supports only curve='ROC', not {curve!r}")
        if num_thresholds < 1:
            raise ValueError(f"Auc: num_thresholds must be positive, not {num_thresholds}")
        self._num_thresholds, self._name = num_thresholds, name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        preds = _array(self, "preds", preds)
        if preds.ndim != 2 or preds.shape[1] < 2:
            raise ValueError(f"Auc: preds must have the shape [samples, 2], not {list(preds.shape)}")
        chances, labels = _paired(self, preds[:, 1], labels)
        if not ((chances >= 0) & (chances <= 1)).all():
            raise ValueError(
                f"Auc takes probabilities, but preds run from {chances.min()} to {chances.max()}"
            )
        bins = (chances * self._num_thresholds).astype(np.int64)
        np.add.at(self._stat_pos, bins[labels != 0], 1)
        np.add.at(self._stat_neg, bins[labels == 0], 1)

    def reset(self) -> None:
        self._stat_pos = np.zeros(self._num_thresholds + 1)
        self._stat_neg = np.zeros(self._num_thresholds + 1)

    def accumulate(self) -> float:
        positives, negatives = self._stat_pos, self._stat_neg
        pairs = positives.sum() * negatives.sum()
        # A positive outranks the negatives of lower bins, and half of those in its own.
        return (positives * (negatives.cumsum() - negatives / 2)).sum() / pairs if pairs else 0.0

    def name(self) -> str:
        return self._name
