"""How a launch divides into runs of units that each keep to their own part of memory, which row tiling needs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.symbolic import Shape, Size
from .views import View, chunks, coalesce, dot


class Split(NamedTuple):
    """The units come in groups of `group`, one for each `step` positions along the last of the axes `rows`.

    The groups are in row-major order. Each of the launch's `views` is given as the groups see it, with an axis in
    front for each of `rows`; or as None, if any group may touch any of it.
    """

    rows: Shape
    step: int
    group: Size
    views: Sequence[View | None]

    @property
    def extent(self) -> int:
        return int(math.prod(self.rows))

    def groups(self, positions: int) -> int:
        """How many groups do so many positions, wherever a multiple of that begins; 0 if no whole number does."""
        is_even = len(self.rows) == 1 or self.rows[-1] % self.step == 0
        return positions // self.step if is_even and positions % self.step == 0 else 0

    def pitches(self, groups: int) -> list[int]:
        """For each view, a pitch such that run `i` of so many groups keeps to part `i` of the buffer; or else 0."""
        axis, grid = len(self.rows) - 1, [*self.rows[:-1], chunks(self.rows[-1], self.step)]
        while axis and groups % grid[axis] == 0:
            axis, groups = axis - 1, groups // int(grid[axis])
        is_even = axis == 0 or grid[axis] % groups == 0
        return [_pitch(view, axis, groups) if view and is_even else 0 for view in self.views]


def _pitch(view: View, axis: int, count: int) -> int:
    shape, strides = view.shape, view.strides
    if not all(type(n) is int and n >= 0 for n in (view.offset, *shape, *strides)):
        return 0
    runs, (steps,) = coalesce(shape[: axis + 1], [strides[: axis + 1]])
    last = view.offset + dot([size - 1 for size in shape[axis + 1 :]], strides[axis + 1 :])
    return int(steps[0]) * count if len(runs) == 1 and last < steps[0] else 0


def in_steps(view: View, axis: int, step: int) -> View:
    """With `axis` as two: the step, and the position within it. The last step may reach past the end."""
    shape, strides = list(view.shape), list(view.strides)
    shape[axis : axis + 1] = chunks(shape[axis], step), step
    strides[axis : axis + 1] = strides[axis] * step, strides[axis]
    return replace(view, shape=tuple(shape), strides=tuple(strides))
