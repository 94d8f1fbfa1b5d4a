"""How much time capture may take before a function has run for long enough to pay for it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from .. import building

ALLOWANCE = 1.5  # seconds, for a cache's first `FEW_CAPTURES`
FEW_CAPTURES = 8
SHARE = 0.1  # of the time since the function's first call


class Budget:
    """One for a function, its pieces and the functions that those call."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._began: float | None = None

    def allows(self, earlier_captures: int) -> bool:
        earned = 0.0 if self._began is None else SHARE * (time.monotonic() - self._began - self.spent)
        return self.spent < earned + (ALLOWANCE if earlier_captures < FEW_CAPTURES else 0.0)

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Counts the time that goes into building and compiling graphs, and not into running them."""
        self._began, start = self._began or time.monotonic(), building.spent.seconds
        try:
            yield
        finally:
            self.spent += building.spent.seconds - start
