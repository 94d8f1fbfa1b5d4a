"""How long the steps take, and how much of that they wait for a `DataLoader`."""

from __future__ import annotations

import time
from statistics import fmean
from typing import NamedTuple

from oarlock.io.loader import reading_time
from oarlock.jit.wording import aligned

_WARM_UP = 10  # the steps that the summary leaves out


class _Step(NamedTuple):
    seconds: float
    reading: float
    samples: int | None

    @property
    def items(self) -> int:
        return 1 if self.samples is None else self.samples


def _speed(steps: list[_Step]) -> float:
    return sum(step.items for step in steps) / sum(step.seconds for step in steps)


class StepTimer:
    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._reported = 0
        self._clocks = time.perf_counter(), reading_time.seconds

    def step(self, samples: int | None) -> None:
        before, self._clocks = self._clocks, (time.perf_counter(), reading_time.seconds)
        self._steps.append(_Step(self._clocks[0] - before[0], self._clocks[1] - before[1], samples))

    def _unit(self, unit: str) -> str:
        return "steps/s" if self._steps[-1].samples is None else f"{unit}/s"

    def info(self, unit: str) -> str:
        """The means since the last call, in the words that scripts look for in Paddle's logs."""
        steps, self._reported = self._steps[self._reported :], len(self._steps)
        if not steps:
            return ""
        reading, seconds = fmean(step.reading for step in steps), fmean(step.seconds for step in steps)
        reader = f" reader_cost: {reading:.5f} s" if reading else ""
        return f"{reader} batch_cost: {seconds:.5f} s ips: {_speed(steps):.3f} {self._unit(unit)}"

    def summary(self) -> str:
        steps = self._steps[_WARM_UP:]
        if not steps:
            return ""
        reading, seconds = [step.reading for step in steps], [step.seconds for step in steps]
        figures = {
            "reader_cost (s)": (fmean(reading), reading),
            "batch_cost (s)": (fmean(seconds), seconds),
            f"ips ({self._unit('samples')})": (_speed(steps), [_speed([step]) for step in steps]),
        }
        rows = [
            [name, *(f"{figure:.5f}" for figure in (mean, max(values), min(values)))]
            for name, (mean, values) in figures.items()
        ]
        return "\n".join(aligned([["Perf Summary", "avg", "max", "min"], *rows], right=range(1, 4)))
