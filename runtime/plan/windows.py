"""The windows that pooling reduces, and the step that folds one on any device."""

from __future__ import annotations

from typing import NamedTuple

from ..ir.symbolic import Size
from .registers import Emitter, R


class Windows(NamedTuple):
    """`total` windows along an axis. Number `i` is the part of the axis from `(i * step + start) // divisor`
    up to `(i * step + stop) // divisor`."""

    total: Size
    step: Size
    start: Size
    stop: Size
    divisor: Size = 1

    def transposed(self, size: Size) -> Windows:
        """For each of the axis's `size` positions, the run of windows that hold it."""
        shift = self.divisor + self.step - 1
        return Windows(size, self.divisor, shift - self.stop, shift - self.start, self.step)


def merged(k: Emitter[R], mode: str, earlier: list[R], later: list[R]) -> list[R]:
    """One step of a window, in the registers of any device."""
    if mode not in ("max", "argmax"):
        return [earlier[0] + later[0]]
    wins = ~(later[0] <= earlier[0]) & earlier[0].equals(earlier[0])  # the first NaN, or the first maximum
    if mode == "argmax":
        wins = wins | (earlier[1] < 0)
    return [k.select(wins, new, old) for old, new in zip(earlier, later)]
