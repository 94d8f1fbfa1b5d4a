"""Runs the code of `plan.small_matrices`. A thread keeps a matrix and one right side in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ...dtypes import DType
from ...ir.symbolic import Size, fixed_shape, greatest
from ...plan.plan import Generator, Plan
from ...plan.small_matrices.group import Group
from ...plan.views import View, coalesce, dot
from ..source import CudaKernel, Index, Scalar


def each_matrix(
    plan: Plan, code: Generator, views: Sequence[View], sides: Size, *options: object, passes: int = 1
) -> None:
    rows, columns = fixed_shape(views[0].shape[-2:])
    batch, strides = coalesce(views[0].shape[:-2], [view.strides[:-2] for view in views])
    width = greatest(sides, 1)  # a matrix without right sides is checked too
    sizes = [
        sides,
        *batch,
        width,
        *(s for view, of in zip(views, strides) for s in (*of, *view.strides[-2:])),
    ]
    layout = views[0].dtype, rows, columns, len(batch), len(views)
    plan.launch(_small_matrices, (layout, code, *options), views, sizes, math.prod(batch) * width, 0)


def _small_matrices(
    k: CudaKernel, layout: tuple[DType, int, int, int, int], code: Generator, *options: object
) -> None:
    code(_ThreadMatrix(k, *layout), *options)


class _ThreadMatrix(Group[Scalar]):
    def __init__(self, k: CudaKernel, dtype: DType, rows: int, columns: int, rank: int, views: int) -> None:
        super().__init__(k, rows, columns)
        self._arrays = k.buffers(*[dtype] * views)
        (self._sides,), shape = k.take_sizes(1), k.take_sizes(rank + 1)
        self._strides = [k.take_sizes(rank + 2) for _ in self._arrays]
        k.skip_surplus_threads()
        *matrix, self._side = k.unravel(k.unit, shape)
        self._starts = [dot(matrix, strides) for strides in self._strides]

    def _offset(self, view: int, place: tuple[Index, Index]) -> Index:
        return self._starts[view] + dot(place, self._strides[view][-2:])

    def load(self, view: int, places: Sequence[tuple[Index, Index]]) -> list[Scalar]:
        return [self._arrays[view][self._offset(view, place)] for place in places]

    def store(self, places: Sequence[tuple[Index, Index]], values: Sequence[Scalar], view: int = -1) -> None:
        for place, value in zip(places, values, strict=True):
            self._arrays[view][self._offset(view, place)] = value

    def solve_each_side(self, solve: Callable[[list[Scalar]], list[Scalar]]) -> None:
        places = [(i, self._side) for i in self.lines]
        with self.k.when(self._side < self._sides):
            if len(self._arrays) == 2:
                given = [self._side.equals(i).to(self._arrays[0].dtype) for i in self.lines]
            else:
                given = self.load(1, places)
            self.store(places, solve(given))
