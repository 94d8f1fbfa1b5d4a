"""Hooks into the loops of `Model`."""

from __future__ import annotations

import math
import os
import sys
import time
from typing import Any

import numpy as np

from oarlock import distributed
from oarlock.eager.core.origin import warn_user
from oarlock.optimizer import lr

__all__ = [
    "Callback",
    "EarlyStopping",
    "LRScheduler",
    "ModelCheckpoint",
    "ProgBarLogger",
    "ReduceLROnPlateau",
]

Logs = dict[str, Any] | None


class Callback:
    """Override the events of interest. `logs` holds `loss`, each metric by name, `step` and `batch_size`."""

    model: Any = None
    params: dict[str, Any]

    def set_model(self, model: Any) -> None:
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        self.params = params

    def on_train_begin(self, logs: Logs = None) -> None: ...
    def on_train_end(self, logs: Logs = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None: ...
    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_train_batch_end(self, step: int, logs: Logs = None) -> None: ...
    def on_eval_begin(self, logs: Logs = None) -> None: ...
    def on_eval_end(self, logs: Logs = None) -> None: ...
    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None: ...
    def on_predict_begin(self, logs: Logs = None) -> None: ...
    def on_predict_end(self, logs: Logs = None) -> None: ...
    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None: ...
    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None: ...


class ProgBarLogger(Callback):
    """Prints progress every `log_freq` steps: not at all (`verbose=0`), as a bar (1), or as lines (2)."""

    _BAR = 30
    _samples: int

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        if log_freq < 1 or verbose not in (0, 1, 2):
            raise ValueError(f"log_freq must be positive and verbose 0, 1 or 2, not {log_freq} and {verbose}")
        self.log_freq, self.verbose = log_freq, verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params["steps"])

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._begin("Eval begin...", (logs or {}).get("steps"))

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin("Predict begin...", (logs or {}).get("steps"))

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._done, self._samples = step + 1, self._samples + (logs or {}).get("batch_size", 0)
        if self._done % self.log_freq == 0:
            self._show(logs or {})

    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._end(logs or {}, "")

    def on_eval_end(self, logs: Logs = None) -> None:
        self._end(logs or {}, f"Eval samples: {self._samples}\n")

    def on_predict_end(self, logs: Logs = None) -> None:
        self._end(logs or {}, f"Predict samples: {self._samples}\n")

    def _write(self, text: str) -> None:
        if self.verbose and distributed.get_rank() == 0:
            print(text, end="", flush=True)

    def _redraws(self) -> bool:
        return self.verbose == 1 and sys.stdout.isatty()

    def _begin(self, title: str, steps: int | None) -> None:
        self._steps, self._done, self._samples, self._started = steps, 0, 0, time.perf_counter()
        self._write(title + "\n")

    def _end(self, logs: dict[str, Any], closing: str) -> None:
        if self._done % self.log_freq:
            self._show(logs)
        self._write("\n" + closing if self._redraws() else closing)

    def _show(self, logs: dict[str, Any]) -> None:
        head = f"step {self._done}/{self._steps}" if self._steps else f"step {self._done}"
        if self.verbose == 1 and self._steps:
            head += f" [{'=' * (self._BAR * self._done // self._steps):.<{self._BAR}}]"
        parts = [head]
        for name in self.params["metrics"]:
            if name in logs:
                values = [f"{v:.4e}" if 0 < abs(v) < 1e-3 else f"{v:.4f}" for v in np.ravel(logs[name])]
                parts.append(f"{name}: {' '.join(values)}")
        parts.append(f"{(time.perf_counter() - self._started) / self._done * 1000:.0f}ms/step")
        line = " - ".join(parts)
        self._write(f"\r{line}\x1b[K" if self._redraws() else line + "\n")


def _schedule_of(optimizer: Any) -> lr.LRScheduler | None:
    rate = getattr(getattr(optimizer, "inner_optimizer", optimizer), "_learning_rate", None)
    return rate if isinstance(rate, lr.LRScheduler) else None


