"""`Model`: a network, with the loops that train, evaluate and apply it."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock import amp
from oarlock.amp.casting import is_on_gpu
from oarlock.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint, ProgBarLogger
from oarlock.distributed import DataParallel, broadcast_object_list, get_rank, get_world_size
from oarlock.eager import Tensor
from oarlock.eager.core.trees import CONTAINERS, leaves, map_tensors
from oarlock.eager.serialization.files import PathLike
from oarlock.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from oarlock.io.checks import expect, is_count
from oarlock.jit.calling.payoff import CapturedWhenItPays
from oarlock.jit.options import InputSpec
from oarlock.metric import Accuracy, Metric
from oarlock.nn import Layer
from oarlock.runtime.dtypes import DType

from . import checkpoints
from .model_summary import summary

__all__ = ["Model"]

Callbacks = Callback | Sequence[Callback] | None
# A step's losses, what `compute` has given for each metric (None if it is still to run), and the arguments for it.
Measured = tuple[list[Tensor], list[list[Tensor] | None], list[Any]]

_TRAINING_OPS, _FORWARD_OPS = 40, 6  # a step has about so many ops for each parameter


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _tensors(values: Any) -> list[Tensor]:
    return [value if isinstance(value, Tensor) else oarlock.to_tensor(value) for value in _as_list(values)]


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    """Keeps a step's gradients and writes from the caller's tensors. It is part of the step, so a graph drops it."""
    return [tensor.detach().clone() for tensor in tensors]


def _loader(data: Any, batch_size: int, num_workers: int, drop_last: bool = False) -> Any:
    if not isinstance(data, Dataset):
        return data
    return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)


def _training_loader(data: Any, batch_size: int, num_workers: int, shuffle: bool, drop_last: bool) -> Any:
    """This rank's share. As in Paddle, the order of each pass is seeded by its number alone."""
    if not isinstance(data, Dataset) or isinstance(data, IterableDataset):
        return _loader(data, batch_size, num_workers, drop_last)
    batches = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(data, batch_sampler=batches, num_workers=num_workers)


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _check_mode() -> None:
    if not oarlock.in_dynamic_mode():
        raise NotImplementedError(
            "Model does not work in static mode. Call disable_static() before the network is built; "
            "Model compiles its steps by itself."
        )


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        expect(count is None or is_count(count), f"{name} must be a positive integer, not {count!r}")


def _is_computed_in_step(metric: Metric) -> bool:
    """A `compute` of the user's often calls NumPy, which would keep the whole step from being captured."""
    return getattr(metric.compute, "__func__", None) is Accuracy.compute


class _Events:
    """Tells each callback of an event. Progress and the schedule have default callbacks."""

    def __init__(self, model: Model, callbacks: Callbacks, log_freq: int, **params: Any) -> None:
        self._callbacks = _as_list(callbacks)
        if not any(isinstance(callback, ProgBarLogger) for callback in self._callbacks):
            self._callbacks.insert(0, ProgBarLogger(log_freq, params["verbose"]))
        if not any(isinstance(callback, LRScheduler) for callback in self._callbacks):
            self._callbacks.append(LRScheduler())
        for callback in self._callbacks:
            callback.set_model(model)
            callback.set_params({"batch_size": None, "epochs": None, "steps": None, **params})

    def __call__(self, event: str, *args: Any) -> None:
        name = f"on_{event}"
        for callback in self._callbacks:
            getattr(callback, name)(*args)


