"""What the code for small matrices asks of a device: to move their entries between memory and registers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic

from ..registers import Emitter, R

Matrix = list[list[R]]


class Group(ABC, Generic[R]):
    """The matrices that one register has an entry of. The launch's views go by their number.

    `rows` and `columns` are those of the first view.
    """

    def __init__(self, k: Emitter[R], rows: int, columns: int) -> None:
        self.k, self.rows, self.columns, self.lines = k, rows, columns, range(rows)

    @abstractmethod
    def load(self, view: int, places: Sequence[tuple[R | int, R | int]]) -> list[R]: ...

    @abstractmethod
    def store(
        self, places: Sequence[tuple[R | int, R | int]], values: Sequence[R], view: int = -1
    ) -> None: ...

    @abstractmethod
    def solve_each_side(self, solve: Callable[[list[R]], list[R]]) -> None:
        """Stores in the last view what `solve` makes of each column of view 1. With two views, of the identity."""

    def for_sides(self, entry: R) -> R:
        """Something of the matrix, as wide as the right sides are."""
        return entry

    def store_columns(self, view: int, columns: Matrix[R]) -> None:
        places = [(i, j) for i in range(len(columns[0])) for j in range(len(columns))]
        self.store(places, [columns[j][i] for i, j in places], view)

    def matrix(self, only_lower: bool = False) -> Matrix[R]:
        lengths = [i + 1 if only_lower else self.columns for i in self.lines]
        entries = iter(self.load(0, [(i, j) for i in self.lines for j in range(lengths[i])]))
        return [[next(entries) for _ in range(length)] for length in lengths]
