"""Schedules that lower the rate, or warm it up first."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from .scheduler import LRScheduler


class NoamDecay(LRScheduler):
    """Rises linearly for `warmup_steps`, then falls with the inverse root of the epoch."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(d_model > 0, "d_model must be positive", d_model)
        self._require(warmup_steps > 0, "warmup_steps must be positive", warmup_steps)
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        falling, rising = max(self.last_epoch, 1) ** -0.5, self.warmup_steps**-1.5 * self.last_epoch
        return self.base_lr * self.d_model**-0.5 * min(falling, rising)


class PiecewiseDecay(LRScheduler):
    """`values[i]` until the epoch `boundaries[i]`, and the last value after all boundaries."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self._require(len(boundaries) > 0, "boundaries cannot be empty", boundaries)
        self._require(len(values) > len(boundaries), "there must be more values than boundaries", values)
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        rate = float(self.values[-1])
        for at in reversed(range(len(self.boundaries))):
            rate = float(self.values[at]) if self.last_epoch < self.boundaries[at] else rate
        return rate


class _GammaDecay(LRScheduler):
    _greatest_gamma = math.inf

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        rule = f"gamma must lie in (0, {self._greatest_gamma})"
        self._require(0 < gamma < self._greatest_gamma, rule, gamma, AssertionError)
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class NaturalExpDecay(_GammaDecay):
    """`learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class ExponentialDecay(_GammaDecay):
    """`learning_rate * gamma ** epoch`."""

    _greatest_gamma = 1

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class InverseTimeDecay(LRScheduler):
    """`learning_rate / (1 + gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` over `decay_steps`. With `cycle`, that horizon moves on each time it is passed."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(power > 0, "power must be positive", power, AssertionError)
        self.decay_steps = self._count("decay_steps", decay_steps)
        self.end_lr, self.power, self.cycle = end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        horizon = self.decay_steps
        if self.cycle:
            horizon *= max((self.last_epoch + horizon - 1) // horizon, 1)
        left = 1 - min(self.last_epoch, horizon) / horizon
        return (self.base_lr - self.end_lr) * left**self.power + self.end_lr


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` towards `end_lr` for `warmup_steps`, then follows a number or another schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        rule = "learning_rate must be a number or an LRScheduler"
        self._require(isinstance(learning_rate, Real | LRScheduler), rule, learning_rate, TypeError)
        self._require(end_lr > start_lr, "end_lr must exceed start_lr", (start_lr, end_lr), AssertionError)
        self.learning_rate, self.warmup_steps = learning_rate, self._count("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps + self.start_lr
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.step(self.last_epoch - self.warmup_steps)
            return float(self.learning_rate())
        return float(self.learning_rate)

    def state_dict(self) -> dict[str, Any]:
        entries = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            entries["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return entries

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict["LinearWarmup_LR"])
        super().set_state_dict(state_dict)

    set_dict = set_state_dict


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(
            isinstance(milestones, list | tuple), "milestones must be a list", milestones, TypeError
        )
        self._require(list(milestones) == sorted(set(milestones)), "milestones must increase", milestones)
        self._require(gamma < 1, "gamma must be less than 1", gamma)
        self.milestones, self.gamma = milestones, gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        passed = 0
        for milestone in self.milestones:
            passed += self.last_epoch >= milestone
        return self.base_lr * self.gamma**passed


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(isinstance(step_size, int), "step_size must be an integer", step_size, TypeError)
        self._require(gamma < 1, "gamma must be less than 1", gamma)
        self.step_size, self.gamma = self._count("step_size", step_size), gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class _FunctionDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(callable(lr_lambda), "lr_lambda must be callable", lr_lambda, TypeError)
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)


class LambdaDecay(_FunctionDecay):
    """`learning_rate * lr_lambda(epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_FunctionDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at every epoch."""

    def get_lr(self) -> float:
        rate = self.base_lr
        for epoch in range(1, self.last_epoch + 1):
            rate *= self.lr_lambda(epoch)
        return rate


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` epochs."""

    _varying = ("last_lr", "last_epoch", "best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 0.0001,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-08,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        self._require(self.mode in ("min", "max"), "mode must be 'min' or 'max'", mode)
        self._require(
            self.threshold_mode in ("rel", "abs"), "threshold_mode is 'rel' or 'abs'", threshold_mode
        )
        self._require(factor < 1, "factor must be less than 1", factor)
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.epsilon = cooldown, min_lr, epsilon
        super().__init__(learning_rate, 0, verbose)

    def _take_first_step(self) -> None:
        self.best: float | None = None
        self.cooldown_counter = self.num_bad_epochs = 0

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes note of this epoch's metric: a number, or a tensor or array of one element."""
        current = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best is None or self._is_better(current, self.best):
            self.best, self.num_bad_epochs = current, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, float(self.min_lr))
            if self.last_lr - lower > self.epsilon:
                self.last_lr = lower
                self._report()

    def _is_better(self, current: float, best: float) -> bool:
        margin = best * self.threshold if self.threshold_mode == "rel" else self.threshold
        return current < best - margin if self.mode == "min" else current > best + margin


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from `start_factor` to `end_factor` over `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(0 < start_factor <= 1, "start_factor must lie in (0, 1]", start_factor)
        self._require(0 <= end_factor <= 1, "end_factor must lie in [0, 1]", end_factor)
        self.total_steps = self._count("total_steps", total_steps, ValueError)
        self.start_factor, self.end_factor = start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        done = min(self.last_epoch, self.total_steps) / self.total_steps
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * done)