class LRScheduler(Callback):
    """Steps the optimiser's schedule, if it has one, after each batch or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError("LRScheduler steps either by_step or by_epoch, not both")
        self.by_step, self.by_epoch = by_step, by_epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self.by_step:
            self._step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.by_epoch:
            self._step()

    def _step(self) -> None:
        if (schedule := _schedule_of(self.model._optimizer)) is not None:
            schedule.step()


class ModelCheckpoint(Callback):
    """Saves the model in `save_dir`, under the epoch's number every `save_freq` epochs, and as "final"."""

    def __init__(self, save_freq: int = 1, save_dir: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(save_freq, int) or save_freq < 1:
            raise ValueError(f"ModelCheckpoint: save_freq must be a positive integer, not {save_freq!r}")
        self.save_freq, self.save_dir = save_freq, save_dir

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs = None) -> None:
        self._save("final")

    def _save(self, name: str) -> None:
        if self.save_dir is not None and distributed.get_rank() == 0:
            path = os.path.join(self.save_dir, name)
            print(f"save checkpoint at {os.path.abspath(path)}")
            self.model.save(path)


class _Monitor(Callback):
    """Follows one value of the evaluations. In the mode "auto", more is better if its name contains "acc"."""

    def __init__(self, monitor: str, mode: str, patience: int, verbose: int, min_delta: float) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f"{type(self).__name__}: mode must be 'auto', 'min' or 'max', not {mode!r}")
        self.monitor, self.patience, self.verbose, self.min_delta = monitor, patience, verbose, abs(min_delta)
        self._sign = -1 if mode == "max" or (mode == "auto" and "acc" in monitor) else 1
        self.on_train_begin()

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best_value, self._waited, self._epoch = self._sign * math.inf, 0, 0

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_eval_end(self, logs: Logs = None) -> None:
        if logs is None or self.monitor not in logs:
            name, known = type(self).__name__, list(logs or ())
            warn_user(f"{name} cannot monitor {self.monitor!r}: the logs hold {known}")
            return
        value = float(np.ravel(logs[self.monitor])[0])
        improved = self._sign * (self.best_value - value) > self.min_delta
        if improved:
            self.best_value = value
        self._waited = 0 if improved else self._waited + 1
        self._react()

    def _react(self) -> None:
        raise NotImplementedError


class EarlyStopping(_Monitor):
    """Ends training once `patience` evaluations in a row fail to improve on the best, or on `baseline`.

    With `save_best_model`, a `fit` that has a `save_dir` saves each new best there as "best_model".
    """

    save_dir: str | os.PathLike[str] | None = None

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        self.baseline, self.save_best_model = baseline, save_best_model
        super().__init__(monitor, mode, patience, verbose, min_delta)

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        if self.baseline is not None:
            self.best_value = self.baseline

    def _react(self) -> None:
        if (
            not self._waited
            and self.save_best_model
            and self.save_dir is not None
            and distributed.get_rank() == 0
        ):
            self.model.save(os.path.join(self.save_dir, "best_model"))
        if self._waited >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Epoch {self._epoch + 1}: Early stopping.")


class ReduceLROnPlateau(_Monitor):
    """Multiplies the learning rate by `factor` once `patience` evaluations in a row fail to improve."""

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if not 0 <= factor < 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be at least 0 and below 1, not {factor}")
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        super().__init__(monitor, mode, patience, verbose, min_delta)

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._resting = 0

    def _react(self) -> None:
        if self._resting:
            self._resting -= 1
            if self._resting:  # only the last evaluation of a cooldown counts
                self._waited = 0
        optimizer = self.model._optimizer
        if _schedule_of(optimizer) is not None:
            warn_user("ReduceLROnPlateau has no effect, since a schedule sets the learning rate")
        elif self._waited >= max(self.patience, 1) and optimizer.get_lr() > self.min_lr:
            optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
            self._resting, self._waited = self.cooldown, 0
            if self.verbose:
                print(f"Epoch {self._epoch + 1}: the learning rate is now {optimizer.get_lr():g}.")
