"""A long row of launches as data, which `scripts.ll` follows. Code for each would take longer to compile than to run.

A launch is the count of its values, its kernel's number, whether it is too small to share among threads, whether it
may fault, and the values: its units, its work and its arguments. A count of 0 ends the row. A value is a base and an
offset. The base is the address of an external buffer, or a *local*: a word that the driver has computed beforehand.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ..dtypes import int64
from ..plan.views import Buffer
from .assembly import Lanes

Pair = tuple[int, int]


class Scripts:
    """Those of one graph, which lie in `buffer`. `locals` are those of the row that is being written."""

    def __init__(self) -> None:
        self.buffer, self.words = Buffer(0, int64), list[int]()
        self.locals: list[Lanes] = []
        self._bases: dict[Hashable, int] = {}

    def begin(self, zero: Lanes) -> int:
        """Gives the place of the new row."""
        self.locals, self._bases = [zero], {}
        return len(self.words)

    @staticmethod
    def number(value: int) -> Pair:
        return 1, value

    @staticmethod
    def external(place: int, offset: int) -> Pair:
        return 2 * place, offset

    def local(self, key: Hashable, compute: Callable[[], Lanes], offset: int = 0) -> Pair:
        """A word is computed once for each `key`."""
        if key not in self._bases:
            self._bases[key] = 2 * len(self.locals) + 1
            self.locals.append(compute())
        return self._bases[key], offset

    def add(self, kernel: int, is_small: bool, may_fault: bool, values: Sequence[Pair]) -> None:
        self.words += len(values), kernel, is_small, may_fault
        for pair in values:
            self.words += pair

    def end(self) -> None:
        self.words.append(0)

    def finish(self) -> np.ndarray:
        return np.array(self.words, np.int64)
