"""Schedules that rise and fall."""

from __future__ import annotations

import math
from collections.abc import Callable

from .scheduler import LRScheduler


def _half_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine, which reaches `eta_min` at the epoch `T_max` and rises again after it."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(isinstance(T_max, int), "T_max must be an integer", T_max, TypeError)
        self.T_max, self.eta_min = self._count("T_max", T_max), float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _half_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine for `T_0` epochs and starts again, each time for `T_mult` times as long."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult = self._count("T_0", T_0, ValueError), self._count("T_mult", T_mult, ValueError)
        self.eta_min = eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < 0:
            raise ValueError("CosineAnnealingWarmRestarts: the epoch cannot be negative")
        period = self.T_0
        since = self.last_epoch % period if self.T_mult == 1 else self.last_epoch
        while since >= period:
            since, period = since - period, period * self.T_mult
        return _half_cosine(self.base_lr, self.eta_min, since / period)


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` for `phase_pct` of the steps, then falls to `end_learning_rate`.

    It starts at the maximum over `divide_factor`. With `three_phase` it first falls back to there.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(end_learning_rate >= 0, "end_learning_rate cannot be negative", end_learning_rate)
        self._require(0 <= phase_pct <= 1, "phase_pct must lie in [0, 1]", phase_pct)
        self._require(
            not three_phase or phase_pct < 0.5, "three phases need a phase_pct below 0.5", phase_pct
        )
        self._require(
            anneal_strategy in ("cos", "linear"), "anneal_strategy is cos or linear", anneal_strategy
        )
        self.total_steps = self._count("total_steps", total_steps, ValueError)
        self._strategy = anneal_strategy
        initial, rise = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        self._corners = [(0.0, initial), (rise, float(max_learning_rate))]
        if three_phase:
            self._corners.append((2 * rise, initial))
        self._corners.append((total_steps - 1.0, float(end_learning_rate)))
        super().__init__(initial, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped more often than its total_steps of {self.total_steps}")
        (begin, start), (finish, end) = self._corners[0], self._corners[1]
        for at in range(1, len(self._corners) - 1):
            if self.last_epoch > self._corners[at][0]:
                (begin, start), (finish, end) = self._corners[at], self._corners[at + 1]
        fraction = (self.last_epoch - begin) / (finish - begin) if finish != begin else 1.0
        return (
            _half_cosine(start, end, fraction)
            if self._strategy == "cos"
            else (end - start) * fraction + start
        )


class CyclicLR(LRScheduler):
    """Goes up and down between two rates. `mode`, or else `scale_fn`, shrinks the peaks over time."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        modes = ("triangular", "triangular2", "exp_range")
        self._require(max_learning_rate >= 0, "max_learning_rate cannot be negative", max_learning_rate)
        self._require(scale_fn is not None or mode in modes, f"mode must be one of {modes}", mode)
        self._require(scale_mode in ("cycle", "iterations"), "scale_mode is cycle or iterations", scale_mode)
        self._up = self._count("step_size_up", step_size_up, ValueError)
        self._down = (
            self._up if step_size_down is None else self._count("step_size_down", step_size_down, ValueError)
        )
        self.max_lr, self.mode, self.gamma = max_learning_rate, mode, exp_gamma
        self.scale_fn, self.scale_mode = scale_fn, scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        period = self._up + self._down
        cycles, within = self.last_epoch // period, self.last_epoch % period
        height = min(within / self._up, (period - within) / self._down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return self.base_lr + (self.max_lr - self.base_lr) * height