class Model:
    """Trains and applies `network`. The leading fields of a batch are its inputs, and the rest are labels.

    There are as many inputs as `inputs` has specs, or else as `network.forward` has named parameters. The specs
    in `labels` serve Paddle's static mode, and as in its dynamic mode make no difference.

    Each kind of step is captured as one graph once that pays, with the results that it has in eager mode.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        _check_mode()
        if not isinstance(network, Layer):
            raise TypeError(f"Model takes a Layer, not a {type(network).__name__}")
        self.network, self.stop_training = network, False
        self._inputs = leaves(_as_list(inputs), sort_keys=True)
        self._last_inputs: list[tuple[Sequence[int], DType]] = []  # the shape and dtype of each
        self.prepare()

    def prepare(
        self,
        optimizer: Any = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | dict[str, Any] | None = None,
    ) -> None:
        """Sets the optimiser, the metrics, and the loss, which takes the outputs, then the labels."""
        if loss is not None and not callable(loss):
            raise TypeError(f"prepare: loss must be a Layer or a function, not a {type(loss).__name__}")
        for metric in _as_list(metrics):
            expect(isinstance(metric, Metric), f"prepare: a {type(metric).__name__} is not a Metric")
        self._prepare_amp(
            optimizer, {"level": amp_configs} if isinstance(amp_configs, str) else dict(amp_configs or {})
        )
        if optimizer is not None and get_world_size() > 1 and not isinstance(self.network, DataParallel):
            DataParallel(self.network)  # the averaging stays with the parameters
        self._optimizer, self._loss, self._metrics = optimizer, loss, _as_list(metrics)
        size = len(Layer.parameters(self.network))
        self._training = CapturedWhenItPays(Model._training_step, _TRAINING_OPS * size)
        self._evaluation = CapturedWhenItPays(Model._evaluation_step, _FORWARD_OPS * size)
        self._prediction = CapturedWhenItPays(Model._prediction_step, _FORWARD_OPS * size)

    def _prepare_amp(self, optimizer: Any, configs: dict[str, Any]) -> None:
        """As in Paddle, it is in float16, and so only for a GPU. What is not for `auto_cast` is for the scaler."""
        level = configs.pop("level", "O1" if configs else "O0")
        lists = configs.pop("custom_white_list", None), configs.pop("custom_black_list", None)
        if unknown := sorted(set(configs) - set(inspect.signature(amp.GradScaler).parameters)):
            raise ValueError(f"prepare: amp_configs cannot hold {unknown}")
        self._auto_cast, is_active = amp.auto_cast(True, *lists, level), level != "O0" and is_on_gpu()
        self._scaler = amp.GradScaler(**configs) if is_active else None
        if is_active and level == "O2":
            amp.decorate(self.network, optimizer, level)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Any]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """Prints the network's layers, for `input_size`, else the input specs, else the last batch."""
        if input_size is not None or self._inputs:
            return summary(self.network, self._inputs if input_size is None else input_size, dtype)
        sizes, dtypes = [size for size, _ in self._last_inputs], [kind for _, kind in self._last_inputs]
        return summary(self.network, sizes or None, dtype or dtypes or None)

    def save(self, path: PathLike, training: bool = True) -> None:
        """Writes `path.pdparams` and, with an optimiser, `path.pdopt`; or for `training=False`, as `jit.save` does.

        Its inputs are then the specs that the Model was given, or else like the last batch but of any length.
        Only rank 0 writes, and the others do not wait for it.
        """
        if get_rank() != 0:
            return None
        if training:
            return checkpoints.save(path, self.network, self._optimizer)
        batch = self._last_inputs
        specs = self._inputs or [InputSpec([None, *shape[1:]][: len(shape)], dtype) for shape, dtype in batch]
        oarlock.jit.save(self.network, path, specs or None)

    def load(self, path: PathLike, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Reads what `save` wrote. An entry that is missing or misshapen raises, unless `skip_mismatch`.

        If one is skipped, so is the optimiser's state, as with `reset_optimizer`.
        """
        checkpoints.load(path, self.network, None if reset_optimizer else self._optimizer, skip_mismatch)

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Adds one batch's gradients and, if `update`, steps. Gives the losses, or `(losses, metrics)`."""
        expect(
            self._optimizer is not None and self._loss is not None, "prepare() an optimizer and a loss first"
        )
        return self._report(self._training(self, self._taken_in(inputs), _tensors(labels), update))

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """Measures one batch. Gives `(losses, metrics)`, or one of them if the other is empty."""
        return self._report(self._evaluation(self, self._taken_in(inputs), _tensors(labels)))

    def predict_batch(self, inputs: Any) -> list[np.ndarray]:
        """The network's outputs for one batch."""
        return [output.numpy() for output in self._prediction(self, self._taken_in(inputs))]

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: PathLike | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Trains on a Dataset or on batches, for `epochs` or else for `num_iters` batches.

        `batch_size` may be `(training, evaluation)`. Accumulated gradients are summed, not averaged. With
        `save_dir`, a checkpoint is written there every `save_freq` epochs and at the end.
        """
        expect(train_data is not None, "fit needs train_data")
        _check_counts(
            eval_freq=eval_freq, accumulate_grad_batches=accumulate_grad_batches, num_iters=num_iters
        )
        train_size, eval_size = batch_size if isinstance(batch_size, Sequence) else (batch_size, batch_size)
        loader = _training_loader(train_data, train_size, num_workers, shuffle, drop_last)
        eval_loader = _loader(eval_data, eval_size, num_workers)
        steps = _length(loader)
        if num_iters is not None and steps:
            epochs, steps = math.ceil(num_iters / steps), min(steps, num_iters)
        self._training.expect(num_iters or epochs * (steps or 0))
        self._evaluation.expect(math.ceil(epochs / eval_freq) * (_length(eval_loader) or 0))
        callbacks = _as_list(callbacks)
        if save_dir is not None and not any(isinstance(callback, ModelCheckpoint) for callback in callbacks):
            callbacks.append(ModelCheckpoint(save_freq, save_dir))
        for callback in callbacks:
            if isinstance(callback, EarlyStopping):
                callback.save_dir = save_dir
        events = _Events(
            self, callbacks, log_freq, epochs=epochs, steps=steps, verbose=verbose, metrics=self._log_names()
        )
        self.stop_training, logs = False, {}
        events("train_begin", None)
        for epoch in range(epochs):
            events("epoch_begin", epoch, None)
            logs = self._measure_all("train", loader, events, num_iters, accumulate_grad_batches)
            events("epoch_end", epoch, logs)
            if eval_loader is not None and epoch % eval_freq == 0:
                self._evaluate_all(eval_loader, events, None, shared=True)
            if num_iters is not None:
                num_iters -= logs.get("step", -1) + 1
            if self.stop_training or num_iters == 0:
                break
        events("train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Gives each metric over all the data, and under "loss" the losses of the last batch."""
        _check_counts(num_iters=num_iters)
        events = _Events(self, callbacks, log_freq, verbose=verbose, metrics=self._log_names())
        loader = _loader(eval_data, batch_size, num_workers)
        logs = self._evaluate_all(loader, events, num_iters)
        return {name: logs[name] for name in self._log_names() if name in logs}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """For each output of the network, a tuple with an array per batch, or those arrays stacked in one."""
        loader = _loader(test_data, batch_size, num_workers)
        events = _Events(self, callbacks, 1 if verbose == 1 else 10, verbose=verbose, metrics=[])
        logs: dict[str, Any] = {}
        steps = _length(loader)
        self._prediction.expect(steps or 0)
        events("predict_begin", {"steps": steps})
        batches = [self.predict_batch(inputs) for inputs, _ in self._batches("predict", loader, events, logs)]
        events("predict_end", logs)
        return [np.vstack(output) if stack_outputs else output for output in zip(*batches)]

    def _mixed_precision(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._scaler is None else self._auto_cast

    def _forward(self, inputs: list[Tensor]) -> list[Any]:
        with self._mixed_precision():
            return _as_list(self.network(*_copies(inputs)))

    def _measure(self, inputs: list[Tensor], labels: list[Tensor]) -> Measured:
        values = self._forward(inputs) + _copies(labels)
        with self._mixed_precision():
            losses = [] if self._loss is None else _as_list(self._loss(*values))
        with oarlock.no_grad():
            computed = [
                _as_list(metric.compute(*values)) if _is_computed_in_step(metric) else None
                for metric in self._metrics
            ]
        return losses, computed, values if any(parts is None for parts in computed) else []

    def _training_step(self, inputs: list[Tensor], labels: list[Tensor], update: bool) -> Measured:
        self.network.train()
        measured = self._measure(inputs, labels)
        first, *others = measured[0]
        total = sum(others, first)
        (total if self._scaler is None else self._scaler.scale(total)).backward()
        if update:
            self._step()
        return map_tensors(Tensor.detach, measured, CONTAINERS)

    def _evaluation_step(self, inputs: list[Tensor], labels: list[Tensor]) -> Measured:
        self.network.eval()
        with oarlock.no_grad():
            return self._measure(inputs, labels)

    def _prediction_step(self, inputs: list[Tensor]) -> list[Any]:
        self.network.eval()
        with oarlock.no_grad():
            return self._forward(inputs)

    def _step(self) -> None:
        if self._scaler is None:
            self._optimizer.step()
        else:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        self._optimizer.clear_grad()
        self.network.clear_gradients()

    def _taken_in(self, inputs: Any) -> list[Tensor]:
        """The inputs as tensors. `summary` and `save` go by the form of the last."""
        _check_mode()
        tensors = _tensors(inputs)
        self._last_inputs = [(tuple(x.shape), x.dtype) for x in tensors]
        return tensors

    def _report(self, measured: Measured) -> Any:
        """Updates the metrics. Gives the losses, and what each metric makes of this batch."""
        (losses, computed, values), results = measured, []
        for metric, parts in zip(self._metrics, computed):
            if parts is None:
                with oarlock.no_grad():
                    parts = _as_list(metric.compute(*values))
            results.append(metric.update(*map(np.array, parts)))
        arrays = [loss.numpy() for loss in losses]
        return (arrays, results) if arrays and results else arrays or results

    def _log_names(self) -> list[str]:
        names = [name for metric in self._metrics for name in _as_list(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _input_count(self) -> int:
        parameters = inspect.signature(self.network.forward).parameters.values()
        named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return len(self._inputs) or len(named) or 1

    def _batches(
        self, mode: str, loader: Any, events: _Events, logs: dict[str, Any], limit: int | None = None
    ) -> Iterator[tuple[list[Any], list[Any]]]:
        """Yields inputs and labels, each between the events that open and close its batch."""
        count, begin, end = self._input_count(), f"{mode}_batch_begin", f"{mode}_batch_end"
        for step, batch in enumerate(itertools.islice(loader, limit)):
            fields = leaves(batch, sort_keys=True)
            events(begin, step, logs)
            logs.update(step=step, batch_size=len(fields[0]))
            yield fields[:count], fields[count:]
            events(end, step, logs)

    def _measure_all(
        self, mode: str, loader: Any, events: _Events, limit: int | None, accumulate: int = 1
    ) -> dict[str, Any]:
        logs: dict[str, Any] = {}
        last, update = _length(loader), True
        self._reset_metrics()
        for done, (inputs, labels) in enumerate(self._batches(mode, loader, events, logs, limit), 1):
            if mode == "train":
                update = done % accumulate == 0 or done == last
                report = self.train_batch(inputs, labels, update)
            else:
                report = self.eval_batch(inputs, labels)
            if self._loss is not None:
                losses = _as_list(report[0] if self._metrics else report)
                logs["loss"] = [value for loss in losses for value in np.asarray(loss).ravel().tolist()]
            for metric in self._metrics:
                logs.update(zip(_as_list(metric.name()), _as_list(metric.accumulate())))
        if not update:  # the end of the data was not known in advance
            self._step()
        self._reset_metrics()
        return logs

    def _reset_metrics(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def _evaluate_all(
        self, loader: Any, events: _Events, limit: int | None, shared: bool = False
    ) -> dict[str, Any]:
        steps = _length(loader)
        steps = steps and min(steps, limit or steps)
        self._evaluation.expect(steps or 0)
        events("eval_begin", {"steps": steps, "metrics": self._log_names()})
        logs = self._measure_all("eval", loader, events, limit)
        if shared and get_world_size() > 1:  # callbacks must stop, or change the rate, on all ranks alike
            broadcast_object_list(found := [logs], 0)
            logs = found[0]
        events("eval_end", logs)
        return logs
