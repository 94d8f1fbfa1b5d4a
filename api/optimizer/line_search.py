"""A line search for the strong Wolfe conditions: algorithms 3.5 and 3.6 of Nocedal and Wright (2006)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from oarlock.eager import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9
_MOST_TRIALS = 25
_NARROWEST = 1e-9


class Trial(NamedTuple):
    """The loss, its gradient and its slope along the search direction, at a step of some length."""

    length: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Where the cubic through two trials is least, within bounds; their middle if it has no minimum."""
    a, b = (a, b) if a.length <= b.length else (b, a)
    if a.length < b.length:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        discriminant = bend * bend - a.slope * b.slope
        if 0 <= discriminant < math.inf:
            root = math.sqrt(discriminant)
            divisor = b.slope - a.slope + 2 * root
            if divisor != 0:
                return min(
                    max(b.length - (b.length - a.length) * (b.slope + root - bend) / divisor, low), high
                )
    return (low + high) / 2


def strong_wolfe(probe: Callable[[float], Trial], start: Trial, length: float, reach: float) -> Trial:
    """An acceptable step, or the best one found. `reach` is the direction's greatest magnitude."""

    def too_high(trial: Trial) -> bool:
        return not trial.loss <= start.loss + _DECREASE * trial.length * start.slope  # NaN is, too

    def flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Lengthen the step until an acceptable one lies between the last two.
    last, trial, used = start, probe(length), 0
    while not (too_high(trial) or (used > 1 and trial.loss >= last.loss)):
        if flat(trial):
            return trial
        if trial.slope >= 0:
            break
        if used == _MOST_TRIALS:
            return trial
        least = trial.length + 0.01 * (trial.length - last.length)
        last, trial = trial, probe(_cubic_minimum(last, trial, least, 10 * trial.length))
        used += 1

    # Narrow that interval. `best` is the end with the lower loss.
    best, other = (trial, last) if trial.loss < last.loss else (last, trial)
    stalled = False
    while used < _MOST_TRIALS and abs(best.length - other.length) * reach >= _NARROWEST:
        low, high = min(best.length, other.length), max(best.length, other.length)
        length, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        near_end = min(high - length, length - low) < margin
        pushed = near_end and (stalled or not low < length < high)
        if pushed:
            length = high - margin if high - length < length - low else low + margin
        stalled = near_end and not pushed
        trial, used = probe(length), used + 1
        if too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
    return best
